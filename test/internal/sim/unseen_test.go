package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// missed returns the messages that an application was told it has missed.
func (a *app) missed() (all wire.Span) {
	for _, item := range a.items {
		if item.Form == control.Gap {
			all = all.Union(wire.Span{First: item.First, End: item.End})
		}
	}
	return all
}

// doubts counts the notices that any messages from some id on may be missing.
func (a *app) doubts() int {
	return a.count(func(i Item) bool { return i.Form == control.Gap && i.First == i.End })
}

func (s *scene) closed(p *Publisher) {
	s.t.Helper()
	p.Close()
	s.run(ms)
	s.expect(p.Is(control.StateEnded), "the stream has not ended: %+v", p.Report())
}

func TestMemberThatMissesTheEndOfAStreamIsToldExactlyWhat(t *testing.T) {
	for name, outage := range map[string]func(s *scene, a *app) (undo func()){
		"silent": func(s *scene, _ *app) func() {
			s.Card(lineB).SetCarrier(false)
			return func() { s.Card(lineB).SetCarrier(true) }
		},
		"stalled": func(_ *scene, a *app) func() {
			a.Stall(time.Hour)
			return func() { a.Stall(0) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, lineA, lineB, lineC)
			p, apps := s.group(lineA, groupSpec(lineB, lineC))
			undo := outage(s, apps[0])
			p.Send(1, 8, 0)
			s.await(2*stallTime, p.Settled)
			s.deliver(p, 98, 8)
			s.closed(p)
			undo()
			s.run(20 * time.Second)
			had := uint64(len(apps[0].items) - apps[0].gaps())
			equal(s, "missed", apps[0].missed(), wire.Span{First: had + 1, End: 101})
			equal(s, "doubts", apps[0].doubts(), 0)
			equal(s, "gaps at the healthy card", apps[1].gaps(), 0)
			equal(s, "messages written off", s.counter(lineA, "messages_lost"), 99)
			s.expect(len(s.events(lineA, inspect.MessagesLost)) > 0, "no event")
		})
	}
}

func TestMemberThatMissesNothingOfAStreamIsToldOfNoGap(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	s.Card(lineB).SetCarrier(false)
	s.run(2 * time.Second)
	s.closed(p)
	s.Card(lineB).SetCarrier(true)
	s.run(20 * time.Second)
	equal(s, "gaps", apps[0].gaps(), 0)
}

func TestReceiverWhoseSenderGoesWhileItIsCutOffIsToldOfADoubt(t *testing.T) {
	for name, sender := range map[string]control.SenderSpec{"service": spec(inspect.Connection, lineB), "group": groupSpec(lineB)} {
		for _, succeeded := range []bool{false, true} {
			s := newScene(t, lineA, lineB, lineC)
			a, p := s.app(lineB, name, name == "group"), s.Card(lineA).Publish(sender, 0)
			s.deliver(p, 1, 8)
			s.Card(lineB).SetCarrier(false)
			p.Send(5, 8, 0)
			s.run(2 * time.Second)
			s.Card(lineA).Crash()
			s.Card(lineB).SetCarrier(true)
			if succeeded {
				s.boot(lineA).deliver(s.Card(lineA).Publish(sender, 0), 1, 8)
			} else {
				s.run(10 * time.Second)
			}
			s.expect(a.doubts() == 1 && a.items[1].Form == control.Gap && a.items[1].First == 2, "the %s got %+v", name, a.items)
		}
	}
}

func TestListenerIsToldWhatTheHoldTimeCostItWithNoLaterMessage(t *testing.T) {
	for _, closes := range []bool{false, true} {
		s := newScene(t, lineA, lineB)
		sender := spec(inspect.Connection, lineB)
		sender.Hold = time.Second
		a, p := s.listen(lineB), s.Card(lineA).Publish(sender, 0)
		s.deliver(p, 1, 8)
		s.Card(lineB).SetCarrier(false)
		s.deliver(p, 3, 8)
		if closes {
			s.closed(p)
		}
		s.Card(lineB).SetCarrier(true)
		s.run(2 * time.Second)
		equal(s, "missed", a.missed(), wire.Span{First: 2, End: 5})
	}
}

func TestProcessorThatBootsIntoAMemberNodeIsDueItsMessages(t *testing.T) {
	s := newScene(t, rp1, lineA)
	s.app(rp1, "group", true)
	p := s.Card(lineA).Publish(groupSpec(rp), 0)
	s.deliver(p, 1, 8)
	s.boot(rp2).deliver(p, 2, 8)
	lost := p.Report().Members[1]
	s.expect(lost.Addr == rp2 && lost.LostFirst == 2 && lost.LostLast == 3, "the new processor is reported as %+v", lost)
}

func TestClosedConnectionGoesOnForItsHoldTime(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, late := s.connect(lineA, lineB), s.connect(lineA, lineC)
	for _, p := range []*Publisher{p, late} {
		p.Send(3, 8, 0)
		s.After(ms, p.Close)
	}
	s.run(3 * time.Second)
	a := s.listen(lineB)
	s.run(10 * ms)
	equal(s, "messages", len(a.items), 3)
	equal(s, "ended", p.Is(control.StateEnded), true)

	s.run(late.Spec.Hold)
	equal(s, "ended with no listener", late.Is(control.StateEnded), true)
	equal(s, "messages written off", s.counter(lineA, "messages_lost"), 3)
	equal(s, "events", len(s.events(lineA, inspect.MessagesLost)), 1)
}

func TestDatagramsThatNeverLeaveAreReported(t *testing.T) {
	for name, c := range map[string]struct {
		to   wire.Addr
		size int
		cut  bool
	}{"nobody there": {lineC, 8, false}, "no carrier": {lineB, 8, true}, "too large": {lineB, 1000, false}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, lineA, lineB)
			s.Card(lineB).SetMTU(wire.MinMTU)
			s.run(ms)
			s.Card(lineA).SetCarrier(!c.cut)
			p := s.Card(lineA).Publish(spec(inspect.Datagram, c.to), 0)
			s.deliver(p, 2, c.size)
			m := head(s, "receiver", p.Report().Members)
			s.expect(p.Is(control.StateLossy) && m.LostFirst == 1 && m.LostLast == 2, "reported as %+v", m)
			equal(s, "messages written off", s.counter(lineA, "messages_lost"), 2)
		})
	}
}

func TestDatagramsThatNobodyListensToLeaveOneEvent(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p := s.Card(lineA).Publish(spec(inspect.Datagram, lineB), 0)
	s.deliver(p, 100, 100)
	s.run(ms)
	events := s.events(lineB, inspect.MessagesLost)
	s.expect(len(events) == 1 && strings.Contains(events[0].Reason, "no application"), "got the events %+v", events)
}
