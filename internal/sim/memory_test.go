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
