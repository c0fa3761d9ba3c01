package sim

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

func TestGroupWhoseMembersCanCatchUpBeginsWithoutTheAbsent(t *testing.T) {
	for name, change := range map[string]func(*control.SenderSpec){
		"resumes":   func(spec *control.SenderSpec) { spec.Resume = true },
		"snapshots": func(spec *control.SenderSpec) { spec.Snapshots = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, rp1, rp2, lineA, lineB)
			sender := groupSpec(lineA, lineB)
			change(&sender)
			_, apps := s.group(rp1, sender)
			s.Card(lineB).Crash()
			s.Card(rp1).Crash()
			s.await(time.Second, s.RolesSettled)
			heir := s.Card(rp2).Publish(sender, 0)
			heir.Send(1, 8, 0)
			s.run(600 * ms)
			equal(s, "blocker", heir.Report().Blocked, "1.3.1: no answer yet")
			s.await(400*ms, heir.Settled)
			s.expect(len(apps[0].items) == 2 && apps[0].gaps() == 0, "the healthy card got %+v", apps[0].items)
			equal(s, "first message lost to the dead card", heir.Report().Members[1].LostFirst, heir.Written())

			back := s.boot(lineB).app(lineB, sender.Name, true)
			s.run(10 * ms)
			s.deliver(heir, 1, 8)
			s.expect(len(back.items) == 2 && back.gaps() == 1, "the card that came back got %+v", back.items)
		})
	}
}

func TestPlainGroupWaitsForTheAbsentAndNamesOnlyThem(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.app(lineB, "group", true)
	p := s.Card(lineA).Publish(groupSpec(lineB, lineC), 0)
	p.Send(1, 8, 0)
	s.run(5 * time.Second)
	report := p.Report()
	s.expect(p.Written() == 0 && !report.Members[0].Awaited && report.Members[1].Awaited, "reported as %+v", report)
}

func TestHoldTimeDoesNotGrowWithTheMessage(t *testing.T) {
	s := newScene(t, lineA, lineB)
	sender := spec(inspect.Connection, lineB)
	sender.Hold = time.Second
	p := s.Card(lineA).Publish(sender, 0)
	p.Send(1, 4_000_000, 0)
	s.await(sender.Hold+200*ms, p.Settled)
	equal(s, "last message lost", p.Report().Members[0].LostLast, 1)

	a := s.listen(lineB)
	s.deliver(p, 1, large)
	s.expect(len(a.items) == 2 && a.missed() == wire.Span{First: 1, End: 2}, "the listener got %d items", len(a.items))
}

func TestClosingWaitsForAListenerThatIsSlowButNotStalled(t *testing.T) {
	s := newScene(t, lineA, lineB)
	a, p := s.listen(lineB), s.connect(lineA, lineB)
	a.Pace = 1500 * ms
	p.Send(3, 8, 0)
	s.After(ms, p.Close)
	s.await(5*time.Second, func() error {
		s.expect(!p.Is(control.StateOverdue), "it is overdue")
		return p.Settled()
	})
	equal(s, "lossy", p.Is(control.StateLossy), false)

	a.Stall(time.Hour)
	p = s.connect(lineA, lineB)
	p.Send(1, 8, 0)
	s.After(ms, p.Close)
	s.run(stallTime + 2*time.Second)
	s.expect(p.Is(control.StateOverdue) && !p.Is(control.StateEnded), "with a stalled listener it is %+v", p.Report())
}

func TestClosedConnectionsToTheAbsentUseUpNobodyElsesStreams(t *testing.T) {
	s := newScene(t, lineA)
	card := s.Card(lineA)
	abandon := func(to wire.Addr) (err error) {
		card.Do(func() {
			queue := ring.Writer{Outbox: ring.NewOutbox(64)}
			queue.Write([]byte{0, 0})
			queue.Publish()
			sender, refusal := card.Fast.OpenSender(spec(inspect.Connection, to), ring.Reader{Outbox: queue.Outbox}, func() {})
			if err = refusal; err == nil {
				sender.Release()
			}
		})
		return err
	}
	for absent := range 5 {
		var err error
		for opened := 0; err == nil; opened++ {
			s.expect(opened <= control.MaxStreams/4, "one destination has %d streams", opened)
			err = abandon(nowhere(absent))
		}
		s.expect(errors.Is(err, control.ErrLimit), "got %v", err)
		s.run(2 * time.Second)
	}
	equal(s, "a stream to another destination", abandon(lineB), nil)
	equal(s, "messages written off to make room", s.counter(lineA, "messages_lost"), control.MaxStreams/4+1)
}

func TestReorderingIsToldFromLoss(t *testing.T) {
	for _, planes := range []int{1, 2} {
		transfer := func(faults memnet.Faults) (took time.Duration, repairs uint64) {
			s := &scene{t: t, Chassis: New(Config{Seed: 1, Settings: control.Settings{Keys: []wire.Key{{1}}}, Planes: planes, Streams: 16, Fill: 2048})}
			defer s.Close()
			p, _ := s.boot(lineA, lineB, lineC).group(lineA, groupSpec(lineB, lineC))
			s.SetFaults(faults)
			start := s.now
			s.deliver(p, 20_000, full)
			equal(s, "control frames refused", s.counter(lineA, "dropped_replayed") > 20, false)
			return s.now - start, s.counter(lineA, "repairs")
		}
		ordered, _ := transfer(memnet.Faults{Delay: 100 * time.Microsecond})
		for _, share := range []float64{0.05, 1} {
			took, repairs := transfer(memnet.Faults{Delay: 100 * time.Microsecond, Reordering: share, Jitter: 100 * time.Microsecond})
			report := fmt.Sprintf("%d planes, %v of the frames late: %v against %v in order, with %d repairs", planes, share, took, ordered, repairs)
			if t.Log(report); took > 2*ordered || repairs > 400 {
				t.Error(report)
			}
		}
	}
}

func TestStalledSubscriberIsWaitedForOnceHoweverManyStreamsFollow(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	first, apps := s.group(lineA, groupSpec(lineB, lineC))
	apps[1].Stall(time.Hour)
	first.Send(1, 8, 0)
	s.run(stallTime / 2)
	for _, within := range []time.Duration{stallTime * 3 / 4, 200 * ms} {
		next := s.Card(lineA).Publish(groupSpec(lineB, lineC), 0)
		next.Send(1, 8, 0)
		s.await(within, next.Settled)
		equal(s, "why the stalled card has lost it", next.Report().Members[1].LostReason, wire.ReasonStalled.String())
	}
}

func TestMirrorThatStallsInAnIdleGroupIsDroppedOnce(t *testing.T) {
	s := newScene(t, lineA, lineB)
	sender := groupSpec(lineB)
	sender.Snapshots = 1
	s.Card(lineB).Receive(control.ReceiverSpec{Name: sender.Name, Group: true, Eager: true}).Stall(time.Hour)
	p := s.Card(lineA).Publish(sender, 0)
	p.Send(0, 8, 0)
	s.run(stallTime)
	s.expect(p.Is(control.StateUnread), "the mirror is not waited for")
	s.run(stallTime)
	s.expect(!p.Is(control.StateUnread), "the mirror is still waited for")
	equal(s, "drops", s.drops(lineA), 1)
}
