package receive

import (
	"fmt"

	"github.com/midplane-net/midplane/inspect"
)

// Streams describes every stream that is remembered, unless only for another life.
func (side *Side) Streams() (streams []inspect.Stream) {
	for _, s := range side.streams {
		if !s.peer.Gone || s.session != left {
			streams = append(streams, s.describe())
		}
	}
	return streams
}

func (s *stream) describe() inspect.Stream {
	d := inspect.Stream{Name: s.terms.Name, Kind: inspect.Connection, From: s.peer.Addr, To: s.terms.Target, Sent: s.whole() - 1, Members: []inspect.Member{}}
	if s.isGroup() {
		d.Kind = inspect.Group
	}
	switch {
	case s.session == left:
		d.Blocked = s.reason.String()
	case s.session == frozen:
		d.Blocked = "agreeing with the other members on where the stream ends"
	case s.waiting:
		d.Blocked = "waiting for message memory"
	case s.received != s.known:
		d.Blocked = "waiting for a repair"
	}
	for _, f := range s.feeds {
		m := inspect.Member{Addr: s.side.Addr, PID: f.receiver.spec.PID, Joined: s.session.joined() && f.attached, Sent: d.Sent, Received: f.next - 1, Consumed: f.consumed - 1}
		if !m.Joined {
			m.Reason = f.gapReason.String()
		}
		if age := s.side.Now - f.progressAt; !f.caughtUp() && age >= d.OldestAge {
			if d.OldestAge = age; m.Joined {
				d.Blocked = fmt.Sprintf("process %d has not consumed message %d", m.PID, f.consumed)
			}
		}
		d.Members = append(d.Members, m)
	}
	return d
}
