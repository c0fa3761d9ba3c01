package send

import (
	"fmt"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Streams describes the streams that have not ended.
func (side *Side) Streams() (streams []inspect.Stream) {
	for _, s := range side.senders {
		if s.phase != ended {
			streams = append(streams, s.Report())
		}
	}
	return streams
}

// Report describes the stream. It may be called after the stream has ended.
func (s *Sender) Report() inspect.Stream {
	report := inspect.Stream{
		Name: s.spec.Name, Kind: s.spec.Kind, Outgoing: true, From: s.side.Addr, To: s.spec.Target, PID: s.spec.PID,
		Sent: s.framer.nextID - 1, Members: []inspect.Member{},
	}
	if s.owner.describe(&report); s.replay.segments.Len() > 0 {
		report.OldestAge = s.side.Now - s.replay.at(s.replay.base).cutAt
	}
	if s.phase != ended {
		s.framer.queue.Refresh()
		report.QueuedBytes, report.Blocked = s.framer.queue.Len(), s.blocker(report.Members)
	}
	return report
}

func (g *group) describe(report *inspect.Stream) {
	report.Resumed = g.resumption.Ending()
	for _, m := range g.members {
		reached := min(m.reached, g.framer.nextID)
		if m.inSession() {
			reached = g.framer.nextID
		}
		d := m.describe(max(reached, g.inherited), max(m.consumed, 1))
		if d.Awaited = m.holdsUp(); d.Joined || m.required() || m.pinned() || d.LostFirst != 0 {
			report.Members = append(report.Members, d)
		}
	}
}

func (t *target) describeWait(report *inspect.Stream) {
	if t.orphanedAt != 0 {
		report.OldestAge = t.side.Now - t.orphanedAt
	}
}

func (c *connection) describe(report *inspect.Stream) {
	c.describeWait(report)
	d := c.current.describe(max(c.sentID, 1), c.settled)
	if mate := c.byAddr[d.Addr.Mate()]; c.current.peer == nil && mate != nil && mate.peer != nil {
		d.Addr = mate.addr // the route only guesses at one that has never been heard of
	}
	report.Members = append(report.Members, d)
}

func (d *datagrams) describe(report *inspect.Stream) {
	d.describeWait(report)
	if m := d.loss.describe(inspect.Member{Addr: d.spec.Target, Sent: report.Sent, Consumed: d.settled - 1}, d.framer.nextID); m.LostFirst != 0 {
		report.Members = append(report.Members, m)
	}
}

func (m *member) describe(reached, consumed uint64) inspect.Member {
	d := inspect.Member{
		Addr: m.addr, PID: int(m.slowestPID), Joined: m.session == joined, Returning: m.membership == returning, Repairs: m.repairs,
		Sent: reached - 1, Received: max(m.receivedID, consumed) - 1, Consumed: consumed - 1,
	}
	if !d.Joined {
		d.Reason = m.whyBehind().String()
	}
	return m.loss.describe(d, m.sender.framer.nextID)
}

func (l *loss) describe(d inspect.Member, end uint64) inspect.Member {
	if lost := l.upTo(end); !lost.Empty() {
		d.LostFirst, d.LostLast, d.LostReason = lost.First, lost.End-1, l.reason.String()
	}
	return d
}

// blocker says who or what keeps the stream's messages from being consumed.
func (s *Sender) blocker(members []inspect.Member) string {
	switch {
	case !s.started || s.is(control.StateOpen) && !s.is(control.StateUnread) && s.idle():
		return ""
	case s.suspended():
		return "this processor is reconfirming its role"
	case s.order != inOrder:
		return "the previous active's messages are not all consumed"
	case s.route != nil && s.route.Parked:
		return fmt.Sprintf("%v is switching over", s.spec.Target.Node())
	}
	for _, d := range members {
		if d.Addr == wire.Any {
			return d.Reason
		}
		if m := s.byAddr[d.Addr]; m != nil && m.blocker() != "" {
			return fmt.Sprintf("%v: %s", m.addr, m.blocker())
		}
	}
	if s.framer.account.Waiting() {
		return "waiting for message memory"
	}
	return ""
}

func (m *member) blocker() string {
	switch s := m.sender; {
	case !m.reachable():
		if m.standIn || m.membership == returning || (m.listed || !s.is(control.StateOpen)) && m.holdsUp() {
			return m.whyBehind().String()
		}
	case m.unread:
		return "its mirror has not asked for a snapshot"
	case m.consumed > s.settled:
	case m.unanswered > blindPolls:
		return "does not answer"
	case m.waitingSince != 0:
		return fmt.Sprintf("process %d has not consumed message %d", m.slowestPID, m.consumed)
	case m.stuck():
		return "waiting for message memory"
	case m.vainRepairs > 1:
		return "repairs do not get through"
	case !s.sent.Before(m.limit):
		return fmt.Sprintf("process %d has no room for message %d", m.slowestPID, m.consumed)
	}
	return ""
}
