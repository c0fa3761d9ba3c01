package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const briskTolerance = 100 * ms

func briskScene(t *testing.T, addrs ...wire.Addr) *scene {
	return stage(t, control.Settings{LinkTolerance: briskTolerance}).boot(addrs...)
}

// nowhere returns an address that no card of a scene has.
func nowhere(n int) wire.Addr { return 2<<24 | wire.Addr(n+1)<<8 | 1 }

// returnsToBaseline checks that a second spell of churn leaves no more behind
// on those cards than the first did.
func (s *scene) returnsToBaseline(rounds int, churn func(round int), cards ...*Card) {
	s.t.Helper()
	baseline := map[*Card]weight{}
	for spell := range 2 {
		for round := range rounds {
			churn(spell*rounds + round)
		}
		s.run(20 * briskTolerance)
		for _, card := range cards {
			if spell == 0 {
				baseline[card] = weigh(card)
				continue
			}
			// A few things, such as timers, come and go at rest.
			for field, count := range weigh(card).entries {
				if before := baseline[card].entries[field]; count > before+rounds/4 {
					s.t.Errorf("%v: %s has grown from %d entries to %d", card.Addr, field, before, count)
				}
			}
		}
	}
}

func TestStreamsToEverNewAddressesLeaveNothingBehind(t *testing.T) {
	s := briskScene(t, lineA, lineB)
	card := s.Card(lineA)
	s.returnsToBaseline(20, func(round int) {
		for i, kind := range []inspect.StreamKind{inspect.Connection, inspect.Datagram} {
			sender := spec(kind, nowhere(3*round+i).Node())
			sender.Hold = 5 * briskTolerance
			p := card.Publish(sender, 0)
			p.Send(1, 8, 0)
			s.After(ms, p.Close)
		}
		p := card.Publish(groupSpec(nowhere(3*round+2)), 0)
		p.Send(1, 8, 0)
		s.After(ms, p.Close)
	}, card)
}

func TestCardsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	s := stage(t, control.Settings{LinkTolerance: briskTolerance, SharedFrames: 16})
	s.Watch, s.Streams, s.Fill = nil, 4, 32
	card := s.boot(lineA).Card(lineA)
	card.Subscribe("group", true)
	const together = 8
	visit := func(round int) {
		var visitors []*Card
		for i := range together {
			visitors = append(visitors, s.Boot(nowhere(round*together+i), wire.MinMTU))
		}
		s.await(5*time.Second, s.RolesSettled)
		for i, visitor := range visitors {
			visitor.Subscribe("service", false)
			for _, p := range []*Publisher{
				visitor.Publish(groupSpec(lineA), 0),
				card.Publish(spec(inspect.Connection, visitor.Addr.Node()), 0),
				card.Publish(spec(inspect.Datagram, visitor.Addr.Node()), 0),
			} {
				s.deliver(p, 1, 8+(round*together+i)%400) // the checkers know datagrams by their content
				p.Close()
			}
		}
		s.run(ms)
		for _, visitor := range visitors {
			visitor.Do(visitor.SayGoodbye)
			s.After(ms, visitor.Crash)
		}
		s.run(2 * ms)
	}
	if *fullScale { // the first spell fills the directory, which keeps those that are down
		s.returnsToBaseline(control.MaxPeers/together+1, visit, card)
	} else {
		visit(0)
	}
	s.await(time.Second, card.Empty)
	equal(s, "counts of datagrams", weigh(card).entries["send.Side.datagramFrames"], 0)
}

func TestMarksOfStreamsThatEndInASwitchoverAreDropped(t *testing.T) {
	s := briskScene(t, rp1, rp2, lineA)
	s.listen(rp1)
	s.listen(rp2)
	s.returnsToBaseline(4, func(int) {
		p, active := s.connect(lineA, rp), s.Card(rp)
		s.deliver(p, 1, 8)
		// The standby hears of the end first, and the active only after it has passed the mark on.
		s.Lose = func(f *Frame, to wire.Addr) bool { return to == active.Addr && carries[*wire.End](f) }
		p.Close()
		s.run(ms)
		equal(s, "switchover", s.switchOver(active.Addr), nil)
		s.Lose = nil
	}, s.Card(rp1), s.Card(rp2))
}

func TestRemovedMemberIsForgottenAtBothEnds(t *testing.T) {
	s := briskScene(t, rp1, lineA, lineB)
	p, _ := s.group(rp1, groupSpec(lineA, lineB))
	p.SetMember(lineB, false)
	s.await(20*briskTolerance, s.Card(lineB).Empty)
	equal(s, "members", weigh(s.Card(rp1)).entries["send.Sender.members"], 1)
}

func TestFramesKeptForEndedGroupsExpireWhileMoreGroupsEnd(t *testing.T) {
	const rounds = 60
	s := briskScene(t, rp1, lineA, lineB)
	for round := range rounds {
		spec := groupSpec(lineA, lineB)
		spec.Name = fmt.Sprint("group", round)
		p, _ := s.group(rp1, spec)
		s.Lose = func(f *Frame, to wire.Addr) bool { return f.Kind == wire.KindData && to == lineB }
		p.Send(1, 8, 0)
		s.run(ms)
		p.Close()
		s.run(2 * briskTolerance)
		s.Lose = nil
	}
	frames, _ := s.Card(lineA).Fast.Held()
	s.expect(frames > 0 && frames < rounds/4, "%d frames are kept", frames)
}

const churned = 300

// churnPastAStalledApplication opens and closes streams of one message each, and
// checks that their receiver holds the frames of few.
func (s *scene) churnPastAStalledApplication(sender control.SenderSpec) {
	s.t.Helper()
	const together = 10
	for range churned / together {
		for range together {
			p := s.Card(lineA).Publish(sender, 0)
			p.Send(1, 8, 0)
			s.After(ms, p.Close)
		}
		s.run(2 * briskTolerance)
	}
	frames, _ := s.Card(lineB).Fast.Held()
	s.expect(frames < churned/2, "%d frames are held", frames)
}

func TestStalledApplicationIsNotLeftTheRemainsOfEveryStream(t *testing.T) {
	for name, sender := range map[string]control.SenderSpec{"service": spec(inspect.Connection, lineB), "group": groupSpec(lineB)} {
		t.Run(name, func(t *testing.T) {
			s := briskScene(t, lineA, lineB)
			sender.QueueBytes = control.MinQueue
			stalled := s.app(lineB, name, name == "group")
			stalled.Stall(time.Hour)
			s.churnPastAStalledApplication(sender)
			stalled.Stall(0)
			s.deliver(s.Card(lineA).Publish(sender, 0), 1, 8)
		})
	}
}

func TestSubscribersGoOnBesideOneThatIsLeftTheRemainsOfStreams(t *testing.T) {
	s := briskScene(t, lineA, lineB)
	sender := groupSpec(lineB)
	sender.QueueBytes = control.MinQueue
	s.app(lineB, "group", true).Stall(time.Hour)
	healthy := s.app(lineB, "group", true)
	s.churnPastAStalledApplication(sender)
	equal(s, "messages", len(healthy.items)-healthy.gaps(), churned)
}

func TestRecordedHellosOfCardsLongGoneLeaveNothingBehind(t *testing.T) {
	const rounds = 8
	s := briskScene(t, lineA)
	for i := range 2 * rounds {
		s.Boot(nowhere(i), mtu)
	}
	s.run(200 * ms)
	recording := slices.Clone(s.frames)
	for _, card := range slices.Clone(s.cards) {
		card.Crash()
	}
	card := s.boot(lineA).Card(lineA)
	s.returnsToBaseline(rounds, func(round int) {
		for _, f := range recording {
			if f.Kind == wire.KindHello && f.Source == nowhere(round) {
				s.Inject(0, f.Bytes)
			}
		}
		s.run(ms)
	}, card)
}

func TestKeptFramesAreRelayedAfterTheirKeyIsWithdrawn(t *testing.T) {
	for name, restart := range map[string]bool{"crash": false, "restart": true} {
		t.Run(name, func(t *testing.T) {
			s, p := newTable(newScene(t, rp1, rp2, lineA, lineB), lineA, lineB)
			s.scatter(p, map[wire.Addr]wire.Seq{lineB: 0})
			s.Card(rp1).Crash()
			s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Kind == wire.KindData }
			if restart {
				s.Boot(rp1, mtu)
			}
			s.run(100 * ms)
			s.SetKeys(wire.Key{2})
			s.Lose = nil
			s.awaitLast(time.Second, 5, lineA, lineB)
		})
	}
}

func TestStreamThatEndsInABurstIsForgotten(t *testing.T) {
	s := briskScene(t, rp1, rp2, lineA)
	p, _ := s.group(rp1, groupSpec(lineA))
	held := func() int { return weigh(s.Card(rp1)).entries["send.Side.collecting"] }
	p.Bursts = true
	p.Send(1, 8, 0)
	s.run(10 * time.Microsecond)
	equal(s, "streams that hold back a frame", held(), 1)
	s.Card(rp1).SetRole(wire.Standby)
	s.run(briskTolerance)
	equal(s, "streams that hold back a frame", held(), 0)
}
