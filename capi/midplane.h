/*
 * midplane.h: messaging for the control plane of a chassis, through the card's
 * daemon. Build with `pkg-config --cflags --libs midplane`.
 *
 * Results    A negative result is a midplane_code, and midplane_last_error()
 *            then says what happened. Otherwise it is MIDPLANE_OK, or the count
 *            or descriptor that the function's comment names.
 * Handles    are small values: copy them freely. One that is zero or closed
 *            gives MIDPLANE_CLOSED. None is ever issued twice.
 * Addresses  are text. "1.2.1" is a processor, "1.2" the active of that logical
 *            node, and "1.2.standby" its standby.
 * Timeouts   are milliseconds, as for poll(): 0 does not wait for anything to
 *            happen, and MIDPLANE_FOREVER has no limit.
 * Buffers    that you pass in are yours again when the call returns. For the few
 *            that the library hands out, the function says who frees them.
 * Threads    Any thread may make any call, but only one at a time may use a
 *            receiver or a watcher. Closing a handle ends the calls that wait
 *            on it. The library does not work in the child of a fork().
 */
#ifndef MIDPLANE_H
#define MIDPLANE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MIDPLANE_FOREVER (-1)
#define MIDPLANE_MAX_MESSAGE (16 << 20) /* bytes; a datagram must fit in one frame */
#define MIDPLANE_ADDR_SIZE 20           /* holds any address, with its NUL */
#define MIDPLANE_TEXT_SIZE 256          /* longer text is cut short */

typedef struct { uint64_t id; } midplane_node;
typedef struct { uint64_t id; } midplane_sender;
typedef struct { uint64_t id; } midplane_receiver;
typedef struct { uint64_t id; } midplane_watcher;

/* ---- Errors ---- */

enum midplane_code {
	MIDPLANE_OK = 0,
	MIDPLANE_FAILED = -1,             /* for a reason that has no code of its own */
	MIDPLANE_INVALID = -2,            /* a bad argument, such as NULL */
	MIDPLANE_CLOSED = -3,             /* the handle is closed, or was never open */
	MIDPLANE_TIMEOUT = -4,
	MIDPLANE_GAP = -5,                /* messages were missed; receiving goes on */
	MIDPLANE_LOST = -6,               /* a receiver may never consume some messages */
	MIDPLANE_TOO_LARGE = -7,          /* nothing of that message was sent */
	MIDPLANE_LIMIT = -8,              /* too many streams, members or names */
	MIDPLANE_NAME_IN_USE = -9,        /* the service has a listener on this card */
	MIDPLANE_NOT_ACTIVE = -10,        /* the sender's processor has left the active role */
	MIDPLANE_SWITCHOVER_FAILED = -11, /* one processor is active all the same */
	MIDPLANE_REFUSED = -12,           /* the receiver answered with midplane_refuse() */
	MIDPLANE_NO_REPLY = -13,          /* the request was consumed, and not answered */
	MIDPLANE_NOT_DELIVERED = -14,     /* the request certainly did not arrive */
	MIDPLANE_OUTCOME_UNKNOWN = -15,   /* the request may or may not have been handled */
	MIDPLANE_PERMISSION = -16,
	MIDPLANE_NO_DAEMON = -17,         /* nothing listens at the socket */
	MIDPLANE_DAEMON_RESTARTED = -18,  /* it is away, or a sender could not go on: see midplane_dial() */
	MIDPLANE_EVICTED = -19            /* the daemon has disconnected this process for good */
};

/* A few words for a code. The text is static. */
const char *midplane_strerror(int code);

/* The cause of this thread's last failure, in full. It is valid until the next. */
const char *midplane_last_error(void);

/* ---- The node ---- */

typedef enum {
	MIDPLANE_STARTING, /* has no role yet, or its daemon is away */
	MIDPLANE_ACTIVE,
	MIDPLANE_STANDBY,
	MIDPLANE_SUSPENDED /* an active that is reconfirming its role */
} midplane_role;

typedef struct {
	char addr[MIDPLANE_ADDR_SIZE];
	midplane_role role;
	uint32_t term; /* rises with each takeover and switchover */
} midplane_status;

/*
 * Connects to the card's daemon, and from then on to each that replaces it. A
 * NULL socket means $MIDPLANE_SOCKET, or else /run/midplane/midplane.sock.
 *
 * Senders, receivers and watchers outlive a restart of the daemon. A sender keeps
 * its ids and loses nothing, and takes messages meanwhile until its queue is full.
 * It fails with MIDPLANE_DAEMON_RESTARTED only if no daemon is back within its hold
 * time (for a close, 10 s), it has sent to a card of 0.1.0, or it sent as the
 * active and the mate has taken over. A flush then names what may be lost.
 *
 * A receiver gets again, as repeats, what it had not consumed. A subscriber has a
 * gap only if the daemon is away for longer than the link tolerance.
 *
 * While the daemon is away, opening a sender or a receiver waits 10 s for it, and
 * a reply for its timeout. Those then fail with MIDPLANE_DAEMON_RESTARTED, as the
 * calls on the node itself do at once.
 */
int midplane_dial(const char *socket, midplane_node *node);

/* Closes the node and all its handles. They are closed even if it fails. */
int midplane_close(midplane_node node);

int midplane_get_status(midplane_node node, midplane_status *status);

/*
 * Swap roles with the mate, with nothing lost or repeated; or take a role on an
 * arbiter's word. Both are only for root and the daemon's user.
 */
int midplane_switchover(midplane_node node, int timeout_ms);
int midplane_set_role(midplane_node node, midplane_role role);

/* ---- Sending ---- */

typedef enum { MIDPLANE_NORMAL, MIDPLANE_ELEVATED, MIDPLANE_HIGH, MIDPLANE_URGENT } midplane_priority;

/* Zero is each field's default, and NULL stands for all zeros. */
typedef struct {
	midplane_priority priority;
	uint32_t queue_size; /* a power of two from 64 KiB to 64 MiB; 512 KiB */
	int hold_ms;         /* a connection keeps messages this long with no listener; 60 s */
	int stall_ms;        /* a group, or a connection's close, waits this long for a stalled receiver; 10 s */
	int max_lag_ms;      /* a group drops a member this far behind another; never */
	uint32_t reserved[11];
} midplane_options;

/*
 * Reliable, ordered multicast to members such as "1.2.1,1.3.1". The first send
 * waits until each has a subscriber.
 */
int midplane_new_group(midplane_node node, const char *name, const char *members,
		       const midplane_options *options, midplane_sender *group);

/* Adding waits for the members to join. After a timeout the group is as it was. */
int midplane_add_members(midplane_sender group, const char *members, int timeout_ms);
int midplane_remove_members(midplane_sender group, const char *members);

/*
 * A reliable, ordered stream to a service. If `to` names a role, it follows the role.
 * If it is "any", it stays with one of the service's listeners, wherever that runs,
 * and moves to another when that one goes. Its calls are spread over them all.
 */
int midplane_connect(midplane_node node, const char *to, const char *service,
		     const midplane_options *options, midplane_sender *connection);

/*
 * Messages to a service that may be lost, but never repeated or reordered. A flush
 * reports those that never left the card. Nothing reports a later loss.
 */
int midplane_datagrams(midplane_node node, const char *to, const char *service,
		       const midplane_options *options, midplane_sender *sender);

/*
 * Queues a copy of `count` messages, one in each iovec. A call costs more than a
 * message does, so pass all that you have.
 *
 * It succeeds only if all were queued. Either way `*sent`, unless that is NULL,
 * says how many were; nothing of the others is delivered.
 */
int midplane_send(midplane_sender sender, const struct iovec *messages, size_t count,
		  size_t *sent, int timeout_ms);

/*
 * Waits until every receiver has consumed all that was sent. A loss fails every
 * flush with MIDPLANE_LOST until it is forgiven.
 */
int midplane_flush(midplane_sender sender, int timeout_ms);

/* What one receiver has not consumed. */
typedef struct {
	uint64_t first, last; /* message ids; zero if it has not joined */
	char addr[MIDPLANE_ADDR_SIZE];
	bool lost;            /* given up; otherwise they may still be consumed */
	char reason[MIDPLANE_TEXT_SIZE];
} midplane_shortfall;

/* Returns how many receivers failed the last flush, and describes up to `capacity`. */
int midplane_shortfalls(midplane_sender sender, midplane_shortfall *shortfalls, size_t capacity);

/* Says that the losses of the last flush are dealt with. Later flushes leave them out. */
int midplane_forgive(midplane_sender sender);

/*
 * Closes, and returns what a flush would. It first waits for a receiver that is
 * there until that has consumed nothing for stall_ms, and for one that is not for
 * the link tolerance. A connection's messages may still arrive after that, since
 * the daemon goes on for hold_ms.
 */
int midplane_close_sender(midplane_sender sender);

/* ---- Receiving ---- */

typedef struct {
	const void *data; /* the library's, aligned to 8 bytes: see midplane_receive() */
	size_t size;
	uint64_t stream, id; /* name the message on the whole chassis; ids count from 1 */
	char from[MIDPLANE_ADDR_SIZE];
	midplane_role role; /* the sender's */
	uint32_t term;
	midplane_priority priority;
	bool datagram;
	bool request;    /* its sender waits for midplane_reply() */
	bool repeat;     /* may have been seen before, as after a takeover */
	bool new_sender; /* the first from another active, or after a restart */
} midplane_message;

/* Receives the groups of that name: open ones, and those with this processor as a member. */
int midplane_subscribe(midplane_node node, const char *group, midplane_receiver *receiver);

/* Receives the connections and datagrams to a service, in either role. */
int midplane_listen(midplane_node node, const char *service, midplane_receiver *receiver);

/*
 * Consumes the previous batch, waits for a message, and returns how many it has
 * put in `batch`: at least one. Their data is valid until the receiver's next
 * midplane_receive(), or until it is closed. Copy what you keep.
 *
 * MIDPLANE_GAP comes in its place in the order, and receiving goes on after it.
 */
int midplane_receive(midplane_receiver receiver, midplane_message *batch, size_t capacity,
		     int timeout_ms);

/*
 * Consumes the first `count` messages of the batch now. Senders and planned
 * switchovers wait for that, so call it unless you will receive again at once.
 */
int midplane_ack(midplane_receiver receiver, size_t count);

/*
 * Messages that a receiver will not get. If `last` is `first - 1`, it lost the
 * stream without hearing how it ended: any from `first` on may be missing.
 */
typedef struct {
	uint64_t stream, first, last;
	char from[MIDPLANE_ADDR_SIZE];
	char reason[MIDPLANE_TEXT_SIZE];
} midplane_gap;

/* Describes the last MIDPLANE_GAP. */
int midplane_last_gap(midplane_receiver receiver, midplane_gap *gap);

/*
 * Returns a descriptor for poll or epoll, level- or edge-triggered. When it is
 * readable, receive with a timeout of 0 until MIDPLANE_TIMEOUT. It is the
 * library's: never read or close it.
 */
int midplane_receiver_fd(midplane_receiver receiver);

/*
 * Consumes nothing. A service's unconsumed messages go to its next listener; a
 * group's sender is told of them as lost.
 */
int midplane_close_receiver(midplane_receiver receiver);

/* ---- Request and reply ---- */

/* Sends a request on a connection. On success, free() reply->iov_base. */
int midplane_call(midplane_sender connection, const void *request, size_t size,
		  struct iovec *reply, int timeout_ms);

/* What came of a request at one member. */
typedef struct {
	char addr[MIDPLANE_ADDR_SIZE];
	int code;
	const void *data; /* the reply; with a negative code, the reason as a string */
	size_t size;      /* without that string's NUL */
} midplane_outcome;

/*
 * Sends a request to a group, and returns how many outcomes there are: one for
 * each member. One free() of `*outcomes` frees them and their data.
 */
int midplane_ask(midplane_sender group, const void *request, size_t size,
		 midplane_outcome **outcomes, int timeout_ms);

/* Answer the request at that index in the batch, before it is consumed. */
int midplane_reply(midplane_receiver receiver, size_t index, const void *data, size_t size,
		   int timeout_ms);
int midplane_refuse(midplane_receiver receiver, size_t index, const char *reason, int timeout_ms);

/* ---- Roles and events ---- */

typedef struct {
	int64_t time_ns;               /* since 1970 */
	char kind[32];                 /* as `midplanectl events` prints it: "role", "peer-down"... */
	char addr[MIDPLANE_ADDR_SIZE]; /* the processor that it is about, if any */
	midplane_role role;            /* that processor's */
	uint32_t term;
	char stream[MIDPLANE_TEXT_SIZE];
	char reason[MIDPLANE_TEXT_SIZE];
} midplane_event;

/* Gives a "role" event for this processor's role now, and one after each change. */
int midplane_watch_role(midplane_node node, midplane_watcher *watcher);

/* Gives the node's recent events, oldest first, and then each new one. */
int midplane_watch_events(midplane_node node, midplane_watcher *watcher);

int midplane_next_event(midplane_watcher watcher, midplane_event *event, int timeout_ms);

/* Like midplane_receiver_fd(). */
int midplane_watcher_fd(midplane_watcher watcher);

int midplane_close_watcher(midplane_watcher watcher);

#ifdef __cplusplus
}
#endif

#endif
