package send

import (
	"errors"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A group is a stream with many members. It goes on without one that is silent or
// stalled, and writes off what that one misses.
type group struct {
	*Sender
	resumption recovery.Resumption
	dismissing bool // some member that was removed has yet to confirm it
	// informed is set once the group has started, and knows who its members are.
	informed      bool
	arriving      bool // a new subscriber is joining, and is to miss nothing
	ignorantSince time.Duration
}

func newGroup(s *Sender) *group {
	side := s.side
	for s.groupID == 0 || side.groupIDs[s.groupID] {
		side.lastGroup = side.lastGroup%wire.MaxGroupID + 1
		s.groupID = side.lastGroup
	}
	side.groupIDs[s.groupID] = true
	g := &group{Sender: s, resumption: recovery.NewResumption(s.spec.Resume)}
	for _, addr := range s.spec.Members {
		g.name(addr, true)
	}
	return g
}

func (g *group) serve(quantum int) outcome {
	if g.spec.Open && g.relist {
		g.enrol()
	}
	g.informed = g.informed || !g.ignorant()
	mayBegin := g.informed && g.mayBegin()
	g.arriving = mayBegin && g.waiveAbsent()
	g.resumeIfRecalled()
	result := cutFull
	if quantum = g.repair(quantum); mayBegin && g.is(control.StateOpen) && !g.arriving {
		result = g.transmit(quantum)
		g.framer.readAhead()
	}
	for _, m := range g.members {
		if m.session == joined && m.waitingSince != 0 && g.reached(control.After(m.waitingSince, g.spec.Stall)) {
			g.drop(m, wire.ReasonStalled)
		}
		if m.membership == returning && mayBegin && g.outwaited(m, g.side.Grace()) {
			m.depart(m.reason)
			g.writeOff(m)
		}
		if m.session == joined {
			g.tellStable(m)
			m.pollIfOverdue()
		} else if m.repeatEnd(); mayBegin && m.wanted() && (g.phase == accepting || m.pinned() || m.listed && m.holdsUp()) {
			m.offerIfDue(m.offer.Frame != g.sent && m.membership != returning)
		}
	}
	if g.dismissing {
		g.dismissUnnamed()
	}
	g.passTurn()
	g.dropLaggards()
	return result
}

func (g *group) sendOne() {
	if g.informed && !g.arriving && g.mayBegin() {
		g.transmit(1)
	}
}

// mayBegin reports whether the streams that must come before this one have finished.
// To resume, that includes this processor's own that are closing, so that the
// members know where those end.
func (g *group) mayBegin() bool {
	if !g.followsTails() {
		return false
	}
	behind := g.resumption.Recalling() && slices.ContainsFunc(g.side.senders, func(other *Sender) bool {
		return other.lane < g.lane && other.phase != accepting && other.address() == g.address()
	})
	return !behind || g.reached(g.side.Now+retryBase)
}

func (g *group) needed() (wire.Seq, uint64) {
	received, consumed := g.replay.next(), g.framer.nextID
	for _, m := range g.members {
		if m.pinned() {
			received, consumed = received.Min(m.received), min(consumed, m.consumed)
		}
	}
	return received, consumed
}

func (g *group) peerChanged(peer *control.Peer) {
	if g.follow(peer); g.byAddr[peer.Addr] != nil {
		g.state += control.StateChange
	}
}

// draft starts a member at the next message, unless it is returning. Each counts its own epochs: with one
// count for all, the offers that a hundred refuse would wrap it within months.
func (g *group) draft(m *member, offer *wire.Join) {
	if m.offer.Epoch != 0 {
		offer.Epoch = m.offer.Epoch + 1
	}
	if g.resumption.Fill(offer); m.membership == returning {
		offer.Frame, offer.Start, offer.Sent, offer.Subscribers = m.received, m.consumed, g.framer.nextID, m.subscribers
		if g.replay.holds(m.received) {
			offer.FrameFirst = g.replay.at(m.received).first
		}
	}
	if offer.Start < g.inherited { // which an earlier life may have sent it
		offer.Sent = max(offer.Sent, g.inherited)
	}
	g.noteAbsence(m) // while its marks still say what it has missed
}

func (m *member) recalled(h *wire.History) {
	g, ok := m.host.(*group)
	if ok && g.resumption.Recalling() && m.session == offered && h.Epoch == m.offer.Epoch {
		g.resumption.Hear(h)
		m.session = recalled
		g.wake()
	}
}

// resumeIfRecalled fixes the first id once every awaited member has answered.
func (g *group) resumeIfRecalled() {
	if !g.resumption.Recalling() || !g.informed || slices.ContainsFunc(g.members, (*member).holdsUp) {
		return
	}
	if first, ok := g.resumption.Conclude(); ok {
		g.framer.nextID, g.settled = first, first
	}
	for _, m := range g.members {
		if m.session != ending {
			m.session = absent
		}
		m.retryNow()
	}
	g.state += control.StateChange
}

// tellStable polls a member that asks which frames it must still keep for the
// others, or whose window those may be all that closes.
func (g *group) tellStable(m *member) {
	if m.wantsStable || !g.sent.Before(m.limit) && m.received == g.sent && m.toldStable != g.sent && g.replay.received == g.sent {
		m.poll()
	}
}

// passTurn gives the turn for memory to the lowest of the members that are stuck
// furthest back, once all have said whether they are stuck there too.
//
// A message needs memory at all members at once, since one that has none holds up
// the frames for the rest. Two could each have it where the other lacks it, for ever.
// But what has memory by turn waits only for higher addresses, so no circle can close.
func (g *group) passTurn() {
	var next *member
	for _, m := range g.members {
		if m.stuck() && m.limit.Before(g.replay.received) &&
			(next == nil || m.limit.Before(next.limit) || m.limit == next.limit && m.addr < next.addr) {
			next = m
		}
	}
	if next != nil && !next.hasTurn() {
		next.turn = next.limit
		next.poll()
	}
}

// dropLaggards drops the members that alone keep a message for too long.
func (g *group) dropLaggards() {
	if g.spec.MaxLag == 0 || g.replay.segments.Len() == 0 {
		return
	}
	oldest := g.replay.at(g.replay.base)
	if !g.reached(control.After(oldest.cutAt, g.spec.MaxLag)) ||
		!slices.ContainsFunc(g.members, func(m *member) bool { return m.session == joined && m.consumed >= oldest.end }) {
		return
	}
	for _, m := range g.members {
		if m.session == joined && m.consumed < oldest.end {
			g.drop(m, wire.ReasonLagging)
		}
	}
}

func (g *group) drop(m *member, reason wire.Reason) {
	var next uint64
	if m.session == joined && reason != wire.ReasonRemoved {
		next = g.framer.nextID
	}
	m.depart(reason)
	m.sayEnd(reason, next)
}

func (g *group) finish() {
	end := max(g.framer.nextID, g.inherited)
	for _, m := range g.members {
		if m.session == joined || m.membership == returning {
			m.loss.add(wire.Span{First: m.consumed, End: end}, wire.ReasonClosed)
		} else {
			g.noteAbsence(m)
			m.loss.stop(end)
		}
		next, deposed := end, errors.Is(g.err, control.ErrNotActive)
		switch {
		case !m.named(), deposed && m.session == joined: // those agree on the end, and the next active goes on from there
			next = 1
		case !m.wanted() && m.session != joined && m.reason == wire.ReasonNoReceiver:
			next = 1
		case deposed:
			next = g.settled
		}
		if m.inSession() {
			m.reached = end
		}
		m.sayClosed(next)
		m.end.Ragged = g.replay.received != g.sent
	}
}
