// Package receive is the receiving end of streams.
//
// A frame passes through these files in order:
//
//	stream.go     opens it, if its session wants it
//	window.go     puts it in order
//	unpack.go     turns it back into messages
//	feed.go       queues those for each application
//	receiver.go   hands them over, and learns what is consumed
//	watch.go      decides when to look
//	ack.go        tells the sender
//	nak.go        asks for what is missing, once reorder.go takes it for lost
//
// How sessions begin and end is in admit.go, session.go and ending.go.
package receive

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A Side is all that one node receives. What it costs per turn depends only on
// the streams that have something to do.
type Side struct {
	*control.Env
	Budget     *memory.Budget
	Agreements recovery.Agreements
	timers     control.Timers
	// deposed reports whether one of this processor's own streams was cut short by
	// the loss of its role.
	deposed func(wire.Lane) bool

	streams  []*stream
	byKey    map[streamKey]*stream
	byOrigin map[wire.Origin]*stream
	latest   *stream   // of the last data frame
	changed  []*stream // that report at the end of the turn
	census   census

	names     map[nameKey][]*name // several only for a service's instances
	nameCount int
	orphans   int // of all receivers
	complaint control.Retry
	watch
	handover

	// Records that are sent often are reused, since Send makes them escape.
	ack wire.Ack
	nak wire.Nak
}

// New returns the receiving side of the node with that environment.
func New(env *control.Env, deposed func(wire.Lane) bool) *Side {
	side := &Side{Env: env, Budget: memory.NewBudget(env), deposed: deposed, byKey: map[streamKey]*stream{}, names: map[nameKey][]*name{}}
	side.byOrigin, side.inherited = map[wire.Origin]*stream{}, map[wire.Origin]wire.Mark{}
	side.lookAgain.Fire = func() {} // the turn itself looks at the busy receivers
	side.Agreements.Env, side.Agreements.Live = env, func(sender wire.Tag) bool {
		return slices.ContainsFunc(side.streams, func(s *stream) bool { return s.key.sender == sender && s.isGroup() && s.session.live() })
	}
	return side
}

// Record takes a record from a linked peer, if it is for a receiver.
func (side *Side) Record(from *control.Peer, record wire.Record) {
	switch r := record.(type) {
	case *wire.Join:
		side.offered(from, r)
	case *wire.Poll:
		side.polled(from, r)
	case *wire.End:
		side.ended(from, r)
	}
}

// Run does what is due, and what the turn's frames and commands made possible.
func (side *Side) Run() {
	side.timers.Run(side.Now)
	side.Agreements.Run()
	side.auditMarks()
	for i := 0; i < len(side.changed); i++ { //nolint:intrange // a report may add to the list
		side.changed[i].report()
	}
	clear(side.changed)
	side.changed = side.changed[:0]
	side.publishDeliveries()
}

// DeliverEarly hands applications what has come, ahead of Run, unless an ACK is
// due at once. It reports whether it has.
func (side *Side) DeliverEarly() bool {
	if slices.ContainsFunc(side.changed, func(s *stream) bool { return s.owed }) {
		return false
	}
	side.publishDeliveries()
	return true
}

// Deadline returns when Run is next due.
func (side *Side) Deadline() time.Duration {
	return min(side.timers.Next(), side.Agreements.Deadline())
}

// PeerChanged follows a sender's link.
func (side *Side) PeerChanged(peer *control.Peer) {
	for _, s := range slices.Clone(side.streams) {
		switch {
		case s.peer != peer:
		case !peer.Linked:
			s.loseSender()
		case s.session == left: // the sender may have closed it meanwhile
			s.owe()
		}
	}
}

// RouteChanged freezes the groups of an active that has been deposed.
func (side *Side) RouteChanged(route *control.Route) {
	for _, s := range side.streams {
		if s.isGroup() && s.peer.Route == route && s.peer.Fenced(s.authority) {
			s.freeze(wire.ReasonFenced)
		}
	}
}
