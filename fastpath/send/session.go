package send

import (
	"cmp"
	"math"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	retryBase = time.Millisecond
	// An unanswered offer is repeated soon. A refused one can wait, since an
	// invitation or a change of route cuts the wait short.
	silenceRetryLimit = 25 * time.Millisecond
	refusalRetryLimit = 250 * time.Millisecond
)

// A session is how a member enters a stream, and how it leaves:
//
//	absent --offer--> offered --ack in time--------------> joined
//	 ^  ^              |   '--ack too late--> reoffered --ack--^
//	 |  '-- recalled <-' history                               |
//	 '-- leave, or a broken link ------------------------------+
//	 '-- ending <-- drop --------------------------------------'
type session uint8

const (
	absent    session = iota
	recalled          // it has told a group that resumes where the last one ended
	ending            // an end awaits its confirmation
	offered           // nobody waits for it, or a dead one would stall the others
	reoffered         // it is alive, so the stream waits for it
	joined
)

func (m *member) inSession() bool { return m.session >= offered }

// pinned reports whether the stream keeps its frames for the member.
func (m *member) pinned() bool { return m.session >= reoffered || m.membership == returning }

func (m *member) linked() bool { return m.peer != nil && m.peer.Linked }

// A host is an owner, as its members' sessions call it.
type host interface {
	// draft says where a new session starts.
	draft(m *member, offer *wire.Join)
	joined(m *member)
	// departed follows the end of a session that had come that far.
	departed(m *member, from session)
	// drop ends a session, and tells the member.
	drop(m *member, reason wire.Reason)
}

func (s *Sender) needLinks() {
	for _, m := range s.members {
		if m.addr != wire.Any {
			s.side.Slow.NeedLinks(m.addr.Node())
		}
	}
}

func (m *member) retryNow() {
	if m.session != joined {
		m.retry = control.Retry{}
		m.sender.wake()
	}
}

// retryDue reports whether an offer or an end should go now, and plans the next.
func (m *member) retryDue() bool {
	due := m.retry.Due(m.sender.side.Now, retryBase, silenceRetryLimit)
	m.sender.dueBy(m.retry.At)
	return due
}

// offerIfDue makes or repeats an offer. With fresh set, one that nobody waits for
// is drawn up anew.
func (m *member) offerIfDue(fresh bool) {
	s := m.sender
	if m.session == ending || m.session == recalled || !m.linked() || !m.retryDue() {
		return
	}
	if m.session == absent || m.session == offered && fresh {
		m.beginSession(offered)
	}
	m.offer.Authority, m.offer.Status, m.offer.TargetTerm = s.authority, s.side.Self.Status, m.peer.Route.Term
	m.offer.Stable = s.replay.received
	s.side.Wire.Send(m.peer, &m.offer)
}

func (m *member) beginSession(as session) {
	s := m.sender
	offer := wire.Join{
		Lane: s.lane, Epoch: s.epoch + 1,
		Name: s.spec.Name, Target: s.spec.Target, Group: s.groupID,
		Frame: s.sent, FrameFirst: s.framer.nextID, Start: s.framer.nextID,
		Ack: s.spec.Ack, AckVersion: wire.AckVersion, Snapshots: s.spec.Snapshots,
		StallMillis: uint32(min(s.spec.Stall.Milliseconds(), math.MaxUint32)), Origin: s.origin,
	}
	if m.host.draft(m, &offer); m.inSession() {
		m.reached = math.MaxUint64 // it may have accepted the last offer unheard, and refuse this one
	}
	m.session, m.offer, s.epoch = as, offer, max(s.epoch, offer.Epoch)
	m.progress = progress{
		received: offer.Frame, arrived: offer.Frame, limit: offer.Frame, missed: offer.Frame, turn: offer.Frame - 1,
		receivedID: offer.Start, consumed: offer.Start,
	}
	if m.standIn {
		s.save()
	}
}

func (m *member) reoffer() {
	m.beginSession(reoffered)
	m.retryNow()
}

// accept takes the ACK that answers an offer, unless it comes too late.
func (m *member) accept(a *wire.Ack) bool {
	if a.Received.Before(m.sender.replay.received) { // the other members no longer keep what it lacks
		m.reoffer()
		return false
	}
	m.session, m.retry.Tries, m.received, m.confirming, m.knows = joined, 0, a.Received, m.offer.Replays(), m.peer
	m.loss.stop(m.offer.Start)
	m.loss.telling = control.Retry{}
	m.host.joined(m)
	if a.Subscribers < m.offer.Subscribers { // one has not come back
		m.loss.add(wire.Span{First: m.offer.Start, End: max(m.sender.framer.nextID, m.sender.inherited)}, wire.ReasonAbandoned)
	}
	m.subscribers, m.returns = a.Subscribers, a.Returns
	m.sender.save()
	return true
}

func (m *member) left(l *wire.Leave) {
	s := m.sender
	switch confirms := l.Reason == wire.ReasonUnknown; {
	case m.session == ending && confirms && l.Epoch == m.end.Epoch:
		m.session = absent
		m.retryNow()
	case s.phase == ended && !confirms && m.session != ending: // it had no link when the end was due
		s.side.Wire.Send(m.peer, &m.end)
	}
	if l.Epoch != m.offer.Epoch || s.phase == ended {
		return
	}
	if l.Consumed <= s.framer.nextID && (m.inSession() || m.standIn) {
		m.consumed = max(m.consumed, l.Consumed)
	}
	if s.wake(); m.inSession() {
		m.quit(l)
	}
	m.reached = min(m.reached, s.framer.nextID)
}

// quit follows a member's leave of its present session.
func (m *member) quit(l *wire.Leave) {
	s := m.sender
	if m.session != joined && l.Refused {
		m.session = absent // so that nothing counts as having reached it
	}
	m.abandoned(l.Abandoned)
	m.depart(l.Reason)
	m.retry.At = s.side.Now + control.Backoff(retryBase, m.retry.Tries, refusalRetryLimit)
	if l.Reason == wire.ReasonFenced && m.standIn && s.retired() {
		s.end(s.err) // nobody vouches for this tail any more
	}
}

// depart ends a member's session here, if it has one.
func (m *member) depart(reason wire.Reason) {
	from := m.session
	if from == joined {
		m.retry.Tries, m.end.Epoch = 0, m.offer.Epoch
	}
	if m.reason = reason; m.inSession() {
		m.session = absent
	}
	if s := m.sender; reason == wire.ReasonRestarted {
		s.graceUntil = s.side.Now + s.side.Grace()
	}
	m.sender.wake()
	m.host.departed(m, from)
}

// sayEnd tells the member that its session is over, and that it was due the
// messages below next.
func (m *member) sayEnd(reason wire.Reason, next uint64) {
	m.session, m.end = ending, wire.End{Lane: m.sender.lane, Epoch: m.offer.Epoch, Reason: reason, Next: next, Died: m.sender.died}
	m.retryNow()
}

// sayClosed is sayEnd for the end of the stream. That is remembered for a member
// that cannot hear it now, and asks when its link comes back.
func (m *member) sayClosed(next uint64) {
	s, ends := m.sender, m.sender.side.ends
	if m.session = absent; s.epoch > 0 || s.inherited > 0 {
		m.sayEnd(wire.ReasonClosed, next)
	}
	if m.knows == nil || m.knows.Gone || len(ends[m.knows]) >= control.MaxStreams {
		return
	}
	if ends[m.knows] == nil {
		ends[m.knows] = map[wire.Lane]wire.End{}
	}
	ends[m.knows][s.lane] = wire.End{Next: next, Died: s.died}
}

func (m *member) repeatEnd() {
	s := m.sender
	switch restarted := m.knowsByOrigin(); {
	case m.session != ending:
	case restarted && s.reached(s.graceUntil), !restarted && !m.linked():
		m.session = absent
	case m.linked() && m.retryDue():
		if restarted {
			m.end.Origin = cmp.Or(s.origin, wire.Origin{Sender: s.side.Self.Incarnation.Tag(), Lane: s.lane})
			m.end.Name, m.end.Group = s.spec.Name, s.groupID != 0
		}
		s.side.Wire.Send(m.peer, &m.end)
	}
}

// knowsByOrigin reports whether the stream is closed, and the member's applications may have
// had it only before a restart of either daemon.
func (m *member) knowsByOrigin() bool {
	if m.sender.phase != ended {
		return false
	}
	return m.knows == nil && m.sender.inherited > 0 || m.returns && m.knows.Gone
}

// disown answers a member that wrongly takes itself for one.
func (m *member) disown(session wire.Session) {
	if !m.inSession() && m.session != ending {
		m.sender.side.Wire.Send(m.peer, &wire.End{Session: session, Reason: wire.ReasonRemoved})
	}
}

// follow takes the news of a peer that is, or may become, a member.
func (s *Sender) follow(peer *control.Peer) {
	m := s.byAddr[peer.Addr]
	if m == nil {
		return
	}
	if s.started {
		s.side.Slow.NeedLinks(peer.Addr.Node())
	}
	switch {
	case m.peer != peer && m.session == ending && !m.knowsByOrigin():
		m.session = absent
	case m.peer != peer || peer.Linked || !m.inSession():
	case peer.Gone:
		m.depart(wire.ReasonRestarted)
	default:
		m.depart(wire.ReasonSilent)
	}
	if m.peer != nil && (m.peer != peer || peer.Gone) {
		s.graceUntil = s.side.Now + s.side.Grace()
	}
	m.peer = s.side.Peers[peer.Addr]
	m.retryNow()
}

// whyBehind says why a member has not consumed everything.
func (m *member) whyBehind() wire.Reason {
	if m.reason == wire.ReasonNone && !m.linked() {
		return wire.ReasonSilent
	}
	return m.reason
}
