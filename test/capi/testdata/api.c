/* Runs one scenario: api NAME SOCKET-OF-1.1.1 SOCKET-OF-1.1.2 SOCKET-OF-1.2.1 */
#define _GNU_SOURCE /* for TEMP_FAILURE_RETRY: the library's runtime sends itself signals */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "expect.h"

static midplane_node a, mate, b;
static midplane_sender s;
static midplane_receiver r;
static midplane_message batch[64];

static int send_text(midplane_sender sender, const char *text)
{
	struct iovec message = {(void *)text, strlen(text)};
	return midplane_send(sender, &message, 1, NULL, PATIENCE);
}

static bool equals(const void *data, size_t size, const char *text)
{
	return size == strlen(text) && memcmp(data, text, size) == 0;
}

static void receive_text(const char *text)
{
	EXPECT(midplane_receive(r, batch, 1, PATIENCE), 1);
	TRUE(equals(batch[0].data, batch[0].size, text));
}

static void open_connection(const char *service)
{
	OK(midplane_listen(b, service, &r));
	OK(midplane_connect(a, "1.2.1", service, NULL, &s));
}

static void misuse(void)
{
	midplane_node none;
	midplane_sender other;
	midplane_receiver second;
	EXPECT(midplane_dial("testdata/no.sock", &none), MIDPLANE_NO_DAEMON);
	TRUE(strstr(midplane_last_error(), "no.sock"));
	EXPECT(midplane_close(none), MIDPLANE_CLOSED);
	EXPECT(midplane_dial("testdata/no.sock", NULL), MIDPLANE_INVALID);

	open_connection("misuse");
	EXPECT(midplane_listen(b, "misuse", &second), MIDPLANE_NAME_IN_USE);
	EXPECT(midplane_listen(b, NULL, &second), MIDPLANE_INVALID);
	EXPECT(midplane_subscribe(b, "x", NULL), MIDPLANE_INVALID);
	EXPECT(midplane_connect(a, NULL, "x", NULL, &other), MIDPLANE_INVALID);
	EXPECT(midplane_new_group(a, "x", NULL, NULL, &other), MIDPLANE_INVALID);
	EXPECT(midplane_new_group(a, "x", "1.2.1,1.2.3", NULL, &other), MIDPLANE_INVALID);
	EXPECT(midplane_datagrams(a, "1.2", "x", &(midplane_options){.reserved = {1}}, &other), MIDPLANE_INVALID);
	EXPECT(midplane_new_group(a, "x", "any", NULL, &other), MIDPLANE_INVALID);
	EXPECT(midplane_datagrams(a, "any", "x", NULL, &other), MIDPLANE_INVALID);
	EXPECT(midplane_add_members(s, "1.2.1", 0), MIDPLANE_INVALID);
	EXPECT(midplane_send(s, NULL, 1, NULL, 0), MIDPLANE_INVALID);
	EXPECT(midplane_send(s, &(struct iovec){NULL, 1}, 1, NULL, 0), MIDPLANE_INVALID);
	EXPECT(midplane_send(s, &(struct iovec){batch, SIZE_MAX}, 1, NULL, 0), MIDPLANE_INVALID);
	EXPECT(midplane_call(s, "x", 1, NULL, 0), MIDPLANE_INVALID);
	EXPECT(midplane_receive(r, NULL, 1, 0), MIDPLANE_INVALID);
	EXPECT(midplane_receive(r, batch, 0, 0), MIDPLANE_INVALID);
	EXPECT(midplane_ack(r, 1), MIDPLANE_INVALID);
	EXPECT(midplane_reply(r, 0, "", 0, 0), MIDPLANE_INVALID);
	EXPECT(midplane_last_gap(r, NULL), MIDPLANE_INVALID);
	EXPECT(midplane_get_status(a, NULL), MIDPLANE_INVALID);
	EXPECT(midplane_set_role(a, MIDPLANE_SUSPENDED), MIDPLANE_INVALID);

	EXPECT(midplane_close_sender((midplane_sender){r.id}), MIDPLANE_CLOSED);
	OK(midplane_close_sender(s));
	EXPECT(midplane_close_sender(s), MIDPLANE_CLOSED);
	EXPECT(send_text(s, "late"), MIDPLANE_CLOSED);
	OK(midplane_close(b));
	EXPECT(midplane_receive(r, batch, 1, 0), MIDPLANE_CLOSED);
	EXPECT(midplane_listen(b, "misuse", &second), MIDPLANE_CLOSED);
	for (int code = MIDPLANE_EVICTED; code <= MIDPLANE_OK; code++)
		TRUE(strcmp(midplane_strerror(code), midplane_strerror(-999)));
}

static void sizes(void)
{
	char *large = malloc(MIDPLANE_MAX_MESSAGE + 1);
	for (int i = 0; i <= MIDPLANE_MAX_MESSAGE; i++)
		large[i] = (char)(i % 251);
	struct iovec messages[] = {{large, 3}, {NULL, 0}, {large, 2 << 20}, {large, 5}, {large, MIDPLANE_MAX_MESSAGE + 1}};
	size_t sent;
	OK(midplane_listen(b, "sizes", &r));
	OK(midplane_connect(a, "1.2.1", "sizes", &(midplane_options){.queue_size = 4 << 20}, &s));
	EXPECT(midplane_send(s, messages, 5, &sent, PATIENCE), MIDPLANE_TOO_LARGE);
	EXPECT(sent, 4);
	for (size_t next = 0; next < sent;) {
		int n = midplane_receive(r, batch, 64, PATIENCE);
		TRUE(n > 0);
		for (midplane_message *m = batch; m < batch + n; m++, next++) {
			EXPECT(m->id, next + 1);
			EXPECT(m->size, messages[next].iov_len);
			TRUE(memcmp(m->data, large, m->size) == 0 && (uintptr_t)m->data % 8 == 0);
			TRUE(strcmp(m->from, "1.1.1") == 0 && !m->datagram && !m->repeat);
		}
	}
	EXPECT(midplane_flush(s, 20), MIDPLANE_TIMEOUT);
	EXPECT(midplane_receive(r, batch, 64, 0), MIDPLANE_TIMEOUT);
	OK(midplane_flush(s, PATIENCE));

	OK(midplane_datagrams(a, "1.2.1", "sizes", NULL, &s));
	EXPECT(midplane_send(s, &messages[2], 1, NULL, 0), MIDPLANE_TOO_LARGE);
	for (int i = 0; i < PATIENCE / 100 && midplane_receive(r, batch, 1, 100) != 1; i++)
		OK(send_text(s, "maybe"));
	TRUE(batch[0].datagram && equals(batch[0].data, batch[0].size, "maybe"));
}

static void unconsumed(void)
{
	open_connection("unconsumed");
	OK(send_text(s, "one"));
	receive_text("one");
	OK(midplane_close_receiver(r));
	OK(midplane_listen(b, "unconsumed", &r));
	receive_text("one");
	TRUE(batch[0].repeat);
	OK(midplane_ack(r, 1));
	OK(midplane_flush(s, PATIENCE));
}

static void any(void)
{
	OK(midplane_connect(a, "any", "any", NULL, &s));
	OK(send_text(s, "one"));
	OK(midplane_listen(b, "any", &r));
	receive_text("one");
	OK(midplane_close_receiver(r));
	OK(midplane_listen(mate, "any", &r));
	receive_text("one");
	TRUE(batch[0].repeat);
	OK(midplane_ack(r, 1));
	OK(midplane_flush(s, PATIENCE));
}

/* Has the test run a command of the lab on b's card. */
static void have_done(const char *command)
{
	TRUE(puts(command) >= 0 && fflush(stdout) == 0 && getchar() == '\n');
}

static void restart(void)
{
	midplane_status status;
	OK(midplane_listen(a, "restart", &r));
	OK(midplane_connect(b, "1.1.1", "restart", NULL, &s));
	OK(send_text(s, "before"));
	receive_text("before");
	uint64_t stream = batch[0].stream;
	have_done("kill");
	EXPECT(midplane_get_status(b, &status), MIDPLANE_DAEMON_RESTARTED);
	OK(send_text(s, "meanwhile"));
	EXPECT(midplane_flush(s, 0), MIDPLANE_TIMEOUT);
	have_done("start");
	receive_text("meanwhile");
	TRUE(batch[0].stream == stream && batch[0].id == 2);
	OK(midplane_ack(r, 1));
	OK(midplane_close_sender(s));
}

/* Sends and receives on one thread, never waiting anywhere but in epoll. */
static void event_loop(void)
{
	open_connection("loop");
	int poller = epoll_create1(0), fd = midplane_receiver_fd(r), n;
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};
	OK(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
	uint64_t sent = 0, received = 0;
	while (received < 2000) {
		for (uint64_t burst = sent % 7 + 1; burst > 0; burst--, sent++)
			OK(midplane_send(s, &(struct iovec){&sent, sizeof sent}, 1, NULL, 0));
		while (received < sent) {
			EXPECT(TEMP_FAILURE_RETRY(epoll_wait(poller, &event, 1, PATIENCE)), 1);
			while ((n = midplane_receive(r, batch, 4, 0)) > 0)
				for (int i = 0; i < n; i++)
					EXPECT(*(const uint64_t *)batch[i].data, received++);
			EXPECT(n, MIDPLANE_TIMEOUT);
		}
	}
	struct pollfd idle = {.fd = fd, .events = POLLIN};
	EXPECT(TEMP_FAILURE_RETRY(poll(&idle, 1, 20)), 0);
	OK(midplane_flush(s, PATIENCE));
	OK(midplane_close_receiver(r));
}

static void loss(void)
{
	midplane_shortfall shortfall;
	midplane_gap gap;
	OK(midplane_new_group(a, "loss", "1.2.1", NULL, &s));
	EXPECT(midplane_send(s, &(struct iovec){"x", 1}, 1, NULL, 20), MIDPLANE_TIMEOUT);
	TRUE(strstr(midplane_last_error(), "1.2.1"));
	OK(midplane_subscribe(b, "loss", &r));
	OK(send_text(s, "one"));
	receive_text("one");
	OK(midplane_close_receiver(r));
	EXPECT(midplane_flush(s, PATIENCE), MIDPLANE_LOST);
	EXPECT(midplane_shortfalls(s, NULL, 0), 1);
	EXPECT(midplane_shortfalls(s, &shortfall, 1), 1);
	TRUE(strcmp(shortfall.addr, "1.2.1") == 0 && shortfall.lost && shortfall.first == 1 && shortfall.last == 1);
	OK(midplane_forgive(s));
	OK(midplane_flush(s, PATIENCE));

	OK(midplane_remove_members(s, "1.2.1"));
	OK(midplane_subscribe(mate, "loss", &r));
	OK(midplane_add_members(s, "1.1.2", PATIENCE));
	OK(send_text(s, "two"));
	EXPECT(midplane_receive(r, batch, 1, PATIENCE), MIDPLANE_GAP);
	OK(midplane_last_gap(r, &gap));
	TRUE(strcmp(gap.from, "1.1.1") == 0 && gap.first == 1 && gap.last == 1);
	receive_text("two");
	OK(midplane_ack(r, 1));
	OK(midplane_close_sender(s));
}

static void *serve(void *handle)
{
	midplane_receiver requests = *(midplane_receiver *)handle;
	midplane_message m;
	int n;
	while ((n = midplane_receive(requests, &m, 1, MIDPLANE_FOREVER)) == 1) {
		TRUE(m.request);
		if (equals(m.data, m.size, "refuse"))
			n = midplane_refuse(requests, 0, "not today", PATIENCE);
		else if (!equals(m.data, m.size, "ignore"))
			n = midplane_reply(requests, 0, m.data, m.size, PATIENCE);
		TRUE(n >= 0);
	}
	EXPECT(n, MIDPLANE_CLOSED);
	return NULL;
}

static void requests(void)
{
	pthread_t server;
	struct iovec reply;
	open_connection("requests");
	OK(pthread_create(&server, NULL, serve, &r));
	OK(midplane_call(s, "echo", 4, &reply, PATIENCE));
	TRUE(equals(reply.iov_base, reply.iov_len, "echo"));
	free(reply.iov_base);
	EXPECT(midplane_call(s, "refuse", 6, &reply, PATIENCE), MIDPLANE_REFUSED);
	TRUE(strstr(midplane_last_error(), "not today"));
	EXPECT(midplane_call(s, "ignore", 6, &reply, PATIENCE), MIDPLANE_NO_REPLY);
	OK(midplane_close_receiver(r));
	OK(pthread_join(server, NULL));
	EXPECT(midplane_call(s, "echo", 4, &reply, 20), MIDPLANE_OUTCOME_UNKNOWN);

	midplane_outcome *outcomes;
	OK(midplane_subscribe(b, "requests", &r));
	OK(midplane_new_group(a, "requests", "1.2.1", NULL, &s));
	OK(pthread_create(&server, NULL, serve, &r));
	EXPECT(midplane_ask(s, "echo", 4, &outcomes, PATIENCE), 1);
	OK(outcomes[0].code);
	TRUE(strcmp(outcomes[0].addr, "1.2.1") == 0 && equals(outcomes[0].data, outcomes[0].size, "echo"));
	free(outcomes);
	EXPECT(midplane_ask(s, "refuse", 6, &outcomes, PATIENCE), 1);
	EXPECT(outcomes[0].code, MIDPLANE_REFUSED);
	TRUE(strstr(outcomes[0].data, "not today") && outcomes[0].size == strlen(outcomes[0].data));
	free(outcomes);
}

static void roles(void)
{
	midplane_status before;
	midplane_watcher role, events;
	midplane_event event;
	OK(midplane_watch_role(a, &role));
	do
		OK(midplane_next_event(role, &event, PATIENCE));
	while (event.role != MIDPLANE_ACTIVE && event.role != MIDPLANE_STANDBY);
	OK(midplane_get_status(a, &before));
	TRUE(strcmp(before.addr, "1.1.1") == 0 && event.role == before.role);

	struct pollfd ready = {.fd = midplane_watcher_fd(role), .events = POLLIN};
	OK(midplane_switchover(a, PATIENCE));
	midplane_role after = before.role == MIDPLANE_ACTIVE ? MIDPLANE_STANDBY : MIDPLANE_ACTIVE;
	while (event.role != after) {
		EXPECT(TEMP_FAILURE_RETRY(poll(&ready, 1, PATIENCE)), 1);
		int code = midplane_next_event(role, &event, 0);
		TRUE(code == MIDPLANE_OK || code == MIDPLANE_TIMEOUT);
	}
	OK(midplane_close_watcher(role));

	OK(midplane_watch_events(a, &events));
	do
		OK(midplane_next_event(events, &event, PATIENCE));
	while (strcmp(event.kind, "peer-up") != 0 || strcmp(event.addr, "1.2.1") != 0);
	OK(midplane_close(a));
	EXPECT(midplane_next_event(events, &event, 0), MIDPLANE_CLOSED);
}

/* A signal that the program blocks must not land on one of the library's threads. */
static void signals(void)
{
	sigset_t term, before;
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	OK(pthread_sigmask(SIG_BLOCK, &term, &before));
	EXPECT(sigismember(&before, SIGTERM), 0);
	OK(kill(getpid(), SIGTERM));
	EXPECT(sigwaitinfo(&term, NULL), SIGTERM);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		{"misuse", misuse}, {"sizes", sizes}, {"unconsumed", unconsumed}, {"event_loop", event_loop},
		{"loss", loss}, {"requests", requests}, {"roles", roles}, {"signals", signals},
		{"any", any}, {"restart", restart},
	};
	EXPECT(argc, 5);
	OK(midplane_dial(argv[2], &a));
	OK(midplane_dial(argv[3], &mate));
	OK(midplane_dial(argv[4], &b));
	for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
		if (strcmp(argv[1], scenarios[i].name) == 0) {
			scenarios[i].run();
			return 0;
		}
	}
	return 2;
}
