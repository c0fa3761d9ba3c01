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
	s := crampedScene(t, large, lines(5)...)
	p, apps := s.group(lineA, groupSpec(lineB))
	apps[0].Pace = stallTime * 4 / 10
	for _, from := range lines(5)[2:] {
		s.Card(from).Publish(p.Spec, 0).Send(1, large, 0)
		s.run(50 * ms)
	}
	p.Send(1, medium, 0)
	s.run(stallTime + time.Second)
	equal(s, "drops", s.drops(lineA), 0)
	equal(s, "blocker", p.Report().Blocked, "1.3.1: waiting for message memory")
	s.await(stallTime, p.Settled)
	s.expect(len(apps[0].items) == 5 && apps[0].gaps() == 0, "got %d items and %d gaps", len(apps[0].items), apps[0].gaps())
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

// hoard has that many stalled services each take all the memory that they can.
func (s *scene) hoard(from, at wire.Addr, services, size int) {
	for i := range services {
		stuck := spec(inspect.Connection, at)
		stuck.Name = fmt.Sprint("stuck", i)
		s.app(at, stuck.Name, false).Stall(time.Hour)
		s.Card(from).Publish(stuck, 0).Send(3, size, 0)
	}
	s.run(time.Duration(services) * 2 * time.Second)
}

func TestMemoryThatStalledApplicationsHoldDelaysNobodyElse(t *testing.T) {
	for name, size := range map[string]int{"small": 3 * full, "medium": medium, "large": large} {
		t.Run(name, func(t *testing.T) {
			s := crampedScene(t, large, rp1, lineA, lineB)
			p, apps := s.group(rp1, groupSpec(lineA, lineB))
			s.hoard(rp1, lineA, 3, large)
			s.listen(lineA)
			for _, healthy := range []*Publisher{p, s.connect(rp1, lineA)} {
				healthy.Send(3, size, 0)
				s.await(100*ms, healthy.Settled)
			}
			equal(s, "drops", s.drops(rp1), 0)
			equal(s, "messages", len(apps[0].items), 4)
		})
	}
}

func TestConnectionsToOneStuckListenerLeaveMemoryAndFramesForOthers(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 2560})
	s.Watch, s.Streams = nil, 64
	s.boot(lineA, lineB, lineC).listen(lineB).Stall(time.Hour)
	for range 5 {
		s.connect(lineA, lineB).Send(1, wire.MaxMessage, 0)
	}
	for range 20 {
		s.connect(lineA, lineB).Send(1000, full, 0)
	}
	s.run(time.Second)
	for _, addr := range []wire.Addr{lineA, lineB} {
		frames, bytes := s.Card(addr).Fast.Held()
		s.expect(frames < 2560*3/4 && bytes < 3*wire.MaxMessage, "%v holds %d frames and %d bytes for one listener", addr, frames, bytes)
	}
	s.listen(lineC)
	healthy := s.connect(lineA, lineC)
	healthy.Send(1, 100<<10, 0)
	s.await(20*ms, healthy.Settled)
}

func TestMemoryForManyHealthyDestinationsStaysWithinTheLimit(t *testing.T) {
	const services = 12
	s := crampedScene(t, 2*large, lineA, lineB)
	var senders []*Publisher
	for i := range services {
		service := spec(inspect.Connection, lineB)
		service.Name = fmt.Sprint("service", i)
		s.app(lineB, service.Name, false).Pace = 50 * ms
		senders = append(senders, s.Card(lineA).Publish(service, 0))
		senders[i].Send(2, large, 0)
	}
	for _, p := range senders {
		s.await(5*time.Second, func() error {
			for _, card := range s.cards {
				_, bytes := card.Fast.Held()
				s.expect(bytes <= s.Settings.MessageMemory, "%v holds %d bytes", card.Addr, bytes)
			}
			return p.Settled()
		})
	}
}

func TestGroupGoesOnWithoutACardWhoseOwnSubscriberHoldsItsMemory(t *testing.T) {
	s := crampedScene(t, large, rp1, lineA, lineB, lineC)
	p, apps := s.group(rp1, groupSpec(lineA, lineB))
	apps[0].Stall(time.Hour)
	s.Card(lineC).Publish(groupSpec(lineA), 0).Send(1, large, 0)
	s.run(50 * ms)
	p.Send(1, medium, 0)
	s.run(stallTime - time.Second)
	equal(s, "early drops", s.drops(rp1), 0)
	s.await(2*time.Second, p.Settled)
	for range 3 { // it holds the group up only once
		s.run(time.Second)
		p.Send(1, medium, 0)
		s.await(100*ms, p.Settled)
	}
	equal(s, "messages at the healthy card", len(apps[1].items), 5)

	fresh := s.app(lineA, "group", true)
	s.run(time.Second)
	p.Send(1, large, 0)
	s.await(100*ms, p.Settled)
	equal(s, "messages of a new subscriber", len(fresh.items)-fresh.gaps(), 1)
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

// clog has the subscribers on a card hold all the memory that their name can have.
func (s *scene) clog(addr wire.Addr, name string) {
	hog := groupSpec(addr)
	hog.Name, hog.Stall = name, control.Never
	s.Card(addr).Publish(hog, 0).Send(1, large, 0)
	s.run(50 * ms)
}

func TestMemberThatWaitsForMemoryAsTheSenderDiesDoesNotBlockTheNext(t *testing.T) {
	s := crampedScene(t, large, rp1, rp2, lineA, lineB)
	p, apps := s.group(rp1, groupSpec(lineA, lineB))
	apps[0].Stall(time.Hour)
	s.clog(lineA, p.Spec.Name)
	p.Send(1, medium, 0)
	s.run(time.Second)
	s.Card(rp1).Crash()
	s.run(50 * ms)
	heir := s.Card(rp2).Publish(p.Spec, 0)
	heir.Send(1, 8, 0)
	s.await(2*stallTime+time.Second, heir.Settled)
	equal(s, "last sender at the healthy card", apps[1].items[len(apps[1].items)-1].From, rp2)
	apps[0].Stall(0)
	s.run(ms)
	equal(s, "gaps in the dead sender's stream", apps[0].count(func(i Item) bool { return i.Form == control.Gap && i.From == rp1 && i.End > i.First }), 1)
}

func TestStalledSubscriberCostsItsNeighbourNothingAsTheSenderDies(t *testing.T) {
	s := crampedScene(t, large, rp1, rp2, lineA)
	stalled := s.app(lineA, "group", true)
	p, apps := s.group(rp1, groupSpec(lineA))
	stalled.Stall(time.Hour)
	s.clog(lineA, p.Spec.Name)
	p.Send(1, medium, 0)
	s.run(50 * ms)
	equal(s, "messages before the crash", len(apps[0].items), 2)
	s.Card(rp1).Crash()
	s.run(stallTime + time.Second)
	s.expect(len(apps[0].items) == 3 && apps[0].gaps() == 0, "got %d items and %d gaps", len(apps[0].items), apps[0].gaps())
}

func TestGroupThatWaitsForMemoryDelaysNoOtherOfADeadSender(t *testing.T) {
	s := crampedScene(t, large, rp1, rp2, lineA)
	bulk, apps := s.namedGroup(rp1, "bulk", lineA)
	p, _ := s.group(rp1, groupSpec(lineA))
	apps[0].Stall(time.Hour)
	s.clog(lineA, "bulk")
	bulk.Send(1, medium, 0)
	s.run(50 * ms)
	equal(s, "blocker", bulk.Report().Blocked, "1.2.1: waiting for message memory")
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

func TestSenderThatStopsInMidMessageDelaysNoOtherToItsService(t *testing.T) {
	for name, from := range map[string]wire.Addr{"on its card": lineA, "on another": lineC} {
		t.Run(name, func(t *testing.T) {
			s := crampedScene(t, large, lineA, lineB, lineC)
			s.listen(lineB)
			stopped, healthy := s.connect(lineA, lineB), s.connect(from, lineB)
			s.deliver(stopped, 1, 8)
			if from == lineA {
				_, _, _ = stopped.producer.PutChunks(stopped.content(2, large), control.Marking{}, 0)
				stopped.kick(false)
			} else {
				s.Lose = func(f *Frame, _ wire.Addr) bool {
					return f.Kind == wire.KindData && f.Source == lineA && f.Data.Lead > 0
				}
				stopped.Send(1, large, 0)
			}
			s.run(10 * ms)
			healthy.Send(1, large, 0)
			s.await(600*ms, healthy.Settled)
		})
	}
}
