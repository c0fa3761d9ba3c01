/* Prints the seconds that a group takes: rate SOCKET-OF-SENDER SOCKET-OF-1.2.1 COUNT SIZE */
#include <pthread.h>
#include <time.h>

#include "expect.h"

enum { BATCH = 256 };

static midplane_receiver receiver;
static long count;

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static void *consume(void *unused)
{
	midplane_message batch[BATCH];
	int n = 0;
	for (long left = count; left > 0; left -= n)
		TRUE((n = midplane_receive(receiver, batch, BATCH, PATIENCE)) > 0);
	OK(midplane_ack(receiver, n));
	return unused;
}

int main(int argc, char **argv)
{
	EXPECT(argc, 5);
	count = atol(argv[3]);
	struct iovec batch[BATCH];
	for (int i = 0; i < BATCH; i++)
		batch[i] = (struct iovec){calloc(1, atol(argv[4])), atol(argv[4])};
	midplane_node from, to;
	midplane_sender group;
	pthread_t consumer;
	OK(midplane_dial(argv[1], &from));
	OK(midplane_dial(argv[2], &to));
	OK(midplane_subscribe(to, "rate", &receiver));
	OK(midplane_new_group(from, "rate", "1.2.1", NULL, &group));
	OK(pthread_create(&consumer, NULL, consume, NULL));
	double start = now();
	for (long left = count; left > 0; left -= BATCH)
		OK(midplane_send(group, batch, left < BATCH ? left : BATCH, NULL, PATIENCE));
	OK(midplane_flush(group, PATIENCE));
	printf("%f\n", now() - start);
	OK(pthread_join(consumer, NULL));
	OK(midplane_close(from));
	OK(midplane_close(to));
}
