// Package fastpath is all that happens per data frame: framing, replay,
// reordering, acknowledgement and congestion. One engine serves groups and
// connections, since a connection is a stream with one member that can move.
//
// A message passes through these files in order:
//
//	framer.go     cuts an application's queue into payloads
//	transmit.go   seals and sends them, and repairs losses
//	replay.go     keeps them until they are consumed
//	inbound.go    opens frames and puts them in order
//	unpack.go     turns them back into messages
//	receiver.go   hands those to applications, and learns what they consumed
//	watch.go      decides when to look at them
//	feedback.go   tells the sender
//
// When memory for large messages runs short, turn.go says which goes first.
// When a group's sender dies, keep.go and salvage.go bring its members level.
//
// The package does no I/O and reads no clock. It is internal to a node, and
// not safe for concurrent use.
package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Path holds the streams of one node. What it costs per turn depends only on
// the streams that have something to do.
type Path struct {
	*control.Env
	timers  control.Timers
	scratch []byte

	senders   []*Sender
	byLane    map[wire.Lane]*Sender
	lastLane  wire.Lane
	groupIDs  map[uint16]bool
	lastGroup uint16
	// runnable senders wait their turn, by priority.
	runnable [wire.MaxPriority + 1]ring.Deque[*Sender]
	// collecting senders hold back a part of a frame.
	collecting     []*Sender
	tails          map[tailKey][]*Sender
	datagramFrames map[wire.Addr]int
	complaint      control.Retry
	endings        map[*control.Peer]map[wire.Lane]uint64
	sending        *memory.Budget

	streams   []*inbound
	byKey     map[streamKey]*inbound
	latest    *inbound // of the last data frame
	changed   []*inbound
	salvages  []*salvage
	inherited map[streamKey]wire.Mark
	auditAt   time.Duration // of those marks
	orphans   int           // of all receivers
	receivers map[receiverKey][]*Receiver
	watch
	holders   []uint8 // by frame
	receiving *memory.Budget
	census    census

	// The role and term as last acted on.
	role     wire.Role
	term     uint32
	quiesced bool
	inHand   int // revoked parcels that an application had already begun

	// Records that are sent often are reused, since Send makes them escape.
	ack      wire.Ack
	nak      wire.Nak
	poll     wire.Poll
	datagram wire.Datagram
}

// New returns the fast path of the node with that environment.
func New(env *control.Env) *Path {
	p := &Path{
		Env:            env,
		scratch:        make([]byte, maxRun),
		holders:        make([]uint8, env.Pool.Size()),
		endings:        map[*control.Peer]map[wire.Lane]uint64{},
		byLane:         map[wire.Lane]*Sender{},
		tails:          map[tailKey][]*Sender{},
		groupIDs:       map[uint16]bool{},
		datagramFrames: map[wire.Addr]int{},
		byKey:          map[streamKey]*inbound{},
		inherited:      map[streamKey]wire.Mark{},
		receivers:      map[receiverKey][]*Receiver{},
		sending:        memory.NewBudget(env.MessageMemory, env.SharedFrames, env.LinkTolerance/2),
		receiving:      memory.NewBudget(env.MessageMemory, env.SharedFrames, env.LinkTolerance/2),
	}
	p.lookAgain.Fire = func() {} // the turn itself looks at the busy receivers
	return p
}

// Record takes a record about a stream.
func (p *Path) Record(from *control.Peer, record wire.Record) {
	switch r := record.(type) { // a group's members need no links with each other
	case *wire.Holdings:
		p.holdingsRecord(from, r)
	case *wire.Fetch:
		p.fetchRecord(from, r)
	}
	if !from.Linked {
		return
	}
	switch r := record.(type) {
	case *wire.History:
		if m := p.memberOf(from, r.Lane, false); m != nil {
			m.recalled(r)
		}
	case *wire.Join:
		p.joinOffered(from, r)
	case *wire.Poll:
		p.polled(from, r)
	case *wire.End:
		p.ended(from, r)
	case *wire.Ack:
		if m := p.memberOf(from, r.Lane, true); m != nil {
			m.acked(r)
		}
	case *wire.Nak:
		if m := p.memberOf(from, r.Lane, true); m != nil {
			m.naked(r)
		}
	case *wire.Leave:
		if r.Reason == wire.ReasonUnknown {
			delete(p.endings[from], r.Lane)
		}
		if m := p.memberOf(from, r.Lane, r.Reason != wire.ReasonUnknown); m != nil {
			m.left(r)
		}
	case *wire.Invite:
		p.invited(from, r.Name)
	case *wire.Tail:
		p.tailRecord(from, r)
	}
}

// Run does what is due, and what the turn's frames and commands made possible.
func (p *Path) Run() {
	p.timers.Run(p.Now)
	p.runSalvages()
	p.auditMarks()
	for i := 0; i < len(p.changed); i++ { //nolint:intrange // a report may add to the list
		p.changed[i].report()
	}
	clear(p.changed)
	p.changed = p.changed[:0]
	p.publishDeliveries()
	p.runSenders()
}

// DeliverEarly hands applications what has come, ahead of Run, unless an ACK is
// due at once. It reports whether it has.
func (p *Path) DeliverEarly() bool {
	if slices.ContainsFunc(p.changed, func(in *inbound) bool { return in.owed }) {
		return false
	}
	p.publishDeliveries()
	return true
}

// Deadline returns when Run is next due.
func (p *Path) Deadline() time.Duration {
	if slices.ContainsFunc(p.salvages, func(s *salvage) bool { return s.due }) {
		return p.Now
	}
	return p.timers.Next()
}

// Backlogged reports whether a stream waits for the NIC to finish with frames.
func (p *Path) Backlogged() bool {
	for i := range p.runnable {
		if p.runnable[i].Len() > 0 {
			return true
		}
	}
	return false
}

// runSenders gives each runnable sender a go, the higher priorities first. One
// that has more to send goes to the back of its queue.
func (p *Path) runSenders() {
	for priority := len(p.runnable) - 1; priority >= 0; priority-- {
		queue := &p.runnable[priority]
		waiting := queue.Len()
		// Lower priorities keep a share of the NIC, so that none can starve.
		reserve := 0
		for lower := range priority {
			if p.runnable[lower].Len() > 0 {
				reserve = p.Wire.Room() / 8
			}
		}
		for left := waiting; left > 0 && p.Wire.Room() > reserve; left-- {
			s := queue.Pop()
			s.queued = false
			s.run(min(p.Wire.Room()-reserve, max(minQuantum, p.Wire.Room()/left)))
		}
	}
}

// PeerChanged implements [control.FastPath].
func (p *Path) PeerChanged(peer *control.Peer) {
	for _, s := range p.senders {
		s.peerChanged(peer)
	}
	for _, in := range slices.Clone(p.streams) {
		if in.peer == peer {
			in.peerChanged()
		}
	}
	if peer.Gone {
		p.disinherit(peer)
		p.forgetDatagramsTo(peer)
		delete(p.endings, peer)
	}
}

// RouteChanged implements [control.FastPath].
func (p *Path) RouteChanged(route *control.Route) {
	for _, s := range p.senders {
		if s.route == route {
			s.retryNow()
		}
	}
	for _, in := range p.streams {
		if in.group != 0 && in.peer.Route == route && in.peer.Fenced(in.authority) {
			in.freeze(wire.ReasonFenced)
		}
	}
}

// remove deletes item from items, keeping their order.
func remove[T comparable](items []T, item T) []T {
	if i := slices.Index(items, item); i >= 0 {
		return slices.Delete(items, i, i+1)
	}
	return items
}

// later returns the later of two frame numbers.
func later(a, b wire.Seq) wire.Seq {
	if a.Before(b) {
		return b
	}
	return a
}

// earlier returns the earlier of two frame numbers.
func earlier(a, b wire.Seq) wire.Seq { return a + b - later(a, b) }

// backoff returns base, doubled once for each try, up to limit.
func backoff(base time.Duration, tries int, limit time.Duration) time.Duration {
	return min(base<<min(tries, 16), limit)
}

// after returns start plus d, where d may be endless.
func after(start, d time.Duration) time.Duration { return start + min(d, control.Never-start) }
