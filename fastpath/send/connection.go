package send

import (
	"math"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A connection is a stream with one member that can move. It keeps what that has
// not consumed for the next, for the hold time.
type connection struct {
	target
	current *member // the processor that has the stream, or is being offered it
	// Messages below sentID have gone to some member. Prior is the last epoch
	// that is known to have been accepted. Under no later one can an application
	// have seen any, since a member delivers them only once that is confirmed.
	sentID uint64
	prior  uint32
	// gap is what the hold time last cost, until a later message is consumed.
	gap wire.Span
}

// newConnection prepares a member for each processor that the target can mean.
func newConnection(s *Sender) *connection {
	c := &connection{target: newTarget(s)}
	for _, addr := range []wire.Addr{s.spec.Target.WithSide(2), s.spec.Target.WithSide(1)} {
		if addr == s.spec.Target || !s.spec.Target.IsProcessor() {
			c.standIn(c, addr)
		}
	}
	c.current = c.byAddr[c.processor()]
	return c
}

// standIn returns the member at addr, as one that the connection may move to.
func (c *connection) standIn(host host, addr wire.Addr) *member {
	m := c.member(host, addr)
	m.loss, m.standIn = &c.loss, true
	return m
}

func (c *connection) serve(quantum int) outcome {
	mayBegin := c.followsTails()
	c.steer()
	c.checkHold()
	result := cutFull
	if quantum = c.repair(quantum); mayBegin && !c.framer.skipping {
		result = c.send(quantum)
		c.framer.readAhead()
	}
	for _, m := range c.members {
		if m.session == joined {
			m.pollIfOverdue()
		} else if m.repeatEnd(); mayBegin && m == c.current && !c.parked() {
			m.offerIfDue(false)
		}
	}
	return result
}

func (c *connection) sendOne() {
	if c.followsTails() && !c.framer.skipping {
		c.send(1)
	}
}

func (c *connection) send(quantum int) outcome {
	if !c.current.pinned() || c.parked() {
		return cutFull
	}
	from := c.sent
	result := c.transmit(quantum)
	if c.sent != from {
		c.sentID = max(c.sentID, c.replay.at(c.sent-1).end)
	}
	return result
}

// steer moves the connection to where its route now points.
func (c *connection) steer() {
	if m := c.byAddr[c.processor()]; m != c.current {
		c.current.depart(wire.ReasonWrongRole)
		c.current, m.consumed, m.reason = m, 0, wire.ReasonNone
		m.retryNow()
	}
}

// checkHold gives up the messages that have waited out the hold time. A listener
// that is only busy is waited for, as one that is slow is.
func (c *connection) checkHold() {
	m := c.current
	if m.session == joined && m.received != m.offer.Frame {
		m.reason = wire.ReasonNone // data gets through after all
	}
	if c.framer.skipping {
		c.framer.discardRest()
		c.giveUp()
	}
	if c.framer.queue.Refresh(); m.reachable() || m.reason == wire.ReasonBusy && m.linked() || c.idle() {
		c.orphanedAt = 0
	} else if c.orphanedFor(c.spec.Hold) {
		c.framer.discard()
		c.giveUp()
		c.orphanedAt = c.side.Now
		c.dueBy(control.After(c.orphanedAt, c.spec.Hold))
	}
}

// giveUp writes off every message that has left the queue.
func (c *connection) giveUp() {
	lost, reason := wire.Span{First: c.settled, End: c.framer.nextID}, c.current.whyBehind()
	if lost.Empty() {
		return
	}
	if c.loss.add(lost, reason); c.settled > c.gap.End {
		c.gap = wire.Span{}
	}
	c.current.depart(reason)
	c.gap, c.settled = c.gap.Union(lost), lost.End
	c.replay.trim(c.replay.next(), math.MaxUint64)
	c.sent = c.replay.base
}

// needed keeps all that is unconsumed for whichever member is next.
func (c *connection) needed() (wire.Seq, uint64) {
	m := c.current
	switch consumed := max(c.settled, m.consumed); {
	case m.session == joined:
		return m.received, consumed
	case consumed > c.settled || !m.inSession():
		return c.replay.consumedThrough(consumed), consumed
	default:
		return c.replay.base, consumed
	}
}

// draft starts at the first unconsumed message, so that the same frames are
// replayed to whoever accepts, unless an MTU has fallen below them.
func (c *connection) draft(_ *member, offer *wire.Join) {
	c.settle()
	if capacity := c.audience().capacity; !c.replay.fits(capacity) {
		c.replay.recut(capacity, c.payloadOf)
	}
	c.sent = c.replay.base
	c.congestion.restart(c.sent)
	offer.Frame, offer.Start, offer.Sent, offer.Prior = c.sent, c.settled, c.sentID, c.prior
	if c.replay.holds(c.sent) {
		offer.FrameFirst = c.replay.at(c.sent).first
	}
	if c.settled == c.gap.End {
		offer.Lost = c.gap.First
	}
}

func (c *connection) joined(m *member) { c.prior = m.offer.Epoch }

func (c *connection) departed(*member, session) {}

func (c *connection) drop(m *member, reason wire.Reason) {
	c.event(inspect.MemberDropped, m.addr, reason.String())
	m.depart(reason)
	m.sayEnd(reason, 0)
}

func (c *connection) finish() {
	m, end := c.current, max(c.framer.nextID, c.inherited)
	unconsumed, reason := wire.Span{First: max(c.settled, m.consumed), End: end}, wire.ReasonClosed
	if m.session != joined {
		reason = m.whyBehind()
	}
	c.loss.add(unconsumed, reason)
	missed := m.session == joined || m.consumed < end && (c.settled < end || c.gap.End == end)
	for _, each := range c.members {
		if each == m && missed {
			each.sayClosed(end)
		} else {
			each.sayClosed(1)
		}
	}
}
