package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// ackGather lets the ACK for a lone message say that it is consumed, too.
	ackGather = 250 * time.Microsecond
	// A NAK is repeated after one and a half times the time that repairs have been taking.
	initialRepairTime = 500 * time.Microsecond
	minNakRetry       = 300 * time.Microsecond
	maxNakRetry       = 20 * time.Millisecond
	// A leave is repeated after this many link tolerances. The sender may have
	// closed the stream unheard, and only its answer lets the member forget it.
	reminderGap = 4
)

// feedback is what a stream's receiver owes its sender. All of it is decided
// once a turn, however many frames came.
type feedback struct {
	timer     control.Timer
	touched   bool // in path.changed
	forgotten bool

	owed      bool          // an ACK, or without a session a leave, is due at once
	unacked   uint64        // messages
	flush     uint64        // the sender waits for the messages below it
	arrivedAt time.Duration // the latest frame
	ackAt     time.Duration
	// keepingSince is since when frames have been kept with no news, or zero.
	keepingSince time.Duration
	reminding    bool

	// What the last ACK said, and when.
	toldReceived, toldLimit wire.Seq
	toldConsumed            uint64
	toldAt                  time.Duration
	toldUnread              bool

	repairTime time.Duration
}

func (in *inbound) restartFeedback() {
	in.owed, in.flush, in.ackAt = true, 0, 0
	in.repairTime = initialRepairTime
	in.touch()
}

// touch has the stream report at the end of the turn.
func (in *inbound) touch() {
	if !in.touched {
		in.touched = true
		in.path.changed = append(in.path.changed, in)
	}
}

func (in *inbound) noteArrival(s *slot) {
	in.arrivedAt = in.path.Now
	urgent := in.conditions.Priority != 0 && s.header.Priority >= in.conditions.Priority
	// A repair lets the sender's window move, and it may be stuck there.
	in.owed = in.owed || urgent || s.asks > 0 && in.window.Len() > maxWindow/4
	switch {
	case !s.header.AckNow:
	case len(s.payload) > in.path.Self.MTU/2:
		in.owed = true
	default: // a short frame may want an answer, which should not wait for the ACK
		in.ackAt = in.path.Now
	}
	if s.asks > 0 { // from the first request, or a path slower than the estimate would never correct it
		in.repairTime += (min(in.path.Now-s.missedAt, 4*in.repairTime+minNakRetry, maxNakRetry) - in.repairTime) / 8
	}
}

func (p *Path) polled(from *control.Peer, poll *wire.Poll) {
	in := p.byKey[streamKey{from.Incarnation.Tag(), poll.Lane}]
	if in == nil || poll.Epoch > in.epoch {
		p.Wire.Send(from, &wire.Leave{Session: poll.Session, Reason: wire.ReasonUnknown})
		return
	}
	if in.active && poll.Epoch == in.epoch && in.rescue == nil && !from.ControlSeq.Before(in.pollSeq) {
		in.pollSeq = from.ControlSeq
		in.confirmed = true
		in.stabilize(poll.Stable)
		in.learn(poll.Next)
		if grantsTurn(poll) {
			in.turn = poll.Next
		}
		if in.flush = poll.Flush; in.flush > in.toldConsumed {
			for _, t := range in.taps {
				t.receiver.urge()
			}
		}
	}
	in.owed = true
	in.touch()
}

func (in *inbound) report() {
	p := in.path
	if in.active {
		if in.drain(); in.waiting {
			in.leaveIfStalled()
		}
	}
	due := control.Never
	switch {
	case in.forgotten:
	case in.rescue != nil:
		if in.waiting {
			due = min(p.Now+memoryRetry, in.reviewTaps())
		}
	case in.active:
		if in.waiting {
			due = p.Now + memoryRetry
		}
		due = min(due, in.reviewTaps(), in.remindIfDue(), in.nakIfDue(), in.ackIfDue())
	case !in.peer.Linked:
		if due = in.reportDoubtIfDue(); in.peer.Gone && !in.doubt {
			in.forget()
		}
	default:
		if in.owed || p.Now >= in.toldAt+reminderGap*p.LinkTolerance {
			in.owed, in.toldAt = false, p.Now
			in.sayLeave()
		}
		due = in.toldAt + reminderGap*p.LinkTolerance
	}
	p.timers.Set(&in.timer, due)
	in.touched = false
}

func (in *inbound) sayLeave() {
	if in.reason == wire.ReasonWrongRole {
		in.path.Slow.CorrectRole(in.peer)
	}
	in.path.Wire.Send(in.peer, &wire.Leave{Session: in.session(), Reason: in.reason, Consumed: in.mark().Consumed, Abandoned: in.abandoned})
}

// RepeatLeaves says again how far each finished session got. A node does so a
// few times as it shuts down, since it will not be there to be asked.
func (p *Path) RepeatLeaves() {
	for _, in := range p.streams {
		if !in.active && in.peer.Linked {
			in.sayLeave()
		}
	}
}

func (in *inbound) session() wire.Session { return wire.Session{Lane: in.key.lane, Epoch: in.epoch} }

// nakIfDue asks for new gaps at once, and again for those that stay. It returns
// when it is next due.
func (in *inbound) nakIfDue() time.Duration {
	if in.received == in.known {
		return control.Never
	}
	p, due := in.path, control.Never
	in.learn(in.known)
	nak := &p.nak
	nak.Session, nak.Ranges = in.session(), nak.Ranges[:0]
	retry := max(in.repairTime*3/2, minNakRetry)
	limit := in.limit()
	for seq := in.received; seq.Before(limit) && int(seq-in.base) < in.window.Len(); seq++ {
		s := in.window.At(int(seq - in.base))
		if s.payload != nil {
			continue
		}
		if s.missedAt == 0 {
			s.missedAt = p.Now
		}
		if at := s.missedAt + in.reordering.allowance; s.asks == 0 && p.Now < at {
			due = min(due, at)
			continue
		}
		if s.asks == 0 || p.Now >= s.askedAt+backoff(retry, s.asks-1, maxNakRetry) {
			if len(nak.Ranges) == wire.MaxRanges {
				in.sendNak()
			}
			nak.Ranges = extend(nak.Ranges, seq)
			if s.askedAt = p.Now; s.asks == 0 {
				s.missedAt = p.Now
			}
			s.asks++
		}
		due = min(due, s.askedAt+backoff(retry, s.asks-1, maxNakRetry))
	}
	if len(nak.Ranges) > 0 {
		in.sendNak()
		in.owed = true // it shares the frame
	}
	return due
}

func (in *inbound) sendNak() {
	p := in.path
	p.Wire.Send(in.peer, &p.nak)
	p.nak.Ranges = p.nak.Ranges[:0]
	p.Counters[control.NaksSent]++
}

// extend adds seq, which is beyond them all, to ranges.
func extend(ranges []wire.Range, seq wire.Seq) []wire.Range {
	if n := len(ranges); n > 0 && ranges[n-1].First+wire.Seq(ranges[n-1].Count) == seq {
		ranges[n-1].Count++
		return ranges
	}
	return append(ranges, wire.Range{First: seq, Count: 1})
}

// ackIfDue acknowledges if a condition is met, and returns when it is next due.
func (in *inbound) ackIfDue() time.Duration {
	p, c := in.path, &in.conditions
	limit, window := in.offer()
	consumed := in.consumedByAll()
	news := in.received != in.toldReceived || consumed != in.toldConsumed
	if news && in.ackAt == 0 && c.Micros != 0 {
		delay := c.Delay()
		in.ackAt = max(in.toldAt+delay, p.Now+min(delay, 2*ackGather))
		if delay >= 2*ackGather { // so that the ACKs of many streams share a frame
			in.ackAt = in.ackAt.Truncate(ackGather)
		}
	}
	windowUpdate := int64(limit-in.toldLimit) >= int64(max(window/4, 1))
	wasStuck := in.group != 0 && in.toldLimit.Before(in.toldReceived)
	switch {
	case in.owed, news && windowUpdate, in.toldUnread && !in.unread(),
		in.stuck() != wasStuck, wasStuck && limit != in.toldLimit,
		c.Messages != 0 && in.unacked >= uint64(c.Messages),
		in.flush > in.toldConsumed && consumed >= in.flush,
		// Within reason, the turn that delivers a message leaves this to the next,
		// so that an answer need not wait for it.
		in.ackAt != 0 && (p.Now >= in.ackAt && p.Now > in.arrivedAt || p.Now >= in.ackAt+ackGather):
		in.sendAck(limit, consumed)
	case in.ackAt != 0:
		return max(in.ackAt, p.Now+time.Microsecond)
	}
	return control.Never
}

func (in *inbound) sendAck(limit wire.Seq, consumed uint64) {
	p := in.path
	ranges := p.ack.Ranges[:0]
	for i := int(in.received - in.base); i < in.window.Len(); i++ {
		if in.window.At(i).payload != nil {
			// With too many, the last range is the newest: it bounds what is in flight.
			if ranges = extend(ranges, in.base+wire.Seq(i)); len(ranges) > wire.MaxRanges {
				ranges = append(ranges[:wire.MaxRanges-1], ranges[wire.MaxRanges])
			}
		}
	}
	p.ack = wire.Ack{
		Session: in.session(), Version: wire.AckVersion,
		Received: in.received, Limit: limit, Consumed: consumed,
		Abandoned: in.abandoned, Keeping: in.reminding, Slowest: uint32(in.slowestPID()), Ranges: ranges, Unread: in.unread(), LateMicros: uint16(in.reordering.longest.Microseconds()),
	}
	p.Wire.Send(in.peer, &p.ack)
	p.Counters[control.AcksSent]++
	in.toldUnread = p.ack.Unread
	in.owed, in.reminding, in.unacked, in.ackAt = false, false, 0, 0
	in.toldReceived, in.toldLimit, in.toldConsumed, in.toldAt = in.received, limit, consumed, p.Now
}
