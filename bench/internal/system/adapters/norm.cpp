// NORM as a byte stream of messages, each after its 16-bit length. NORM has no
// window of its own, so the sender makes one from acknowledged watermarks.

#include "workload.h"

#include <map>
#include <vector>

#include <normApi.h>

enum { BATCH = 64 << 10, BLOCK_SEGMENTS = 64 };
static const double GRTT = 0.001;

static NormInstanceHandle instance;
static NormSessionHandle session;
static NormObjectHandle stream;
static std::vector<char> batch;

// Positions in the stream. A watermark is pending while marked is past acknowledged.
static uint64_t window, written, marked, acknowledged;

struct Inbox {
	std::vector<uint8_t> buffer = std::vector<uint8_t>(4 * BATCH);
	size_t size = 0;
};
static std::map<NormObjectHandle, Inbox> inboxes;

static void must(bool succeeded, const char *what)
{
	if (!succeeded)
		fail(what, "NORM refused");
}

// A node's number is its index plus one, because zero is reserved.
static NormNodeId node(int index) { return index + 1; }

static void read_stream(NormObjectHandle object)
{
	Inbox &inbox = inboxes[object];
	uint8_t *buffer = inbox.buffer.data();
	for (;;) {
		unsigned int size = inbox.buffer.size() - inbox.size;
		if (!NormStreamRead(object, (char *)buffer + inbox.size, &size))
			fail("receive", "the stream broke");
		if (size == 0)
			return;
		const uint8_t *next = buffer, *end = buffer + inbox.size + size;
		while (end - next >= 2) {
			int length = next[0] | next[1] << 8;
			if (end - next < 2 + length)
				break;
			on_message(next + 2, length);
			next += 2 + length;
		}
		inbox.size = end - next;
		memmove(buffer, next, inbox.size);
	}
}

static void set_watermark(void)
{
	marked = written;
	must(NormSetWatermark(session, stream, true), "watermark");
}

static void handle_event(bool wait)
{
	NormEvent event;
	if (!NormGetNextEvent(instance, &event, wait))
		return;
	if (event.type == NORM_RX_OBJECT_UPDATED)
		read_stream(event.object);
	else if (event.type == NORM_TX_WATERMARK_COMPLETED && NormGetAckingStatus(session) == NORM_ACK_SUCCESS)
		acknowledged = marked;
	else if (event.type == NORM_TX_WATERMARK_COMPLETED)
		NormResetWatermark(session);
}

static void start_sender(void)
{
	NormSetTxRate(session, number("NORM_RATE"));
	NormSetFlowControl(session, 0);
	NormSetBackoffFactor(session, 0);
	NormSetGrttEstimate(session, GRTT);
	NormSetGrttMax(session, GRTT);
	NormSetGroupSize(session, number("NORM_RECEIVERS"));
	NormSetTxRobustFactor(session, 1000);
	must(NormStartSender(session, NormGetRandomSessionId(), window, number("NORM_SEGMENT"), BLOCK_SEGMENTS, 0), "sender");
	NormSetTxSocketBuffer(session, number("NORM_SOCKET"));
	for (int i = 0; i < number("NORM_RECEIVERS"); i++)
		must(NormAddAckingNode(session, node(job.senders + i)), "acking node");
	stream = NormStreamOpen(session, 2 * window);
	must(stream != NORM_OBJECT_INVALID, "stream");
}

static void start_receiver(void)
{
	NormSetDefaultUnicastNack(session, true);
	NormSetDefaultSyncPolicy(session, NORM_SYNC_STREAM);
	NormSetDefaultRxRobustFactor(session, 1000);
	must(NormStartReceiver(session, 4 * window), "receiver");
	NormSetRxSocketBuffer(session, number("NORM_SOCKET"));
}

static void endpoint_open(void)
{
	window = number("NORM_WINDOW");
	instance = NormCreateInstance();
	must(instance != NORM_INSTANCE_INVALID, "instance");
	session = NormCreateSession(instance, setting("NORM_ADDRESS"), number("NORM_PORT"), node(job.self));
	must(session != NORM_SESSION_INVALID, "session");
	must(NormSetMulticastInterface(session, setting("NORM_INTERFACE")), "interface");
	if (job.sends)
		start_sender();
	else
		start_receiver();
}

static void write_batch(void)
{
	handle_event(false);
	for (size_t done = 0; done < batch.size();) {
		if (marked == acknowledged && written - acknowledged >= window / 4)
			set_watermark();
		size_t size = written - acknowledged < window ? NormStreamWrite(stream, &batch[done], batch.size() - done) : 0;
		if (size == 0)
			handle_event(true);
		done += size;
		written += size;
	}
	batch.clear();
}

static void endpoint_send(const uint8_t *message, size_t size)
{
	batch.push_back(size);
	batch.push_back(size >> 8);
	batch.insert(batch.end(), (const char *)message, (const char *)message + size);
	if (batch.size() >= BATCH)
		write_batch();
}

static void endpoint_push(void)
{
	write_batch();
	NormStreamFlush(stream, true, NORM_FLUSH_ACTIVE);
	set_watermark();
}

static void endpoint_receive(void) { handle_event(true); }

// NORM has a thread of its own.
static void endpoint_tend(void) { sleep_for(100000); }
