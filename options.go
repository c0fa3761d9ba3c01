package midplane

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Limits on what can be sent.
const (
	MaxMessage = wire.MaxMessage   // bytes; a datagram must fit in one frame
	MaxClaim   = control.MaxInline // bytes
	MaxName    = wire.MaxName      // bytes in the name of a group or a service
	MaxNames   = control.MaxNames  // on one processor: its listeners, and the groups that it subscribes to
)

// A Priority ranks streams and messages.
type Priority = wire.Priority

// The priorities.
const (
	Normal Priority = iota
	Elevated
	High
	Urgent
)

// Forever is a hold or stall time that never runs out.
const Forever = time.Duration(math.MaxInt64)

// An Option changes one of a [Sender]'s defaults. One that would do nothing on a
// kind of stream is refused there.
type Option func(*options)

type options struct {
	control.SenderSpec
	snapshots SnapshotSource
	quiet     bool  // as in a Sender
	misfit    error // an option that would do nothing
}

// only refuses an option on any but those kinds of stream.
func (o *options) only(option string, kinds ...inspect.StreamKind) {
	if !slices.Contains(kinds, o.Kind) {
		o.misfit = fmt.Errorf("midplane: a %s stream has no %s: leave that option out", o.Kind, option)
	}
}

// WithPriority sends the stream ahead of those with a lower priority. The
// default is [Normal].
func WithPriority(priority Priority) Option {
	return func(o *options) { o.Priority = priority }
}

// WithQueueSize sets how many bytes of messages may wait to be sent: a power of
// two from 64 KiB to 64 MiB. The default is 512 KiB.
func WithQueueSize(bytes int) Option {
	return func(o *options) { o.QueueBytes = bytes }
}

// WithAckConditions sets when receivers acknowledge unasked: after so many
// messages, so long after their last acknowledgement, and at once for a message
// of that priority or above. Zero switches a condition off. The defaults are
// 8192, 1 ms and [High].
func WithAckConditions(messages uint32, delay time.Duration, priority Priority) Option {
	micros := uint32(min(max(delay+time.Microsecond-1, 0)/time.Microsecond, math.MaxUint32))
	return func(o *options) {
		o.only("ACK conditions", inspect.Group, inspect.Connection)
		o.Ack = wire.AckConditions{Messages: messages, Micros: micros, Priority: priority}
	}
}

// WithStallTime sets how long a group waits for a member that has messages and
// consumes none, before it drops the member; and how long a connection's Close
// waits for such a listener. The default is 10 s.
func WithStallTime(d time.Duration) Option {
	return func(o *options) {
		o.only("stall time", inspect.Group, inspect.Connection)
		o.Stall = d
	}
}

// WithMaxLag has a group drop a member that has not consumed a message this long
// after it was sent, when another has. By default the slowest sets the pace. An open
// group also waits no longer than that for a member to join, or to come back.
func WithMaxLag(d time.Duration) Option {
	return func(o *options) {
		o.only("maximum lag", inspect.Group)
		o.MaxLag = d
	}
}

// WithHoldTime sets how long a connection keeps its messages while nothing
// accepts them, before it reports them lost. The default is 60 s.
func WithHoldTime(d time.Duration) Option {
	return func(o *options) {
		o.only("hold time", inspect.Connection)
		o.Hold = d
	}
}

// WithResume has a group go on from where the last group of its name, sent by
// this logical node's active, ended. Its ids follow that one's, and members that
// had all of that one see no gap. [Group.Resumed] tells where to go on from. It
// begins without the members that are absent for the link tolerance.
func WithResume() Option {
	return func(o *options) { o.Resume = true }
}

// AsProcessor has a sender speak for its processor, and not for the role. It goes on
// through every switchover and takeover, as a log forwarder should, and nothing orders
// it with what the mate sends.
func AsProcessor() Option {
	return func(o *options) { o.Roleless = true }
}

// WithoutHold has a connection end, with [ErrLost], as soon as it finds that nothing
// listens, instead of keeping its messages for the next listener. It is for a service
// that is already there, and that no other could stand in for.
func WithoutHold() Option {
	return func(o *options) {
		o.only("hold time", inspect.Connection)
		o.Transient = true
	}
}

// Expendable is for messages whose loss the application makes good by itself. Flush still
// reports it, but Close does not, and what Close gives up on is dropped. It leaves no event,
// and does not count in messages_lost.
func Expendable() Option {
	return func(o *options) { o.Expendable, o.quiet = true, true }
}

// A ReceiverOption changes one of a [Receiver]'s defaults.
type ReceiverOption struct{ change func(*control.ReceiverSpec) }

// WithEnds has a receiver told, by an [*EndError], when each stream is over.
func WithEnds() ReceiverOption {
	return ReceiverOption{func(spec *control.ReceiverSpec) { spec.Ends = true }}
}

// AsInstance lets several listeners on a processor serve one service, if each says so.
// A connection stays with one of them until that closes.
func AsInstance() ReceiverOption {
	return ReceiverOption{func(spec *control.ReceiverSpec) { spec.Shared = true }}
}
