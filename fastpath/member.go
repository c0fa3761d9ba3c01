package fastpath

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
	// blackHoleRepairs of one frame in vain are not chance.
	blackHoleRepairs = 64
)

// A memberState is how far a member's session has come.
type memberState uint8

const (
	absent memberState = iota
	offered
	joined
)

// A member is a receiving processor, as its sender sees it.
type member struct {
	sender *Sender
	addr   wire.Addr
	peer   *control.Peer // nil until discovered

	state memberState
	// pinned is set while the stream keeps its frames for this member. An offer
	// to a group's absent member is not, or a dead one would stall the others.
	pinned  bool
	offer   wire.Join   // of the latest session
	reason  wire.Reason // why it is not joined
	dropped bool        // since it was last joined
	ending  bool        // end awaits confirmation
	end     wire.End
	retryAt time.Duration // of an offer or an end
	tries   int

	// What its ACKs said. Arrived is the first frame beyond all that it has.
	received, arrived, limit wire.Seq
	receivedID, consumed     uint64
	slowestPID               uint32
	turn                     wire.Seq // the last frame that it was given the turn for

	quietSince   time.Duration // the last progress or poll, or zero if nothing is owed
	polls        int           // since the last progress
	unanswered   int           // polls since the last ACK
	confirming   bool          // a poll is due at once
	flushAsked   uint64
	waitingSince time.Duration // since it has had messages and consumed none, or zero

	repairs, vainRepairs uint64
	missed               wire.Seq // its first loss not yet counted
	losses               lossCount

	reached     uint64 // messages below it may have reached it in earlier sessions
	hasRecalled bool
	knows       *control.Peer // the incarnation that has had a session
	unread      bool
	lateMicros  uint16
	ackSeq      wire.Seq
	wantsStable bool
	toldStable  wire.Seq

	membership
	loss *loss
}

// memberOf returns the member that a record is from. If the stream is gone and
// tell is set, it says so.
func (p *Path) memberOf(from *control.Peer, lane wire.Lane, tell bool) *member {
	s := p.byLane[lane]
	if s != nil {
		if m := s.byAddr[from.Addr]; m != nil && m.peer == from {
			return m
		}
	}
	if tell {
		p.Wire.Send(from, &wire.End{Session: wire.Session{Lane: lane}, Reason: wire.ReasonClosed, Next: p.endings[from][lane]})
	}
	return nil
}

func (m *member) acked(a *wire.Ack) {
	s := m.sender
	if m.state == absent {
		m.disown(a.Session)
		return
	}
	if a.Epoch != m.offer.Epoch {
		if m.state == offered && !m.pinned && a.Epoch > m.end.Epoch {
			m.offerPinned()
		}
		return
	}
	if a.Version < 1 || a.Version > wire.AckVersion || !a.Received.Within(m.received, s.replay.next()) || a.Consumed > s.framer.nextID {
		return
	}
	if m.state == joined && m.peer.ControlSeq.Before(m.ackSeq) || m.state == offered && !m.accepted(a) {
		return
	}
	m.ackSeq = m.peer.ControlSeq

	now := s.path.Now
	arrived := a.Received
	if n := len(a.Ranges); n > 0 {
		if end := a.Ranges[n-1].First + wire.Seq(a.Ranges[n-1].Count); end.Within(a.Received, s.sent) {
			arrived = end
		}
	}
	limit := earlier(a.Limit, a.Received+maxWindow) // it shrinks when other streams get busy
	if a.Received != m.received || a.Consumed > m.consumed || m.limit.Before(limit) {
		m.quietSince, m.polls = 0, 0
	}
	if a.Received != m.received {
		m.vainRepairs = 0
		if s.replay.holds(a.Received - 1) {
			newest := s.replay.at(a.Received - 1)
			m.receivedID = newest.whole()
			m.noteAckTime(now - newest.cutAt)
		}
	}
	if a.Consumed > m.consumed {
		m.consumed, m.waitingSince = a.Consumed, 0
	}
	m.received, m.arrived, m.limit = a.Received, later(m.arrived, arrived), limit
	if m.waitingSince == 0 && m.consumed < m.unpacked() {
		m.waitingSince = now
	}
	m.unanswered, m.slowestPID, m.wantsStable = 0, a.Slowest, m.wantsStable || a.Keeping
	m.abandoned(a.Abandoned)
	m.unread = a.Unread
	if a.LateMicros > m.lateMicros+m.lateMicros/4 {
		m.lateMicros, s.congestion.threshold = a.LateMicros, maxWindow
	}
	s.sent = later(s.sent, m.arrived) // frames from an earlier session may have got there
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

func (m *member) naked(n *wire.Nak) {
	s := m.sender
	if m.state == absent {
		m.disown(n.Session)
	}
	if m.state != joined || n.Epoch != m.offer.Epoch {
		return
	}
	for _, r := range n.Ranges {
		if !r.First.Within(m.received, s.sent) {
			continue
		}
		for i := range min(wire.Seq(r.Count), s.sent-r.First) {
			m.noteLoss(r.First+i, r.Count)
			m.repairs++
			s.askRepair(m, r.First+i)
		}
		if r.First == m.received {
			m.vainRepairs++
		}
	}
	if m.vainRepairs >= blackHoleRepairs {
		m.drop(wire.ReasonBlackHole)
	}
}

// noteLoss decides whether a frame, one of a run, was lost to a full queue.
func (m *member) noteLoss(seq wire.Seq, run uint16) {
	if seq.Before(m.missed) {
		return
	}
	s := m.sender
	m.missed = seq + 1
	seg := s.replay.at(seq)
	seg.askers++
	// What all of several members miss was lost before their paths part.
	if run >= lossRun || s.congestion.excessive(&m.losses, seq) || seg.askers > 1 && seg.askers == s.audience().count {
		s.congestion.overflowed(seq, s.sent)
	}
}

// review does what time has made due. With mayOffer unset it begins no session.
func (m *member) review(mayOffer bool) {
	if m.state == joined {
		m.checkStall()
	}
	if m.state == joined {
		m.pollIfOverdue()
		return
	}
	m.repeatEnd()
	if mayOffer && !m.ending && m.sender.wants(m) {
		m.offerIfDue()
	}
}

func (m *member) checkStall() {
	s := m.sender
	if s.group == 0 || m.waitingSince == 0 {
		return
	}
	if at := after(m.waitingSince, s.spec.Stall); s.path.Now < at {
		s.dueBy(at)
	} else {
		m.drop(wire.ReasonStalled)
	}
}

// pollIfOverdue is the retransmission timer and the window probe: the answer
// to a poll names what is missing, and the window.
func (m *member) pollIfOverdue() {
	s, now := m.sender, m.sender.path.Now
	// Frames kept for the others may be all that closes its window.
	if m.wantsStable || s.group != 0 && !s.sent.Before(m.limit) && m.received == s.sent && m.toldStable != s.sent && s.replay.received == s.sent {
		m.poll()
	}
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
		m.quietSince, m.confirming = now, false
		if m.unanswered > blindPolls && m.received != s.sent {
			m.repairs++
			s.askRepair(m, m.received)
		}
		m.poll()
	}
	s.dueBy(m.pollAt())
}

func (m *member) poll() {
	s, p := m.sender, m.sender.path
	p.poll = wire.Poll{Session: m.offer.Session, Next: s.sent, Flush: m.flushAsked, Stable: s.replay.received}
	if m.hasTurn() {
		p.poll.Next = m.turn
	}
	p.Wire.Send(m.peer, &p.poll)
	p.Counters[control.PollsSent]++
	m.wantsStable, m.toldStable = false, p.poll.Stable
}

// pollAt allows for how slow the member is. Polling every stream of one that is
// overloaded would only slow it further.
func (m *member) pollAt() time.Duration {
	s := m.sender
	wait := backoff(max(pollBase, 2*m.peer.AckTime), m.polls, pollLimit)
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
	return hasAll && s.err == nil && s.spec.MaxLag == 0 && m.consumed > m.offer.Start && !m.stuck()
}
