// Package send is the sending end of streams.
//
// A [Sender] is one stream. A message passes through these files in order:
//
//	burst.go       decides when to wait for more of a frame
//	framer.go      cuts the application's queue into payloads
//	transmit.go    seals and sends them, within congestion.go's limit
//	replay.go      keeps them until they are consumed
//	repair.go      answers NAKs
//
// Its owner says who it is for: group.go, connection.go or datagrams.go, and
// roamer.go for a connection to any instance. Groups and connections have members,
// each with a session (session.go) that ACKs and polls keep
// going (member.go). A stream's own life is in sender.go, closing.go and role.go,
// and revival.go takes it on to the next daemon.
package send

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// minQuantum is the fewest frames that a stream is offered at one go.
const minQuantum = 8

// A Side is all that one node sends. What it costs per turn depends only on the
// streams that have something to do.
type Side struct {
	*control.Env
	Budget  *memory.Budget
	timers  control.Timers
	scratch []byte

	senders   []*Sender
	byLane    map[wire.Lane]*Sender
	lastLane  wire.Lane
	groupIDs  map[uint16]bool
	lastGroup uint16

	runnable       [wire.MaxPriority + 1]ring.Deque[*Sender] // by priority
	collecting     []*Sender                                 // that hold back a part of a frame
	tails          map[address][]*Sender
	datagramFrames map[wire.Addr]int
	// ends holds where the streams that are over ended, for each processor that
	// has had a session and has not confirmed that it knows.
	ends map[*control.Peer]map[wire.Lane]wire.End

	// Records that are sent often are reused, since Send makes them escape.
	poll     wire.Poll
	datagram wire.Datagram
}

// New returns the sending side of the node with that environment.
func New(env *control.Env) *Side {
	return &Side{
		Env: env, Budget: memory.NewBudget(env), scratch: make([]byte, maxRun),
		byLane: map[wire.Lane]*Sender{}, groupIDs: map[uint16]bool{}, tails: map[address][]*Sender{},
		datagramFrames: map[wire.Addr]int{}, ends: map[*control.Peer]map[wire.Lane]wire.End{},
	}
}

// Record takes a record from a linked peer, if it is for a sender.
func (side *Side) Record(from *control.Peer, record wire.Record) {
	switch r := record.(type) {
	case *wire.Ack:
		if m := side.memberOf(from, r.Lane, true); m != nil {
			m.acked(r)
		}
	case *wire.Nak:
		if m := side.memberOf(from, r.Lane, true); m != nil {
			m.naked(r)
		}
	case *wire.Leave:
		confirms := r.Reason == wire.ReasonUnknown
		if confirms {
			delete(side.ends[from], r.Lane)
		}
		if m := side.memberOf(from, r.Lane, !confirms); m != nil {
			m.left(r)
		}
	case *wire.History:
		if m := side.memberOf(from, r.Lane, false); m != nil {
			m.recalled(r)
		}
	case *wire.Invite:
		for _, s := range side.senders {
			if m := s.byAddr[from.Addr]; m != nil && s.spec.Name == r.Name {
				m.retryNow()
			}
		}
	case *wire.Tail:
		side.tailRecord(from, r)
	}
}

// memberOf returns the member that a record is from. If the stream is gone and
// tell is set, it says so.
func (side *Side) memberOf(from *control.Peer, lane wire.Lane, tell bool) *member {
	if s := side.byLane[lane]; s != nil {
		if s.dormant() && s.phase != ended {
			return nil
		}
		if m := s.byAddr[from.Addr]; m != nil && m.peer == from {
			return m
		}
	}
	if end := side.ends[from][lane]; tell {
		side.Wire.Send(from, &wire.End{Lane: lane, Reason: wire.ReasonClosed, Next: end.Next, Died: end.Died})
	}
	return nil
}

// Run gives each runnable sender a go, the higher priorities first. One that has
// more to send goes to the back of its queue.
func (side *Side) Run() {
	side.timers.Run(side.Now)
	for priority := len(side.runnable) - 1; priority >= 0; priority-- {
		// Lower priorities keep a share of the NIC, so that none can starve.
		queue, reserve := &side.runnable[priority], 0
		if side.runnableBelow(priority) {
			reserve = side.Wire.Room() / 8
		}
		for left := queue.Len(); left > 0 && side.Wire.Room() > reserve; left-- {
			room := side.Wire.Room()
			queue.Pop().run(min(room-reserve, max(minQuantum, room/left)))
		}
	}
}

func (side *Side) runnableBelow(priority int) bool {
	for lower := range priority {
		if side.runnable[lower].Len() > 0 {
			return true
		}
	}
	return false
}

// Backlogged reports whether a stream waits for the NIC to finish with frames.
func (side *Side) Backlogged() bool { return side.runnableBelow(len(side.runnable)) }

// Deadline returns when Run is next due.
func (side *Side) Deadline() time.Duration { return side.timers.Next() }

// PeerChanged follows a peer's link, and its incarnations.
func (side *Side) PeerChanged(peer *control.Peer) {
	for _, s := range side.senders {
		if s.order != inOrder {
			s.wake()
		}
		if s.owner.peerChanged(peer); s.findsByName() {
			s.relistSoon()
		}
	}
	if peer.Gone {
		delete(side.ends, peer)
		delete(side.datagramFrames, peer.Addr.Node())
		delete(side.datagramFrames, peer.Addr.Standby())
	}
}

// NameChanged has the streams that find their receivers by that name look again.
func (side *Side) NameChanged(_ *control.Peer, name string) {
	for _, s := range side.senders {
		if s.findsByName() && s.spec.Name == name {
			s.relistSoon()
		}
	}
}

func (s *Sender) findsByName() bool { return s.spec.Open || s.spec.Target == wire.Any }

// relistSoon leaves the look to the stream's run, by when a page of names is whole.
func (s *Sender) relistSoon() {
	s.relist = true
	s.wake()
}

// RouteChanged has the streams to a logical node try it anew.
func (side *Side) RouteChanged(route *control.Route) {
	for _, s := range side.senders {
		if s.route == route {
			s.retryNow()
		}
	}
}

// retryNow cuts short every back-off.
func (s *Sender) retryNow() {
	for _, m := range s.members {
		m.retryNow()
	}
	if len(s.members) == 0 { // datagrams
		s.wake()
	}
}

// forget drops an ended stream, once its members have heard its last word.
func (side *Side) forget(s *Sender) {
	if side.byLane[s.lane] == s && !slices.ContainsFunc(s.members, func(m *member) bool { return m.session == ending }) {
		side.senders = control.Without(side.senders, s)
		delete(side.byLane, s.lane)
		delete(side.groupIDs, s.groupID)
	}
}
