package midplane

import (
	"errors"
	"fmt"
	"strings"

	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
)

// Errors to test for with [errors.Is].
var (
	// ErrClosed means that the handle or its node was closed.
	ErrClosed = control.ErrClosed
	// ErrNotActive means that a Sender was sending as the active, and the
	// processor has since given up or lost the role. The new active opens its own.
	ErrNotActive = control.ErrNotActive
	// ErrLost means that a receiver may never consume some messages. It comes
	// within a [DeliveryError].
	ErrLost = control.ErrLost
	// ErrWouldBlock is TrySend's way of saying not now.
	ErrWouldBlock = control.ErrWouldBlock
	// ErrTooLarge means that a message is over a limit. Nothing of it was sent.
	ErrTooLarge = control.ErrTooLarge
	// ErrLimit means that the node has as many streams, members or names as it can.
	ErrLimit = control.ErrLimit
	// ErrNameInUse means that the service already has a listener on this node, and
	// not both are [AsInstance].
	ErrNameInUse = control.ErrNameInUse
	// ErrAddressInUse means that another running processor has this one's address.
	ErrAddressInUse = control.ErrAddressInUse
	// ErrSwitchover means that a planned switchover failed. One processor is
	// active all the same.
	ErrSwitchover = control.ErrSwitchover

	// ErrNoReply means that a request was consumed, and not answered.
	ErrNoReply = call.ErrNoReply
	// ErrNotDelivered means that a request certainly did not reach a receiver.
	ErrNotDelivered = call.ErrNotDelivered
	// ErrOutcomeUnknown means that a request may or may not have been handled.
	ErrOutcomeUnknown = call.ErrOutcomeUnknown
	// ErrCannotCatchUp means that a group sends faster than a mirror can take a snapshot.
	ErrCannotCatchUp = snapshot.ErrCannotCatchUp
	// ErrPermission means that this process may not connect to the daemon, or
	// that the call is only for root and the daemon's user.
	ErrPermission = control.ErrPermission
	// ErrDaemonRestarted means that the daemon is away, or that a sender could not
	// go on with the next: see [Dial].
	ErrDaemonRestarted = control.ErrDaemonRestarted
	// ErrEvicted means that the daemon disconnected this process for good: see
	// [Node.Evict].
	ErrEvicted = control.ErrEvicted
)

// A DeliveryError names the receivers that keep a send or a flush from succeeding.
type DeliveryError struct {
	Name      string // of the group or the service
	Receivers []Shortfall
	// Err is [ErrLost], or whatever cut the wait short.
	Err error
}

// A Shortfall is what one receiver has not consumed.
type Shortfall struct {
	Addr Addr
	// First and Last are message ids. They are zero for a member that has not
	// yet joined. Some messages between them may have been consumed.
	First, Last uint64
	// Lost is set if the sender has given those messages up. Otherwise they may
	// still be consumed.
	Lost   bool
	Reason string
}

func (e *DeliveryError) Error() string {
	receivers := make([]string, len(e.Receivers))
	for i, r := range e.Receivers {
		receivers[i] = r.String()
	}
	return fmt.Sprintf("%v: %q: %s", e.Err, e.Name, strings.Join(receivers, "; "))
}

func (e *DeliveryError) Unwrap() error { return e.Err }

func (s Shortfall) String() string {
	switch {
	case s.Last == 0:
		return fmt.Sprintf("%v has not joined (%s)", s.Addr, s.Reason)
	case s.Lost:
		return fmt.Sprintf("%v may have missed %s (%s)", s.Addr, idRange(s.First, s.Last), s.Reason)
	}
	return fmt.Sprintf("%v has not consumed %s (%s)", s.Addr, idRange(s.First, s.Last), s.Reason)
}

// A GapError tells a receiver, in stream order, of messages that it will not
// get. Receiving goes on after it.
type GapError struct {
	From        Addr
	Stream      uint64
	First, Last uint64 // message ids; see OpenEnded
	Reason      string
}

// OpenEnded reports whether the receiver lost the stream without hearing how it
// ended, so that any messages from First on may be missing, or none. Last is then
// First-1.
func (e *GapError) OpenEnded() bool { return e.Last+1 == e.First }

func (e *GapError) Error() string {
	if e.OpenEnded() {
		return fmt.Sprintf("midplane: may have missed message %d and all later ones from %v (%s)", e.First, e.From, e.Reason)
	}
	return fmt.Sprintf("midplane: missed %s from %v (%s)", idRange(e.First, e.Last), e.From, e.Reason)
}

// joinedLate is the reason for a gap that nothing went wrong to cause.
const joinedLate = "they were sent before this receiver joined"

// JoinedLate reports whether the gap is only the beginning of a stream that the
// receiver has joined midway. It may be so after a restart of its daemon too, but
// then what it has missed of a stream that it had joined before is another gap.
func (e *GapError) JoinedLate() bool { return e.First == 1 && e.Reason == joinedLate }

// An EndError tells a receiver [WithEnds] that a stream is over, after its last message
// and any gap. Receiving goes on after it.
type EndError struct {
	From   Addr
	Stream uint64
	// Moved is set if a connection has gone on to another listener, as at a switchover.
	Moved bool
	// Died is set if its sender has died or lost its role, or is taken for dead.
	Died bool
	// MayReturn is set if the stream has moved, or is only out of reach. Should it come
	// back it goes on, and ends once more. So it does if its death is confirmed.
	MayReturn bool
}

func (e *EndError) Error() string {
	switch {
	case e.Moved:
		return fmt.Sprintf("midplane: the stream from %v has gone to another listener", e.From)
	case e.MayReturn:
		return fmt.Sprintf("midplane: the stream from %v is out of reach", e.From)
	case e.Died:
		return fmt.Sprintf("midplane: the sender at %v died, or lost its role", e.From)
	}
	return fmt.Sprintf("midplane: the sender at %v closed its stream", e.From)
}

// IsNotice reports whether err is a [*GapError] or an [*EndError], after which
// receiving goes on.
func IsNotice(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	_, end := errors.AsType[*EndError](err)
	return gap || end
}

func idRange(first, last uint64) string {
	if first == last {
		return fmt.Sprintf("message %d", first)
	}
	return fmt.Sprintf("messages %d to %d", first, last)
}
