package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// The first flight of frames holds the whole of a medium message, and only a part of a large one.
const (
	medium = 60 << 10
	large  = 600 << 10
)

var stallTime = groupSpec().Stall

// crampedScene has cards with memory for that many bytes, and no medium message more.
func crampedScene(t *testing.T, bytes int, addrs ...wire.Addr) *scene {
	s := stage(t, control.Settings{MessageMemory: bytes + medium/2})
	s.Watch = nil
	return s.boot(addrs...)
}

func (s *scene) namedGroup(from wire.Addr, name string, members ...wire.Addr) (*Publisher, []*app) {
	s.t.Helper()
	spec := groupSpec(members...)
	spec.Name = name
	return s.group(from, spec)
}

func (s *scene) drops(sender wire.Addr) int { return len(s.events(sender, inspect.MemberDropped)) }

func TestWaitingForATurnAtMemoryIsNoStall(t *testing.T) {
	s := crampedScene(t, large+wire.MaxMessage, lines(5)...)
	s.listen(lineB).Stall(time.Hour) // which leaves the memory that is kept for turns
	s.connect(lineA, lineB).Send(1, large, 0)
	s.run(50 * ms)
	for i, from := range lines(5)[2:] {
		p, apps := s.namedGroup(from, fmt.Sprint("slow", i), lineB)
		apps[0].Pace = stallTime * 4 / 10
		p.Send(1, wire.MaxMessage, 0)
		s.run(50 * ms)
	}
	p, apps := s.group(lineA, groupSpec(lineB))
	p.Send(1, medium, 0)
	s.run(stallTime + time.Second)
	equal(s, "drops", s.drops(lineA), 0)
	equal(s, "blocker", p.Report().Blocked, "1.3.1: waiting for message memory")
	s.await(stallTime, p.Settled)
	s.expect(len(apps[0].items) == 2 && apps[0].gaps() == 0, "got %d items and %d gaps", len(apps[0].items), apps[0].gaps())
}

func TestStalledMemberIsDroppedThoughItAlsoWaitsForMemory(t *testing.T) {
	s := crampedScene(t, large, lineA, lineB, lineC)
	p, apps := s.group(lineA, groupSpec(lineB))
	busy, others := s.namedGroup(lineC, "busy", lineB)
	others[0].Pace = stallTime * 9 / 10
	busy.Send(2, large, 0)
	s.run(50 * ms)
	apps[0].Stall(time.Hour)
	p.Send(1, 8, 0)
	p.Send(1, large, 0)
	s.run(stallTime + time.Second)
	equal(s, "drops", s.drops(lineA), 1)
}

func TestGroupGoesOnWithoutACardWhoseMemoryAStalledApplicationHolds(t *testing.T) {
	for name, size := range map[string]int{"medium": medium, "large": large} {
		t.Run(name, func(t *testing.T) {
			s := crampedScene(t, large, rp1, lineA, lineB, lineC)
			p, apps := s.group(rp1, groupSpec(lineA, lineB, lineC))
			var hoarders []*app
			for _, addr := range []wire.Addr{lineA, lineB} {
				hoarder := s.listen(addr)
				hoarder.Stall(time.Hour)
				hoarders = append(hoarders, hoarder)
				s.connect(addr, addr).Send(1, large, 0)
			}
			s.run(50 * ms)
			p.Send(1, size, 0)
			s.run(stallTime - time.Second)
			equal(s, "early drops", s.drops(rp1), 0)
			s.await(2*time.Second, p.Settled)
			equal(s, "drops", s.drops(rp1), 2)
			s.expect(len(apps[2].items) == 2 && apps[2].gaps() == 0, "the healthy card got %d items", len(apps[2].items))

			for _, hoarder := range hoarders {
				hoarder.Stall(0)
			}
			s.run(time.Second)
			s.deliver(p, 1, size)
			s.expect(apps[0].gaps() == 1 && apps[0].items[len(apps[0].items)-1].ID == 3, "a card that was dropped got %d gaps", apps[0].gaps())
		})
	}
}

func TestNewSubscriberDoesNotWaitForTheMemoryOfOneThatWasDropped(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.Watch = nil
	p, apps := s.group(lineA, groupSpec(lineB))
	apps[0].Stall(time.Hour)
	p.Send(4, large, 0)
	s.await(stallTime+time.Second, p.Settled)
	fresh := s.app(lineB, "group", true)
	s.run(time.Second)
	s.deliver(p, 1, medium)
	equal(s, "messages", len(fresh.items)-fresh.gaps(), 1)
}

// hoard has a stalled service hold a large message.
func (s *scene) hoard(addr wire.Addr) {
	s.listen(addr).Stall(time.Hour)
	s.connect(addr, addr).Send(1, large, 0)
	s.run(50 * ms)
}

func TestCardWithoutMemoryHoldsItsGroupUpOnlyOnce(t *testing.T) {
	s := crampedScene(t, large, rp1, lineA, lineB)
	p, apps := s.group(rp1, groupSpec(lineA, lineB))
	s.hoard(lineA)
	p.Send(1, medium, 0)
	s.await(stallTime+time.Second, p.Settled)
	for range 3 {
		s.run(time.Second)
		p.Send(1, medium, 0)
		s.await(100*ms, p.Settled)
	}
	equal(s, "messages at the healthy card", len(apps[1].items), 5)
}

func TestSlowSubscriberWithManySendersIsNotTakenForStalled(t *testing.T) {
	const held = 6
	s := crampedScene(t, held*large, lines(2+2*held)...)
	p, apps := s.group(lineA, groupSpec(lineB))
	busy := groupSpec(lineB)
	busy.Name = "busy"
	s.app(lineB, busy.Name, true).Pace = stallTime * 4 / 10
	for _, from := range lines(2 + 2*held)[2:] {
		s.Card(from).Publish(busy, 0).Send(1, large, 0)
	}
	s.run(100 * ms)
	p.Send(1, medium, 0)
	s.await(3*stallTime, p.Settled)
	equal(s, "drops", s.drops(lineA), 0)
	equal(s, "messages", len(apps[0].items), 2)
}

func TestHalfAMessageForAStalledApplicationCountsAsHeldByIt(t *testing.T) {
	s := crampedScene(t, large, rp1, lineA, lineB, lineC)
	p, _ := s.group(rp1, groupSpec(lineA))
	s.listen(lineA).Stall(time.Hour)
	first, second := s.connect(lineB, lineA), s.connect(lineC, lineA)
	first.Send(100, full, 0)
	s.run(50 * ms)
	first.Send(1, large, 0)
	second.Send(100, full, 0) // which closes the window of the first
	s.run(50 * ms)
	s.expect(first.Report().Members[0].Received == 100, "the large message has arrived")
	p.Send(1, medium, 0)
	s.await(stallTime+time.Second, p.Settled)
	equal(s, "drops", s.drops(rp1), 1)
}

func TestMemberThatWaitsForMemoryAsTheSenderDiesDoesNotBlockTheNext(t *testing.T) {
	const huge = 6 << 20
	for name, c := range map[string]struct {
		memory, size int
		stall        time.Duration
	}{
		"another application stalls": {large, medium, 0},
		// The sender has the memory to overlap two messages, and the member has not.
		"its own subscriber stalls": {4 * huge, huge, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s := crampedScene(t, c.memory, rp1, rp2, lineA, lineB)
			p, apps := s.group(rp1, groupSpec(lineA, lineB))
			s.hoard(lineA)
			apps[0].Stall(c.stall)
			p.Send(2, c.size, 0)
			s.run(time.Second)
			s.Card(rp1).Crash()
			s.run(50 * ms)
			heir := s.Card(rp2).Publish(p.Spec, 0)
			heir.Send(1, 8, 0)
			s.await(2*stallTime+time.Second, heir.Settled)
			equal(s, "last sender at the healthy card", apps[1].items[len(apps[1].items)-1].From, rp2)
			apps[0].Stall(0)
			s.run(ms)
			equal(s, "gaps in the dead sender's stream", apps[0].count(func(i Item) bool { return i.Form == control.Gap && i.From == rp1 }), 1)
		})
	}
}

func TestStalledSubscriberCostsItsNeighbourNothingAsTheSenderDies(t *testing.T) {
	s := crampedScene(t, large, rp1, rp2, lineA)
	stalled := s.app(lineA, "group", true)
	p, apps := s.group(rp1, groupSpec(lineA))
	stalled.Stall(time.Hour)
	s.hoard(lineA)
	for range 2 { // each needs the stream's own memory, which the first keeps
		p.Send(1, medium/3, 0)
		s.run(ms)
	}
	equal(s, "messages before the crash", len(apps[0].items), 2)
	s.Card(rp1).Crash()
	s.run(stallTime + time.Second)
	s.expect(len(apps[0].items) == 3 && apps[0].gaps() == 0, "got %d items and %d gaps", len(apps[0].items), apps[0].gaps())
}

func TestGroupThatWaitsForMemoryDelaysNoOtherOfADeadSender(t *testing.T) {
	s := crampedScene(t, large, rp1, rp2, lineA)
	bulk, _ := s.namedGroup(rp1, "bulk", lineA)
	p, _ := s.group(rp1, groupSpec(lineA))
	s.hoard(lineA)
	bulk.Send(1, medium, 0)
	s.run(50 * ms)
	s.Card(rp1).Crash()
	s.run(50 * ms)
	heir := s.Card(rp2).Publish(p.Spec, 0)
	heir.Send(1, 8, 0)
	s.await(time.Second, heir.Settled)
}

func TestStalledServiceWithManySendersLeavesMemoryForOthers(t *testing.T) {
	s := newScene(t, lines(7)...)
	s.Watch = nil
	stalled, senders := s.listen(lineA), []*Publisher{}
	stalled.Stall(time.Hour)
	for _, from := range lines(7)[2:] {
		senders = append(senders, s.connect(from, lineA))
		senders[len(senders)-1].Send(1, wire.MaxMessage, 0)
	}
	s.run(time.Second)
	other := spec(inspect.Connection, lineA)
	other.Name = "other"
	s.app(lineA, other.Name, false)
	p := s.Card(lineB).Publish(other, 0)
	s.deliver(p, 1, medium)
	s.deliver(p, 1, wire.MaxMessage)
	stalled.Stall(0)
	for _, p := range senders {
		s.await(5*time.Second, p.Settled)
	}
	equal(s, "messages", len(stalled.items), len(senders))
}
