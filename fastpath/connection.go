package fastpath

import (
	"cmp"
	"math"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A connection is what a stream with one, movable member adds to a Sender.
type connection struct {
	member *member // the processor that has the stream, or is being offered it
	// Messages below sentID have gone to some member. Prior is the last epoch
	// that is known to have been accepted. Under no later one can an application
	// have seen any, since a member delivers them only once that is confirmed.
	sentID uint64
	prior  uint32
	// gap is what the hold time last cost, until a later message is consumed.
	gap wire.Span
	// orphanedAt is since when messages have had nowhere to go, or zero.
	orphanedAt time.Duration
}

// connect prepares a member for each processor that the target can mean.
func (s *Sender) connect() {
	target := s.spec.Target
	s.findRoute()
	if target.IsProcessor() {
		s.member(target)
	} else {
		s.member(target.WithSide(2)).loss = s.member(target.WithSide(1)).loss
	}
	s.conn.member = s.byAddr[s.route.Resolve(target)]
}

// findRoute takes the route that the target's processors share. Until one is
// known the stream has its own, so that nothing is left of an unused address.
func (s *Sender) findRoute() {
	target, peers := s.spec.Target, s.path.Peers
	if peer := cmp.Or(peers[target.WithSide(1)], peers[target.WithSide(2)]); peer != nil {
		s.route = peer.Route
	} else {
		s.route = &control.Route{Active: target.WithSide(1)}
	}
}

// steer moves the connection to where its route now points, and gives up on
// messages that have waited out the hold time.
func (s *Sender) steer() {
	c, now := &s.conn, s.path.Now
	if m := s.byAddr[s.route.Resolve(s.spec.Target)]; m != c.member {
		c.member.depart(wire.ReasonWrongRole)
		c.member, m.consumed, m.reason = m, 0, wire.ReasonNone
		m.retryNow()
	}
	m := c.member
	if m.reason == wire.ReasonBlackHole && m.state == joined && m.received != m.offer.Frame {
		m.reason = wire.ReasonNone
	}
	if s.framer.skipping {
		s.framer.discardRest()
		s.giveUp()
	}
	s.framer.queue.Refresh()
	if m.state == joined && m.reason != wire.ReasonBlackHole || m.reason == wire.ReasonBusy && m.linked() || s.settled == s.framer.nextID && s.framer.drained() {
		c.orphanedAt = 0
		return
	}
	if c.orphanedAt == 0 {
		c.orphanedAt = now
	}
	if now >= after(c.orphanedAt, s.spec.Hold) {
		s.framer.discard()
		s.giveUp()
		c.orphanedAt = now
	}
	s.dueBy(after(c.orphanedAt, s.spec.Hold))
}

// giveUp writes off every message that the connection holds.
func (s *Sender) giveUp() {
	c, m := &s.conn, s.conn.member
	lost := wire.Span{First: s.settled, End: s.framer.nextID}
	if lost.Empty() {
		return
	}
	reason := m.whyAbsent()
	m.loss.add(lost, reason)
	if s.settled > c.gap.End {
		c.gap = wire.Span{}
	}
	c.gap = c.gap.Union(lost)
	m.depart(reason)
	s.settled = lost.End
	s.replay.trim(s.replay.next(), math.MaxUint64)
	s.sent = s.replay.base
}

// rewind makes an offer start at the first unconsumed message, so that the
// same frames are replayed to whoever accepts it.
func (s *Sender) rewind(offer *wire.Join) {
	c := &s.conn
	s.settle()
	s.sent = s.replay.base
	s.congestion.restart(s.sent)
	offer.Frame, offer.Start, offer.Sent, offer.Prior = s.sent, s.settled, c.sentID, c.prior
	if s.replay.holds(s.sent) {
		offer.FrameFirst = s.replay.at(s.sent).first
	}
	if s.settled == c.gap.End {
		offer.Lost = c.gap.First
	}
}
