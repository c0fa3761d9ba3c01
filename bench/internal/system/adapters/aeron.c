// Aeron with its driver embedded, and turned by the application's own thread.
// A thread for the driver, on the receivers' core, is no faster.

#include "workload.h"

#include <sched.h>

#include <aeronc.h>
#include <aeronmd.h>

enum { STREAM = 1, FRAGMENTS_PER_POLL = 1024, MESSAGE_HEADER = 32, BYTES_PER_TURN = 64 << 10 };

static aeron_driver_t *driver;
static aeron_t *client;
static aeron_exclusive_publication_t *publication;
static aeron_subscription_t *subscription;
static aeron_fragment_assembler_t *assembler;
static long nap; // of an idle receiver of bulk traffic; 0 to yield instead

static int64_t must(int64_t result, const char *what)
{
	if (result < 0)
		fail(what, aeron_errmsg());
	return result;
}

static int turn_driver(void) { return must(aeron_driver_main_do_work(driver), "driver"); }

static void endpoint_tend(void)
{
	must(aeron_main_do_work(client), "client");
	if (turn_driver() == 0)
		sched_yield();
}

// idle suits the workload. The back-off has the steps of Aeron's own strategy.
static void idle(int work)
{
	enum { SPINS = 10, YIELDS = 20, MIN_PARK = 1000, MAX_PARK = 1000000 };
	static long turns, park = MIN_PARK;
	if (work > 0) {
		turns = 0;
		park = MIN_PARK;
		return;
	}
	if (++turns % 1024 == 0 || park == MAX_PARK)
		must(aeron_main_do_work(client), "client");
	if (job.sleeps && turns > SPINS + YIELDS) {
		sleep_for(park);
		park = park * 2 < MAX_PARK ? park * 2 : MAX_PARK;
	} else if (job.throughput && !job.sends && nap > 0) {
		sleep_for(nap);
	} else if (job.throughput || (job.sleeps && turns > SPINS)) {
		sched_yield();
	}
}

static void on_whole_message(void *unused, const uint8_t *message, size_t size, aeron_header_t *header)
{
	on_message(message, size);
}

static void start_driver_and_client(void)
{
	aeron_driver_context_t *driver_context;
	must(aeron_driver_context_init(&driver_context), "driver context");
	must(aeron_driver_init(&driver, driver_context), "driver");
	must(aeron_driver_start(driver, true), "driver");
	turn_driver(); // the client wants to see a heartbeat

	aeron_context_t *context;
	must(aeron_context_init(&context), "client context");
	must(aeron_context_set_use_conductor_agent_invoker(context, true), "client context");
	must(aeron_init(&client, context), "client");
	must(aeron_start(client), "client");
}

static void subscribe(const char *channel)
{
	aeron_async_add_subscription_t *pending;
	must(aeron_fragment_assembler_create(&assembler, on_whole_message, NULL), "assembler");
	must(aeron_async_add_subscription(&pending, client, channel, STREAM, NULL, NULL, NULL, NULL), channel);
	while (must(aeron_async_add_subscription_poll(&subscription, pending), channel) == 0)
		endpoint_tend();
}

static void publish(const char *channel)
{
	aeron_async_add_exclusive_publication_t *pending;
	must(aeron_async_add_exclusive_publication(&pending, client, channel, STREAM), channel);
	while (must(aeron_async_add_exclusive_publication_poll(&publication, pending), channel) == 0)
		endpoint_tend();
}

static bool connected(void)
{
	return (!publication || aeron_exclusive_publication_is_connected(publication)) &&
	       (!subscription || aeron_subscription_image_count(subscription) == job.senders);
}

static void endpoint_open(void)
{
	nap = number("NAP");
	start_driver_and_client();
	if (getenv("SUBSCRIPTION"))
		subscribe(getenv("SUBSCRIPTION"));
	if (getenv("PUBLICATION"))
		publish(getenv("PUBLICATION"));
	while (!connected()) {
		endpoint_tend();
		sleep_for(100000);
	}
}

static void endpoint_send(const uint8_t *message, size_t size)
{
	for (;;) {
		int64_t result = aeron_exclusive_publication_offer(publication, message, size, NULL, NULL);
		if (result >= 0)
			break;
		if (result != AERON_PUBLICATION_BACK_PRESSURED && result != AERON_PUBLICATION_ADMIN_ACTION)
			fail("offer", result == AERON_PUBLICATION_NOT_CONNECTED ? "not connected" : aeron_errmsg());
		idle(turn_driver());
	}

	// Each turn of the driver should find enough for a full vector of datagrams.
	static size_t unsent;
	if ((unsent += MESSAGE_HEADER + size) >= BYTES_PER_TURN) {
		unsent = 0;
		turn_driver();
	}
}

static void endpoint_push(void) { turn_driver(); }

static void endpoint_receive(void)
{
	int work = turn_driver();
	work += must(aeron_subscription_poll(subscription, aeron_fragment_assembler_handler, assembler, FRAGMENTS_PER_POLL), "poll");
	idle(work);
}
