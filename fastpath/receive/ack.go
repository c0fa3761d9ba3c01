package receive

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// ackGather lets the ACK for a lone message say that it is consumed, too.
	ackGather = 250 * time.Microsecond
	// A leave is repeated after this many link tolerances. The sender may have
	// closed the stream unheard, and only its answer lets the member forget it.
	reminderGap = 4
	// keepReminder is how long frames are kept with no news before the member asks
	// whether it still must.
	keepReminder = 100 * time.Millisecond
)

// feedback is what a stream's receiver owes its sender. All of it is decided
// once a turn, however many frames came.
type feedback struct {
	timer   control.Timer
	touched bool     // in side.changed
	pollSeq wire.Seq // of the frame with the latest poll

	owed      bool          // an ACK, or without a session a leave, is due at once
	unacked   uint64        // messages
	flush     uint64        // the sender waits for the messages below it
	arrivedAt time.Duration // the latest frame
	ackAt     time.Duration
	// keepingSince is since when frames have been kept with no news, or zero.
	keepingSince time.Duration
	reminding    bool

	told   wire.Ack // the last one, without its ranges
	toldAt time.Duration

	repairTime time.Duration
	reordering reordering
}

// touch has the stream report at the end of the turn.
func (s *stream) touch() {
	if !s.touched {
		s.touched, s.side.changed = true, append(s.side.changed, s)
	}
}

// owe has it tell the sender where it stands.
func (s *stream) owe() {
	s.owed = true
	s.touch()
}

func (s *stream) noteArrival(seq wire.Seq, at *slot) {
	s.arrivedAt = s.side.Now
	if priority := s.terms.Ack.Priority; priority != 0 && at.Header.Priority >= priority {
		s.owed = true
	}
	switch {
	case !at.Header.AckNow:
	case len(at.Payload) > s.side.Self.MTU/2:
		s.owed = true
	default: // a short frame may want an answer, which should not wait for the ACK
		s.ackAt = s.side.Now
	}
	if at.missedAt != 0 {
		s.noteLate(seq, at)
	}
}

func (side *Side) polled(from *control.Peer, poll *wire.Poll) {
	s := side.byKey[streamKey{from.Incarnation.Tag(), poll.Lane}]
	if s == nil || poll.Epoch > s.terms.Epoch {
		side.Wire.Send(from, &wire.Leave{Session: poll.Session, Reason: wire.ReasonUnknown})
		return
	}
	if s.session.live() && poll.Epoch == s.terms.Epoch && !from.ControlSeq.Before(s.pollSeq) {
		s.session, s.pollSeq, s.flush = flowing, from.ControlSeq, poll.Flush
		s.stabilize(poll.Stable)
		if s.learn(poll.Next, s.limit()); poll.GrantsTurn() {
			s.turn = poll.Next
		}
		for _, f := range s.feeds {
			if s.flush > s.told.Consumed {
				f.receiver.urge()
			}
		}
	}
	s.owe()
}

// report does what the turn has made due, and sets the timer for the rest.
func (s *stream) report() {
	side, due := s.side, control.Never
	if s.session.joined() {
		s.drain()
		s.leaveIfStalled()
	}
	if s.waiting {
		due = side.Now + memory.Retry
	}
	switch {
	case s.session.live():
		due = min(due, s.reviewFeeds(), s.remindIfDue(), s.nakIfDue(), s.ackIfDue())
	case s.session == frozen && s.waiting:
		due = min(due, s.reviewFeeds())
	case s.session != left:
	case !s.peer.Linked:
		due = s.awaitSender()
	default:
		if s.owed || side.Now >= s.toldAt+reminderGap*side.LinkTolerance {
			s.owed, s.toldAt = false, side.Now
			s.sayLeave()
		}
		due = s.toldAt + reminderGap*side.LinkTolerance
	}
	side.timers.Set(&s.timer, due)
	s.touched = false
}

func (s *stream) sayLeave() {
	if s.reason == wire.ReasonWrongRole {
		s.side.Slow.CorrectRole(s.peer)
	}
	s.side.Wire.Send(s.peer, &wire.Leave{Session: s.terms.Session, Reason: s.reason, Consumed: s.mark().Consumed, Abandoned: s.abandoned})
}

// RepeatLeaves says again how far each finished session got. A node does so a
// few times as it shuts down, since it will not be there to be asked.
func (side *Side) RepeatLeaves() {
	for _, s := range side.streams {
		if s.session == left && s.peer.Linked {
			s.sayLeave()
		}
	}
}

// remindIfDue has the next ACK ask about kept frames, and returns when that is due.
func (s *stream) remindIfDue() time.Duration {
	switch now := s.side.Now; {
	case s.kept.Len() == 0 && !s.early():
		s.keepingSince = 0
		return control.Never
	case s.keepingSince == 0:
		s.keepingSince = now
	case now >= s.keepingSince+keepReminder:
		s.owed, s.reminding, s.keepingSince = true, true, now
	}
	return s.keepingSince + keepReminder
}

// ackIfDue acknowledges if a condition is met, and returns when it is next due.
func (s *stream) ackIfDue() time.Duration {
	now, conditions, told := s.side.Now, &s.terms.Ack, &s.told
	limit, window := s.offer()
	consumed := s.consumedByAll()
	news := s.received != told.Received || consumed != told.Consumed
	if delay := conditions.Delay(); news && s.ackAt == 0 && delay != 0 {
		s.ackAt = max(s.toldAt+delay, now+min(delay, 2*ackGather))
		if delay >= 2*ackGather { // so that the ACKs of many streams share a frame
			s.ackAt = s.ackAt.Truncate(ackGather)
		}
	}
	windowUpdate := int64(limit-told.Limit) >= int64(max(window/4, 1))
	wasStuck := s.isGroup() && told.Stuck()
	switch {
	case s.owed, news && windowUpdate, told.Unread && !s.unread(),
		s.stuck() != wasStuck, wasStuck && limit != told.Limit,
		conditions.Messages != 0 && s.unacked >= uint64(conditions.Messages),
		s.flush > told.Consumed && consumed >= s.flush,
		// Within reason, the turn that delivers a message leaves this to the next,
		// so that an answer need not wait for it.
		s.ackAt != 0 && (now >= s.ackAt && now > s.arrivedAt || now >= s.ackAt+ackGather):
		s.sendAck(limit, consumed)
	case s.ackAt != 0:
		return max(s.ackAt, now+time.Microsecond)
	}
	return control.Never
}

func (s *stream) sendAck(limit wire.Seq, consumed uint64) {
	side := s.side
	s.told = wire.Ack{
		Session: s.terms.Session, Version: wire.AckVersion, Received: s.received, Limit: limit, Consumed: consumed,
		Abandoned: s.abandoned, Keeping: s.reminding, Slowest: uint32(s.slowestPID()),
		Unread: s.unread(), LateMicros: uint16(s.reordering.longest.Microseconds()),
	}
	s.told.Subscribers, s.told.Returns = s.subscribers()
	ranges := s.strays(side.ack.Ranges[:0])
	side.ack = s.told
	side.ack.Ranges = ranges
	side.Wire.Send(s.peer, &side.ack)
	side.Counters.AcksSent++
	s.owed, s.reminding, s.unacked, s.ackAt, s.toldAt = false, false, 0, 0, side.Now
}

// consumedByAll returns the mark for an ACK. It never passes what this session
// has unpacked, since the sender would then free frames that are still awaited.
func (s *stream) consumedByAll() uint64 {
	mark := s.whole()
	for _, f := range s.feeds {
		switch {
		case !f.attached:
			s.abandoned = s.abandoned.Union(wire.Span{First: max(f.consumed, s.terms.Start), End: s.whole()})
		case !f.caughtUp():
			mark = min(mark, f.consumed)
		}
	}
	return max(mark, s.terms.Start)
}

// subscribers counts the applications, and reports whether all outlive their daemon.
func (s *stream) subscribers() (count uint8, returns bool) {
	returns = true
	for _, f := range s.feeds {
		if f.attached {
			count, returns = count+1, returns && f.receiver.spec.Returns
		}
	}
	return count, returns
}

func (s *stream) slowestPID() (pid int) {
	mark := s.whole() + 1
	for _, f := range s.feeds {
		if f.attached && f.consumed < mark {
			pid, mark = f.receiver.spec.PID, f.consumed
		}
	}
	return pid
}

// unread reports whether a mirror has yet to consume the notice of its session.
func (s *stream) unread() bool {
	return s.terms.Snapshots != 0 && slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.attached && f.notices > 0 && f.receiver.spec.Eager })
}
