package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

func TestStreamThatWaitsForTheNICIsNotKickedForEachMessage(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 2560}).boot(lineA, lineB)
	s.listen(lineB)
	var streams []*Publisher
	for range 8 {
		p := s.connect(lineA, lineB)
		s.deliver(p, 1, 8)
		streams = append(streams, p)
	}
	nic := s.Card(lineA).NICs[0]
	nic.SetHealth(memnet.Hung)
	for _, p := range streams[1:] {
		p.Send(100, full, 0)
	}
	s.run(time.Millisecond)
	p := streams[0]
	p.kicks = 0
	p.Send(1000, 8, 0)
	s.run(time.Millisecond)
	s.expect(p.kicks < 10, "%d kicks", p.kicks)

	nic.SetHealth(memnet.Sound)
	s.await(time.Second, p.Settled)
}

// manyGroups opens groups from one card to another, and takes a message through each.
func (s *scene) manyGroups(count int) (groups []*Publisher, apps []*app) {
	for i := range count {
		spec := groupSpec(lineB)
		spec.Name = fmt.Sprint("group ", i)
		apps = append(apps, s.app(lineB, spec.Name, true))
		groups = append(groups, s.Card(lineA).Publish(spec, 0))
		s.deliver(groups[i], 1, 8)
	}
	return groups, apps
}

func TestSlowApplicationsOfManyGroupsDrawNoStormOfPolls(t *testing.T) {
	s := newScene(t, lineA, lineB)
	groups, apps := s.manyGroups(100)
	before := s.counter(lineA, "polls_sent")
	for i, p := range groups {
		apps[i].Stall(60 * time.Millisecond)
		p.Send(1, 8, 0)
	}
	s.run(70 * time.Millisecond)
	for _, p := range groups {
		s.await(10*time.Millisecond, p.Settled)
	}
	equal(s, "polls", s.counter(lineA, "polls_sent")-before, 0)
}

func TestACKsOfManyGroupsShareFrames(t *testing.T) {
	s := newScene(t, lineA, lineB)
	groups, _ := s.manyGroups(100)
	s.run(10 * time.Millisecond)
	before := s.counter(lineB, "frames_sent")
	for _, p := range groups {
		p.Send(1, 8, 0)
		s.run(20 * time.Microsecond)
	}
	for _, p := range groups {
		s.await(time.Millisecond, p.Settled)
	}
	frames := s.counter(lineB, "frames_sent") - before
	s.expect(frames < 30, "%d frames for 100 ACKs", frames)
}

func TestStalledSubscriberGathersFewNoticesOfGaps(t *testing.T) {
	s := newScene(t, lineA, lineB)
	groups, apps := s.manyGroups(1)
	p, a := groups[0], apps[0]
	a.Stall(time.Minute)
	for range 100 {
		p.SetMember(lineB, false)
		s.run(5 * time.Millisecond)
		p.Send(1, 8, 0)
		s.run(5 * time.Millisecond)
		p.SetMember(lineB, true)
		s.run(5 * time.Millisecond)
	}
	s.run(time.Minute)
	s.expect(a.gaps() > 1 && a.gaps() < 20, "%d notices", a.gaps())
	s.deliver(p, 1, 8)
}

func TestStreamWithRareACKsDoesNotSlowTheRepairsOfAnother(t *testing.T) {
	for _, rare := range []wire.AckConditions{{Messages: 100}, {Micros: 500_000}} {
		s := newScene(t, lineA, lineB)
		p, _ := s.group(lineA, groupSpec(lineB))
		s.listen(lineB)
		lazy := spec(inspect.Connection, lineB)
		lazy.Ack = rare
		other := s.Card(lineA).Publish(lazy, 0)
		for range 60 {
			s.deliver(other, 1, 8)
		}
		s.loseData(1, lineB)
		p.Send(1, 8, 0)
		s.await(5*ms, p.Settled)
	}
}

func TestSwitchoverOfManyBusyServicesConsumesEachMessageOnce(t *testing.T) {
	const services, rounds, messages = 40, 4, 50
	s := stage(t, control.Settings{SharedFrames: 2560}).boot(rp1, rp2, lineA)
	var streams []*Publisher
	var mates [][2]*app
	for i := range services {
		service := spec(inspect.Connection, rp)
		service.Name = fmt.Sprint("service ", i)
		mates = append(mates, [2]*app{s.app(rp1, service.Name, false), s.app(rp2, service.Name, false)})
		streams = append(streams, s.Card(lineA).Publish(service, 0))
		s.deliver(streams[i], 1, 8)
	}
	for round := range rounds {
		for i, p := range streams {
			mates[i][round%2].Stall(time.Duration(1+i%7) * ms)
			p.Send(messages, 100, 0)
		}
		s.run(time.Duration(round) * ms)
		equal(s, "switchover", s.switchOver(rp1+wire.Addr(round%2)), nil)
		for _, p := range streams {
			s.await(50*ms, p.Settled)
		}
	}
	for _, pair := range mates {
		equal(s, "messages", len(pair[0].items)+len(pair[1].items), 1+rounds*messages)
		equal(s, "repeats", pair[0].repeats()+pair[1].repeats(), 0)
	}
}

// losePoll drops the next frame that has a poll.
func (s *scene) losePoll() {
	lost := false
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		first := !lost && carries[*wire.Poll](f)
		lost = lost || first
		return first
	}
}

func TestLostPollThatConfirmsAReplayIsSoonRepeated(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, _ := s.link(lineA)
	on1.Stall(time.Minute)
	p.Send(1, 8, 0)
	s.run(2 * ms)
	s.losePoll()
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.await(10*ms, p.Settled)
}

func TestLostPollThatGivesATurnIsSoonRepeated(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 2560, MessageMemory: 500 << 10}).boot(lineA, lineB)
	p, _ := s.group(lineA, groupSpec(lineB))
	s.losePoll()
	p.Send(1, 50<<10, 0)
	s.await(10*ms, p.Settled)
}
