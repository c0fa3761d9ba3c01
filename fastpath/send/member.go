package send

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// An overdue ACK is asked for after pollBase, and then ever more rarely, but
	// often enough to repair a tail soon after an outage.
	pollBase  = time.Millisecond
	pollLimit = 20 * time.Millisecond
	// idlePoll is the wait when neither end needs the answer.
	idlePoll = 100 * time.Millisecond
	// Asking first spares a busy member needless repeats. After blindPolls go
	// unanswered, the oldest frame that it lacks goes with each.
	blindPolls = 7
)

// A member is a receiving processor, as its sender sees it.
type member struct {
	sender *Sender
	host   host
	addr   wire.Addr
	peer   *control.Peer // nil until discovered
	// standIn is set if the stream may move to it at any time, with the frames
	// and the marks that it has then.
	standIn bool

	session session
	offer   wire.Join     // of the latest session
	end     wire.End      // its last word
	retry   control.Retry // of an offer or an end
	reason  wire.Reason   // why it is not joined
	knows   *control.Peer // the incarnation that has had a session
	progress

	ackSeq      wire.Seq // of the frame with its latest ACK
	slowestPID  uint32
	lateMicros  uint16
	unread      bool
	confirming  bool // a poll is due at once
	wantsStable bool
	toldStable  wire.Seq
	repairs     uint64
	losses      lossCount

	loss *loss
	groupMember
}

// progress is how far a member has come in one session.
type progress struct {
	// What its ACKs said. Arrived is the first frame beyond all that it has.
	received, arrived, limit wire.Seq
	receivedID, consumed     uint64
	waitingSince             time.Duration // since it has had messages and consumed none, or zero
	missed                   wire.Seq      // its first loss not yet counted
	vainRepairs              int
	turn                     wire.Seq // the last frame that it was given the turn for

	quietSince time.Duration // the last progress or poll, or zero if nothing is owed
	polls      int           // since the last progress
	unanswered int           // polls since the last ACK
	flushAsked uint64
}

// member returns the member at addr, making it if need be.
func (s *Sender) member(host host, addr wire.Addr) *member {
	m := s.byAddr[addr]
	if m == nil {
		m = &member{sender: s, host: host, addr: addr, peer: s.side.Peers[addr], loss: new(loss)}
		m.reached = s.framer.nextID // it may have been a member before
		s.members, s.byAddr[addr] = append(s.members, m), m
	}
	return m
}

// reachable reports whether the member has joined, and data gets through to it.
func (m *member) reachable() bool { return m.session == joined && m.reason != wire.ReasonBlackHole }

// stuck reports whether the member waits for memory for the frame at its limit.
func (m *member) stuck() bool { return m.session == joined && m.limit.Before(m.received) }

func (m *member) hasTurn() bool { return m.stuck() && m.turn == m.limit }

func (m *member) acked(a *wire.Ack) {
	s := m.sender
	switch m.disown(a.Session); {
	case !m.inSession():
	case a.Epoch != m.offer.Epoch:
		if m.session == offered && a.Epoch > m.end.Epoch {
			m.reoffer()
		}
	case a.Version < 1 || a.Version > wire.AckVersion || !a.Received.Within(m.received, s.replay.next()) || a.Consumed > s.framer.nextID:
	case m.session == joined && m.peer.ControlSeq.Before(m.ackSeq): // it was overtaken
	case m.session == joined || m.accept(a):
		m.advance(a)
	}
}

func (m *member) advance(a *wire.Ack) {
	s, now := m.sender, m.sender.side.Now
	arrived := a.Received
	if n := len(a.Ranges); n > 0 {
		if end := a.Ranges[n-1].First + wire.Seq(a.Ranges[n-1].Count); end.Within(a.Received, s.sent) {
			arrived = end
		}
	}
	limit := a.Limit.Min(a.Received + wire.MaxWindow) // it shrinks when other streams get busy
	if a.Received != m.received || a.Consumed > m.consumed || m.limit.Before(limit) {
		m.quietSince, m.polls = 0, 0
	}
	if a.Received != m.received {
		if m.vainRepairs = 0; s.replay.holds(a.Received - 1) {
			newest := s.replay.at(a.Received - 1)
			m.receivedID = newest.whole()
			m.noteAckTime(now - newest.cutAt)
		}
	}
	if a.Consumed > m.consumed {
		m.consumed, m.waitingSince = a.Consumed, 0
	}
	m.received, m.arrived, m.limit = a.Received, m.arrived.Max(arrived), limit
	if m.waitingSince == 0 && m.consumed < m.unpacked() {
		m.waitingSince = now
	}
	if a.LateMicros > m.lateMicros+m.lateMicros/4 { // its NAKs were no sign of a full queue
		m.lateMicros, s.congestion.threshold = a.LateMicros, wire.MaxWindow
	}
	m.ackSeq, m.unanswered, m.slowestPID, m.unread, m.wantsStable = m.peer.ControlSeq, 0, a.Slowest, a.Unread, m.wantsStable || a.Keeping
	m.abandoned(a.Abandoned)
	if m.returns = a.Returns; m.subscribers != a.Subscribers {
		m.subscribers = a.Subscribers
		s.save()
	}
	s.sent = s.sent.Max(m.arrived) // frames from an earlier session may have got there
	s.wake()
}

// unpacked returns the id below which its applications have been given every
// message. They are not to blame for those that wait for memory.
func (m *member) unpacked() uint64 {
	if replay := &m.sender.replay; m.stuck() && replay.holds(m.limit) {
		return replay.at(m.limit).whole()
	}
	return m.receivedID
}

// noteAckTime leaves out the ACKs that may be late by agreement, since the peer's
// streams share the average. A loss makes a sample too long, so each may only double it.
func (m *member) noteAckTime(took time.Duration) {
	if delay := m.sender.spec.Ack.Delay(); delay != 0 && delay <= pollBase {
		m.peer.AckTime += (min(took, 2*m.peer.AckTime+pollBase) - m.peer.AckTime) / 16
	}
}

// abandoned notes messages that one of several subscribers on a card gave up.
func (m *member) abandoned(span wire.Span) {
	if span.End <= m.sender.framer.nextID {
		m.loss.add(span, wire.ReasonAbandoned)
	}
}

// pollIfOverdue is the retransmission timer and the window probe: the answer
// to a poll names what is missing, and the window.
func (m *member) pollIfOverdue() {
	s, now := m.sender, m.sender.side.Now
	// A closed window is probed even with nothing to send: kept frames may be what
	// closes it, and a message may be written at any moment.
	if m.received == s.sent && m.consumed >= s.framer.nextID && s.sent.Before(m.limit) && !m.unread {
		m.quietSince, m.polls = 0, 0
		return
	}
	if m.quietSince == 0 {
		m.quietSince = now
	}
	flushing := s.flush > max(m.flushAsked, m.consumed) && s.flush <= s.framer.nextID && s.framer.spill == nil && s.sent == s.replay.next()
	if flushing || m.confirming || now >= m.pollAt() {
		if flushing {
			m.flushAsked = s.flush
		} else if !m.confirming {
			m.polls++
			m.unanswered++
		}
		if m.quietSince, m.confirming = now, false; m.unanswered > blindPolls && m.received != s.sent {
			m.askRepair(m.received)
		}
		m.poll()
	}
	s.dueBy(m.pollAt())
}

func (m *member) poll() {
	s, side := m.sender, m.sender.side
	side.poll = wire.Poll{Session: m.offer.Session, Next: s.sent, Flush: m.flushAsked, Stable: s.replay.received}
	if m.hasTurn() {
		side.poll.Next = m.turn
	}
	side.Wire.Send(m.peer, &side.poll)
	side.Counters.PollsSent++
	m.wantsStable, m.toldStable = false, side.poll.Stable
}

// pollAt allows for how slow the member is. Polling every stream of one that is
// overloaded would only slow it further.
func (m *member) pollAt() time.Duration {
	s := m.sender
	wait := control.Backoff(max(pollBase, 2*m.peer.AckTime), m.polls, pollLimit)
	switch {
	case m.flushAsked > m.consumed:
	case m.idle():
		wait = max(wait, min(idlePoll, s.spec.Stall/8))
	case m.polls == 0:
		wait += s.spec.Ack.Delay()
	}
	return m.quietSince + wait
}

// idle reports whether neither end waits for a poll. A member may need one before
// it can unpack: at the start of a session, and for its turn.
func (m *member) idle() bool {
	s := m.sender
	hasAll := m.received == s.sent && s.sent == s.replay.next() && s.framer.drained()
	return hasAll && s.phase == accepting && s.spec.MaxLag == 0 && m.consumed > m.offer.Start && !m.stuck()
}
