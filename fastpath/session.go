package fastpath

import (
	"errors"
	"math"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// This file is the sender's half of session negotiation: how a member enters a
// stream, and how it leaves. The receiver's half is in admit.go.

const (
	retryBase = time.Millisecond
	// An unanswered offer is repeated soon. A refused one can wait, since an
	// invitation or a change of route cuts the wait short.
	silenceRetryLimit = 25 * time.Millisecond
	refusalRetryLimit = 250 * time.Millisecond
)

// wants reports whether the stream should be offered to m.
func (s *Sender) wants(m *member) bool {
	if s.group != 0 {
		return m.named() && !m.hasRecalled && (s.err == nil || m.pinned)
	}
	return m == s.conn.member && (!s.route.Parked || s.spec.Target.IsProcessor())
}

func (m *member) linked() bool { return m.peer != nil && m.peer.Linked }

func (m *member) retryNow() {
	if m.state != joined {
		m.retryAt, m.tries = 0, 0
		m.sender.wake()
	}
}

// retryDue reports whether an offer or an end should go now, and plans the next.
func (m *member) retryDue() bool {
	s := m.sender
	due := s.path.Now >= m.retryAt
	if due {
		m.retryAt = s.path.Now + backoff(retryBase, m.tries, silenceRetryLimit)
		m.tries++
	}
	s.dueBy(m.retryAt)
	return due
}

func (m *member) offerIfDue() {
	s := m.sender
	if !m.linked() || !m.retryDue() {
		return
	}
	if m.state == absent || s.group != 0 && !m.pinned && m.offer.Frame != s.sent {
		m.newSession()
	}
	m.offer.Authority, m.offer.Status, m.offer.TargetTerm = s.authority, s.path.Self.Status, m.peer.Route.Term
	m.offer.Stable = s.replay.received
	s.path.Wire.Send(m.peer, &m.offer)
}

// newSession draws up an offer. A group's member starts at the next message,
// and a connection's at the first one unconsumed.
func (m *member) newSession() {
	s := m.sender
	m.offer = wire.Join{
		Session: wire.Session{Lane: s.lane, Epoch: m.nextEpoch()},
		Name:    s.spec.Name, Target: s.spec.Target, Group: s.group,
		Frame: s.sent, FrameFirst: s.framer.nextID, Start: s.framer.nextID,
		Ack: s.spec.Ack, AckVersion: wire.AckVersion,
		StallMillis: uint32(min(s.spec.Stall.Milliseconds(), math.MaxUint32)),
		Recall:      s.resumption.recalling, Follows: s.resumption.latest.Stream, Resumed: s.resumption.latest.End,
		Snapshots: s.spec.Snapshots,
	}
	if s.group == 0 {
		s.rewind(&m.offer)
	} else {
		m.noteAbsence() // while its marks still say what it has missed
	}
	m.state = offered
	m.received, m.arrived, m.limit, m.missed = m.offer.Frame, m.offer.Frame, m.offer.Frame, m.offer.Frame
	m.receivedID, m.consumed, m.turn = m.offer.Start, m.offer.Start, m.offer.Frame-1
	m.quietSince, m.waitingSince = 0, 0
	m.polls, m.unanswered, m.flushAsked, m.vainRepairs = 0, 0, 0, 0
}

// nextEpoch returns an epoch above any that the processor has seen. A group's
// members count their own: with one count for all, the offers that a hundred of
// them refuse would wrap it within months.
func (m *member) nextEpoch() uint32 {
	s, last := m.sender, m.offer.Epoch
	if s.group == 0 || last == 0 { // it may have been a member before
		last = s.epoch
	}
	s.epoch = max(s.epoch, last+1)
	return last + 1
}

// offerPinned offers again to a group's member that accepted too late, this
// time making the others wait for its answer.
func (m *member) offerPinned() {
	m.newSession()
	m.pinned = true
	m.retryNow()
}

// replays reports whether a session begins with messages that were sent before.
// Its member holds them back until a poll confirms that the sender knows of the
// session, for a stray frame could otherwise deliver one without its knowledge.
func replays(j *wire.Join) bool { return j.Sent > j.Start }

// accepted takes the ACK that answers an offer, unless it comes too late.
func (m *member) accepted(a *wire.Ack) bool {
	s := m.sender
	if a.Received.Before(s.replay.received) { // the other members no longer keep what it lacks
		m.offerPinned()
		return false
	}
	m.state, m.pinned, m.tries, m.received = joined, true, 0, a.Received
	s.conn.prior, m.confirming = m.offer.Epoch, replays(&m.offer)
	m.loss.stop(m.offer.Start)
	m.admitted, m.knows, m.loss.telling = true, m.peer, control.Retry{}
	s.state += control.StateChange
	if m.dropped {
		m.dropped = false
		s.event(inspect.MemberRejoined, m.addr, "")
	}
	return true
}

func (m *member) left(l *wire.Leave) {
	s := m.sender
	if m.ending && l.Reason == wire.ReasonUnknown && l.Epoch == m.end.Epoch {
		m.ending = false
		m.retryNow()
	}
	if s.is(control.StateEnded) && l.Reason != wire.ReasonUnknown && !m.ending {
		s.path.Wire.Send(m.peer, &m.end)
	}
	if l.Epoch != m.offer.Epoch || s.is(control.StateEnded) {
		return
	}
	if l.Consumed <= s.framer.nextID && (m.state != absent || m == s.conn.member) {
		m.consumed = max(m.consumed, l.Consumed)
	}
	s.wake()
	if m.state == absent {
		return
	}
	if m.state == offered && l.Refused {
		m.state = absent // so that nothing counts as having reached it
	}
	m.abandoned(l.Abandoned)
	m.depart(l.Reason)
	m.retryAt = s.path.Now + backoff(retryBase, m.tries, refusalRetryLimit)
	if l.Reason == wire.ReasonFenced && s.group == 0 && s.is(control.StateRetired) {
		s.end(s.err)
	}
}

// depart ends a member's session here. A group writes off what the member had
// not consumed; a connection keeps it for the next.
func (m *member) depart(reason wire.Reason) {
	s := m.sender
	if m.state == joined && s.group != 0 && m.named() {
		missed := wire.Span{First: m.consumed, End: s.framer.nextID}
		m.loss.add(missed, reason)
		m.admitted = s.is(control.StateOpen)
		m.dropped = true
		s.event(inspect.MemberDropped, m.addr, reason.String())
	}
	if m.state == joined {
		m.tries, m.end.Epoch = 0, m.offer.Epoch
	}
	m.reached = m.mayHave()
	m.state, m.pinned, m.reason = absent, false, reason
	s.wake()
}

// mayHave returns the id below which messages may have reached the member.
func (m *member) mayHave() uint64 {
	switch s := m.sender; {
	case s.group == 0:
		return s.conn.sentID
	case m.state != absent:
		return s.framer.nextID
	}
	return m.reached
}

// drop ends a member's session, and tells it.
func (m *member) drop(reason wire.Reason) {
	s := m.sender
	if s.group == 0 && reason == wire.ReasonBlackHole {
		s.event(inspect.MemberDropped, m.addr, reason.String())
	}
	var due uint64
	if s.group != 0 && m.state == joined && reason != wire.ReasonRemoved {
		due = s.framer.nextID
	}
	m.depart(reason)
	m.sayEnd(reason, due)
}

func (m *member) sayEnd(reason wire.Reason, due uint64) {
	m.end = wire.End{Session: wire.Session{Lane: m.sender.lane, Epoch: m.offer.Epoch}, Reason: reason, Next: due}
	m.ending = true
	m.retryNow()
}

// repeatEnd sends an unconfirmed end. Without a link there is no need: the
// member asks about its streams when the link comes back.
func (m *member) repeatEnd() {
	if m.ending = m.ending && m.linked(); m.ending && m.retryDue() {
		m.sender.path.Wire.Send(m.peer, &m.end)
	}
}

// disown answers a member that still takes itself for one.
func (m *member) disown(session wire.Session) {
	if !m.ending {
		m.sender.path.Wire.Send(m.peer, &wire.End{Session: session, Reason: wire.ReasonRemoved})
	}
}

// finish ends a member's part in the stream.
func (m *member) finish() {
	s := m.sender
	end := s.framer.nextID
	due := end
	switch {
	case s.group == 0:
		if m == s.conn.member {
			m.loss.add(wire.Span{First: max(s.settled, m.consumed), End: end}, m.whyBehind())
		}
		if m != s.conn.member || m.state != joined && m.consumed >= end || m.state != joined && s.settled == end && s.conn.gap.End != end {
			due = 1
		}
	case m.state == joined:
		m.loss.add(wire.Span{First: m.consumed, End: end}, m.whyBehind())
		if errors.Is(s.err, control.ErrNotActive) {
			due = 1 // the members agree on the end, and the next active goes on from there
		}
	default:
		m.noteAbsence()
		m.loss.stop(end)
		if !m.named() {
			due = 1
		} else if errors.Is(s.err, control.ErrNotActive) {
			due = s.settled
		}
	}
	m.reached = m.mayHave()
	m.state, m.pinned = absent, false
	if s.epoch > 0 {
		m.sayEnd(wire.ReasonClosed, due)
		m.end.Ragged = s.group != 0 && s.replay.received != s.sent
	}
	if endings := s.path.endings; m.knows != nil && !m.knows.Gone && len(endings[m.knows]) < control.MaxStreams {
		if endings[m.knows] == nil {
			endings[m.knows] = map[wire.Lane]uint64{}
		}
		endings[m.knows][s.lane] = due
	}
}

// whyBehind says why a member had not consumed everything when its stream ended.
func (m *member) whyBehind() wire.Reason {
	if m.state == joined {
		return wire.ReasonClosed
	}
	return m.whyAbsent()
}

func (m *member) whyAbsent() wire.Reason {
	if m.reason == wire.ReasonNone && !m.linked() {
		return wire.ReasonSilent
	}
	return m.reason
}

// peerChanged follows a peer's link, and its incarnations.
func (s *Sender) peerChanged(peer *control.Peer) {
	if s.order.held {
		s.wake()
	}
	if s.group == 0 && s.spec.Target.Node() == peer.Addr.Node() {
		s.route = peer.Route
	}
	m := s.byAddr[peer.Addr]
	if m == nil {
		return
	}
	if s.started && s.reliable() {
		s.path.Slow.NeedLinks(peer.Addr.Node())
	}
	if m.peer == peer && !peer.Linked && m.state != absent {
		if peer.Gone {
			m.depart(wire.ReasonRestarted)
		} else {
			m.depart(wire.ReasonSilent)
		}
	}
	s.state += control.StateChange
	if m.peer != peer {
		m.ending = false
	}
	m.peer = s.path.Peers[peer.Addr]
	m.retryNow()
}

// invited retries the streams that a peer may now accept.
func (p *Path) invited(from *control.Peer, name string) {
	for _, s := range p.senders {
		if m := s.byAddr[from.Addr]; m != nil && s.spec.Name == name {
			m.retryNow()
		}
	}
}

func (s *Sender) needLinks() {
	if !s.reliable() {
		return
	}
	for _, m := range s.members {
		s.path.Slow.NeedLinks(m.addr.Node())
	}
}

func (s *Sender) reliable() bool { return s.spec.Kind != inspect.Datagram }

func (s *Sender) event(kind inspect.EventKind, about wire.Addr, reason string) {
	s.path.Host.Event(inspect.Event{Kind: kind, Addr: about, Stream: s.spec.Name, Reason: reason})
}
