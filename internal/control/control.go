// Package control is what the fast path, the slow path and the engine say to
// each other, so that neither path imports the other.
//
// Times are readings of one monotonic clock. No call blocks or does I/O.
package control

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// Never is the deadline of a machine that has nothing to do.
const Never = time.Duration(math.MaxInt64)

// After returns start plus d, where d may be endless.
func After(start, d time.Duration) time.Duration { return start + min(d, Never-start) }

// Without deletes item from items, keeping their order.
func Without[T comparable](items []T, item T) []T {
	if i := slices.Index(items, item); i >= 0 {
		return slices.Delete(items, i, i+1)
	}
	return items
}

// An Env is what the two paths of one node share.
type Env struct {
	Settings
	Directory
	// Now is the time of the current turn.
	Now      time.Duration
	Rand     *rand.Rand
	Pool     *ring.Pool
	Counters Counters

	Wire Wire
	Host Host
	Fast FastPath
	Slow SlowPath
}

// Wire is the way out to other processors. A frame that cannot be sent is
// simply lost.
type Wire interface {
	// Send queues a record. A turn's records to one peer share frames.
	Send(to *Peer, record wire.Record)
	// Hello sends a new hello, after filling in what describes this processor.
	Hello(to Endpoints, hello *wire.Hello)
	// Probe sends a liveness probe. Probing reports whether the last one is
	// still in this processor's own NIC, or its echo may be.
	Probe(to Endpoints, target wire.Addr, token uint32, seq wire.Seq)
	Probing() bool
	// Name says for people where a processor is.
	Name(of Endpoints) string
	// Datagram seals and sends one frame of datagrams, and reports whether any
	// plane has taken it.
	Datagram(to *Peer, header *wire.Datagram, payload []byte) bool

	// Body returns the part of a frame that follows what its plane puts first.
	Body(frame ring.Frame) []byte
	// Seal returns the seal for new frames.
	Seal() *wire.Seal
	// Unicast and Multicast send a frame whose body is in place, and leave the
	// caller's reference alone. The frame must not be Busy.
	Unicast(to *Peer, frame ring.Frame, length int)
	Multicast(group uint16, frame ring.Frame, length int)
	Busy(frame ring.Frame) bool
	// Room returns how many more frames streams may send in this turn. It keeps
	// the NIC's queue short, so that control frames never wait for long.
	Room() int
	// Planes returns how many copies of each frame are sent.
	Planes() int
	// Readable reports whether frames wait to be taken.
	Readable() bool

	// JoinGroup and LeaveGroup count the users of a multicast filter.
	JoinGroup(sender wire.Addr, group uint16) error
	LeaveGroup(sender wire.Addr, group uint16)
}

// Host is the way up to the applications.
type Host interface {
	Event(event inspect.Event)
	// RunHooks starts the applications' tasks for a stage of a switchover, and
	// returns false if they have none. The host calls done within a later turn.
	RunHooks(stage HookStage, timeout time.Duration, done func(error)) bool
	// NamesChanged says that the chassis's names may be others.
	NamesChanged()
	// Fail says that the node must shut down.
	Fail(err error)
}

// A HookStage is a point in a planned switchover where applications may act.
type HookStage uint8

// The stages.
const (
	Leaving    HookStage = iota // on the active, after its last delivery
	Arriving                    // on the standby, before it takes the role
	Consenting                  // on the standby, before anything has changed
)

// FastPath takes the slow path's commands. Each follows a change to the Directory.
type FastPath interface {
	// PeerChanged says that a peer came up, went down, was linked, unlinked or
	// replaced.
	PeerChanged(peer *Peer)
	// RouteChanged says that traffic for a logical node should be tried anew.
	RouteChanged(route *Route)
	// NameChanged says that a processor has begun or ceased to receive under a name.
	NameChanged(peer *Peer, name string)
	// StatusChanged says that this processor's own status changed.
	StatusChanged()

	// Quiesce stops the delivery of what is addressed to this processor's role,
	// or starts it again. Quiet reports whether applications have finished the
	// messages that they had in hand.
	Quiesce(stop bool)
	Quiet() bool
	// Marks returns how far the streams addressed to roles were consumed, and
	// Inherit adopts the mate's.
	Marks() []wire.Mark
	Inherit(marks []wire.Mark)
	// Retire closes the streams opened as active to new messages, and lets them
	// finish as tails. OldestTail is the counter of the oldest one's term, or zero.
	Retire()
	OldestTail() uint32
}

// SlowPath takes the fast path's events. None calls back into the fast path.
type SlowPath interface {
	// NeedLinks says that there is data for a logical node.
	NeedLinks(node wire.Addr)
	// List announces a name, and returns it with its slot and version. Unlist withdraws it.
	List(name wire.Listing) wire.Listing
	Unlist(name wire.Listing)
	// CorrectRole tells this processor's status to a peer that is wrong about a role or a term.
	CorrectRole(peer *Peer)
	// Alone reports whether no other processor has been heard lately.
	Alone() bool
	// ProbeRole asks a peer to speak up unless it is in the given role.
	ProbeRole(peer *Peer, assumed wire.Role)
}
