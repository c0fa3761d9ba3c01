package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A tail is a stream that was opened as active, and that its processor is still
// finishing after a planned switchover. The new active's stream of the same
// name starts only when the tail is consumed, so receivers need do nothing to
// get the old active's messages first.

const tailRetryBase = 250 * time.Microsecond

type tailKey struct {
	name   string
	target wire.Addr
}

func (s *Sender) tailKey() tailKey { return tailKey{s.spec.Name, s.spec.Target} }

// A tailOrder is a stream's wait for the tails that go before it.
type tailOrder struct {
	held, askMate bool
	askAt         time.Duration
	asked         int
}

// bind ties the stream to the active role, which this processor now holds.
func (s *Sender) bind() {
	p := s.path
	s.authority, s.since = wire.Authority{Active: true, Term: p.term}, p.term
	s.order = tailOrder{held: s.reliable(), askMate: p.Self.Status.Tails != 0}
}

// mayFollowTails reports whether every older stream of this name is finished.
func (s *Sender) mayFollowTails() bool {
	p, o := s.path, &s.order
	if !o.held {
		return true
	}
	mate := p.Peers[p.Addr.Mate()]
	o.askMate = o.askMate && mate != nil && mate.Linked && mate.Status.Tails != 0
	if o.held = o.askMate || p.hasTail(s.tailKey(), s.since); !o.held {
		return true
	}
	if p.Now >= o.askAt {
		if o.askMate {
			p.Wire.Send(mate, &wire.Tail{Lane: s.lane, Name: s.spec.Name, Target: s.spec.Target, Term: s.since})
		}
		o.askAt = p.Now + backoff(tailRetryBase, o.asked, silenceRetryLimit)
		o.asked++
	}
	s.dueBy(o.askAt)
	return false
}

func (p *Path) hasTail(key tailKey, before uint32) bool {
	return slices.ContainsFunc(p.tails[key], func(s *Sender) bool { return s.since < before })
}

func (p *Path) tailRecord(from *control.Peer, t *wire.Tail) {
	switch s := p.byLane[t.Lane]; {
	case from.Addr != p.Addr.Mate():
	case !t.Clear:
		if !p.hasTail(tailKey{t.Name, t.Target}, t.Term) {
			t.Clear = true
			p.Wire.Send(from, t)
		}
	case s != nil:
		s.order.askMate = false
		s.wake()
	}
}

// Retire implements [control.FastPath].
func (p *Path) Retire() {
	for _, s := range p.senders {
		if !s.authority.Active || s.is(control.StateRetired|control.StateEnded) {
			continue
		}
		s.state |= control.StateRetired
		if s.err == nil {
			s.shut(control.ErrNotActive)
		}
		p.tails[s.tailKey()] = append(p.tails[s.tailKey()], s)
		if s.framer.drained() && s.settled == s.framer.nextID {
			s.end(s.err)
		}
		s.republish()
	}
}

func (p *Path) forgetTail(s *Sender) {
	key := s.tailKey()
	if p.tails[key] = remove(p.tails[key], s); len(p.tails[key]) == 0 {
		delete(p.tails, key)
	}
}

// OldestTail implements [control.FastPath].
func (p *Path) OldestTail() (oldest uint32) {
	for _, tails := range p.tails {
		for _, s := range tails {
			if oldest == 0 || s.since < oldest {
				oldest = s.since
			}
		}
	}
	return oldest
}
