/*
 * Multicasts routes from one card to others.
 *
 *   routes receive COUNT      on each member
 *   routes send MEMBERS COUNT on the sender, as in: routes send 1.2.1,1.3.1 1000
 */
#include <midplane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 256, PATIENCE_MS = 60000 };

static int check(int result)
{
	if (result < 0) {
		fprintf(stderr, "routes: %s\n", midplane_last_error());
		exit(1);
	}
	return result;
}

static void send_routes(midplane_node node, const char *members, int count)
{
	midplane_sender group;
	check(midplane_new_group(node, "routes", members, NULL, &group));
	for (int next = 0; next < count;) {
		char text[BATCH][32];
		struct iovec batch[BATCH];
		size_t n;
		for (n = 0; n < BATCH && next < count; n++, next++) {
			batch[n].iov_base = text[n];
			batch[n].iov_len = (size_t)sprintf(text[n], "10.%d.%d.0/24", next / 256 % 256, next % 256);
		}
		check(midplane_send(group, batch, n, NULL, PATIENCE_MS));
	}
	check(midplane_flush(group, PATIENCE_MS));
	printf("every member has consumed %d routes\n", count);
}

static void receive_routes(midplane_node node, int count)
{
	midplane_receiver routes;
	check(midplane_subscribe(node, "routes", &routes));
	while (count > 0) {
		midplane_message batch[BATCH];
		int n = midplane_receive(routes, batch, BATCH, PATIENCE_MS);
		if (n == MIDPLANE_GAP) { /* the one error after which messages go on */
			fprintf(stderr, "routes: %s\n", midplane_last_error());
			continue;
		}
		check(n);
		for (int i = 0; i < n; i++)
			printf("%.*s from %s\n", (int)batch[i].size, (const char *)batch[i].data, batch[i].from);
		fflush(stdout); /* so that what is consumed is not only in a buffer */
		check(midplane_ack(routes, (size_t)n));
		count -= n;
	}
}

int main(int argc, char **argv)
{
	bool sending = argc == 4 && strcmp(argv[1], "send") == 0;
	if (!sending && !(argc == 3 && strcmp(argv[1], "receive") == 0)) {
		fputs("usage: routes send MEMBERS COUNT | routes receive COUNT\n", stderr);
		return 2;
	}
	midplane_node node;
	check(midplane_dial(NULL, &node));
	if (sending)
		send_routes(node, argv[2], atoi(argv[3]));
	else
		receive_routes(node, atoi(argv[2]));
	return check(midplane_close(node));
}
