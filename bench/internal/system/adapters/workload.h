// The worker of package workload, for peers with a C or C++ API: the same
// messages, checks and report. An adapter includes this file first, and
// defines the five endpoint functions.

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// endpoint_open returns once the endpoint can send and receive.
static void endpoint_open(void);
// endpoint_send may wait for more to send with the message.
static void endpoint_send(const uint8_t *message, size_t size);
// endpoint_push says that no more is coming for now.
static void endpoint_push(void);
// endpoint_receive passes what has come to on_message, or idles briefly.
static void endpoint_receive(void);
// endpoint_tend does the peer's background work, and does not wait.
static void endpoint_tend(void);

enum { STAMP_SIZE = 16, LABEL_SIZE = 8, SENDER_SHIFT = 56, MAX_SENDERS = 256 };

static struct {
	bool sends, throughput, latency, echoes, sleeps;
	size_t size;
	int64_t duration, interval;
	int senders, self;
} job;

static uint8_t *outgoing;
static uint64_t sent, received, next_sequence[MAX_SENDERS];
static int ended_streams;
static int64_t start, *samples;
static size_t sample_count, sample_limit;

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "worker %d: %s: %s\n", job.self, what, why);
	exit(1);
}

static const char *setting(const char *name)
{
	const char *value = getenv(name);
	if (!value)
		fail(name, "not set");
	return value;
}

static int64_t number(const char *name) { return strtoll(setting(name), NULL, 10); }

static int64_t now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static void sleep_for(long nanoseconds)
{
	struct timespec t = {0, nanoseconds};
	nanosleep(&t, NULL);
}

static void record(int64_t sample)
{
	if (sample_count < sample_limit)
		samples[sample_count++] = sample;
}

static void send_next(int64_t due)
{
	uint64_t stamp[2] = {htole64(((uint64_t)job.self << SENDER_SHIFT) + sent++), htole64(due)};
	memcpy(outgoing, stamp, STAMP_SIZE);
	endpoint_send(outgoing, job.size);
}

static void check(const uint8_t *message, size_t size)
{
	// What did not fit is taken on trust; the final count covers it.
	uint64_t label = htole64(next_sequence[0]);
	if (size >= LABEL_SIZE)
		memcpy(&label, message, LABEL_SIZE);
	else
		memcpy(&label, message, size);
	label = le64toh(label);
	uint64_t sender = label >> SENDER_SHIFT;
	if (label != (sender << SENDER_SHIFT) + next_sequence[sender]++)
		fail("receive", "a message is lost, repeated or out of order");
	received++;
}

static void on_message(const uint8_t *message, size_t size)
{
	if (size != job.size) {
		ended_streams++;
		return;
	}
	check(message, size);
	if (job.latency) {
		uint64_t due;
		memcpy(&due, message + LABEL_SIZE, sizeof due);
		record(now() - (int64_t)le64toh(due));
	}
	if (job.echoes && !job.sends) {
		endpoint_send(message, size);
		endpoint_push();
	}
}

static void flood(void)
{
	// Reading the clock costs as much as sending a small message.
	size_t burst = 1 + 16384 / (job.size > 64 ? job.size : 64);
	while (now() - start < job.duration)
		for (size_t i = 0; i < burst; i++)
			send_next(0);
}

static void send_on_schedule(void)
{
	for (int64_t due = start; due - start < job.duration; due += job.interval) {
		while (now() < due)
			endpoint_push();
		send_next(due);
	}
}

static void ping(void)
{
	while (now() - start < job.duration) {
		if (job.interval > 0)
			sleep_for(job.interval);
		int64_t sent_at = now();
		send_next(sent_at);
		endpoint_push();
		while (received < sent)
			endpoint_receive();
		record(now() - sent_at);
	}
}

static void run(void)
{
	if (!job.sends) {
		while (ended_streams < job.senders)
			endpoint_receive();
		return;
	}
	if (job.throughput)
		flood();
	else if (job.echoes)
		ping();
	else
		send_on_schedule();
	endpoint_send(outgoing, job.size == 1 ? 2 : 1);
	endpoint_push();
}

// say_and_wait serves the other workers until the harness speaks or is gone. A
// sender that still has a backlog must not sleep on it.
static void say_and_wait(const char *word)
{
	puts(word);
	fflush(stdout);
	struct pollfd input = {0, POLLIN, 0};
	while (poll(&input, 1, 0) == 0) {
		endpoint_tend();
		if (sent == 0)
			sleep_for(100000);
	}
	char line[16];
	if (!fgets(line, sizeof line, stdin))
		exit(0);
}

static void read_job(void)
{
	const char *kind = setting("JOB_KIND");
	job.size = number("JOB_SIZE");
	job.duration = number("JOB_DURATION");
	job.interval = number("JOB_INTERVAL");
	job.senders = number("JOB_SENDERS");
	job.self = number("JOB_SELF");
	job.sends = job.self < job.senders;
	job.throughput = strcmp(kind, "throughput") == 0;
	job.latency = strcmp(kind, "latency") == 0;
	job.sleeps = strcmp(kind, "idle-round-trip") == 0;
	job.echoes = job.sleeps || strcmp(kind, "round-trip") == 0;
}

int main(void)
{
	read_job();
	sample_limit = job.duration / 1000;
	samples = (int64_t *)calloc(sample_limit, sizeof *samples);
	outgoing = (uint8_t *)calloc(job.size + STAMP_SIZE, 1);
	if (!samples || !outgoing)
		fail("start", "out of memory");
	endpoint_open();
	say_and_wait("ready");

	start = now();
	run();
	printf("messages %" PRIu64 "\nelapsed %" PRId64 "\n", job.sends ? sent : received, now() - start);
	for (size_t i = 0; i < sample_count; i++)
		printf("sample %" PRId64 "\n", samples[i]);
	say_and_wait("done");
	return 0;
}
