package fastpath

import (
	"fmt"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Streams describes every stream that is sent or received.
func (p *Path) Streams() []inspect.Stream {
	streams := make([]inspect.Stream, 0, len(p.senders)+len(p.streams))
	for _, s := range p.senders {
		if !s.is(control.StateEnded) {
			streams = append(streams, s.Report())
		}
	}
	for _, in := range p.streams {
		streams = append(streams, in.describe())
	}
	return streams
}

// Report describes the stream. It may be called after the stream has ended.
func (s *Sender) Report() inspect.Stream {
	report := inspect.Stream{
		Name: s.spec.Name, Kind: s.spec.Kind, Outgoing: true, From: s.path.Addr, To: s.spec.Target, PID: s.spec.PID,
		Sent: s.framer.nextID - 1, Resumed: s.resumption.ending(), Members: []inspect.Member{},
	}
	if !s.is(control.StateEnded) {
		s.framer.queue.Refresh()
		report.QueuedBytes, report.Blocked = s.framer.queue.Len(), s.blocker()
	}
	if s.replay.segments.Len() > 0 {
		report.OldestAge = s.path.Now - s.replay.at(s.replay.base).cutAt
	} else if s.conn.orphanedAt != 0 {
		report.OldestAge = s.path.Now - s.conn.orphanedAt
	}
	for _, m := range s.members {
		lost := !m.loss.span(s.framer.nextID).Empty()
		if m == s.conn.member && (s.reliable() || lost) || s.group != 0 && (m.state == joined || m.required() || lost) {
			report.Members = append(report.Members, m.describe())
		}
	}
	return report
}

func (m *member) describe() inspect.Member {
	s := m.sender
	d := inspect.Member{
		Addr: m.addr, PID: int(m.slowestPID), Joined: m.state == joined, Repairs: m.repairs, Sent: max(m.mayHave(), 1) - 1,
		Awaited: s.group != 0 && m.holdsUp(),
	}
	consumed := max(m.consumed, 1)
	if s.group == 0 {
		consumed = s.settled
	}
	d.Received, d.Consumed = max(m.receivedID, consumed)-1, consumed-1
	if !d.Joined {
		d.Reason = m.whyAbsent().String()
	}
	if lost := m.loss.span(s.framer.nextID); !lost.Empty() {
		d.LostFirst, d.LostLast, d.LostReason = lost.First, lost.End-1, m.loss.reason.String()
	}
	return d
}

// blocker says who or what keeps the stream's messages from being consumed.
func (s *Sender) blocker() string {
	if !s.started || s.is(control.StateOpen) && s.framer.drained() && s.settled == s.framer.nextID {
		return ""
	}
	switch {
	case s.suspended():
		return "this processor is reconfirming its role"
	case s.order.held:
		return "the previous active's messages are not all consumed"
	case s.group == 0 && s.route.Parked:
		return fmt.Sprintf("%v is switching over", s.spec.Target.Node())
	}
	for _, m := range s.members {
		switch {
		case m.state != joined:
			if m == s.conn.member && s.reliable() || s.group != 0 && !s.is(control.StateOpen) && m.holdsUp() {
				return fmt.Sprintf("%v: %v", m.addr, m.whyAbsent())
			}
		case m.consumed > s.settled:
		case m.reason == wire.ReasonBlackHole && s.group == 0:
			return fmt.Sprintf("%v: %v", m.addr, m.reason)
		case m.unanswered > blindPolls:
			return fmt.Sprintf("%v: does not answer", m.addr)
		case m.waitingSince != 0:
			return fmt.Sprintf("%v: process %d has not consumed message %d", m.addr, m.slowestPID, m.consumed)
		case m.stuck():
			return fmt.Sprintf("%v: waiting for message memory", m.addr)
		case m.vainRepairs > 1:
			return fmt.Sprintf("%v: repairs do not get through", m.addr)
		}
	}
	if s.account.Waiting() {
		return "waiting for message memory"
	}
	return ""
}

func (in *inbound) describe() inspect.Stream {
	d := inspect.Stream{Name: in.name, Kind: inspect.Connection, From: in.peer.Addr, To: in.target, Sent: in.whole() - 1, Members: []inspect.Member{}}
	if in.group != 0 {
		d.Kind = inspect.Group
	}
	switch {
	case !in.active:
		d.Blocked = in.reason.String()
	case in.rescue != nil:
		d.Blocked = "agreeing with the other members on where the stream ends"
	case in.waiting:
		d.Blocked = "waiting for message memory"
	case in.received != in.known:
		d.Blocked = "waiting for a repair"
	}
	for _, t := range in.taps {
		m := inspect.Member{Addr: in.path.Addr, PID: t.receiver.spec.PID, Joined: in.active && t.attached, Sent: in.whole() - 1, Received: t.next - 1, Consumed: t.consumed - 1}
		if !m.Joined {
			m.Reason = t.gapReason.String()
		}
		if age := in.path.Now - t.progressAt; !t.caughtUp() && age >= d.OldestAge {
			d.OldestAge = age
			if in.active && t.attached {
				d.Blocked = fmt.Sprintf("process %d has not consumed message %d", m.PID, t.consumed)
			}
		}
		d.Members = append(d.Members, m)
	}
	return d
}
