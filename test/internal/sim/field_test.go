package sim

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// These are ways in which other systems have failed in the field.

// oneSlowMember returns how many messages the fastest of eight members takes in
// a second, when the last takes that long over each.
func oneSlowMember(t *testing.T, slowPace, maxLag time.Duration) (*scene, *Publisher, int) {
	s := newScene(t, append(lines(8), rp1)...)
	s.Watch = nil
	spec := groupSpec(lines(8)...)
	spec.MaxLag = maxLag
	p, apps := s.group(rp1, spec)
	for _, a := range apps {
		a.Pace = ms
	}
	apps[7].Pace = slowPace
	p.Send(2000, full, 0)
	s.run(time.Second)
	return s, p, len(apps[0].items)
}

func TestSlowMemberHoldsTheSenderBackAndIsNamed(t *testing.T) {
	s, p, taken := oneSlowMember(t, 100*ms, 0)
	s.expect(taken < 200 && !p.Is(control.StateLossy), "the others took %d messages", taken)
	s.expect(strings.HasPrefix(p.Report().Blocked, lines(8)[7].String()), "blocked by %q", p.Report().Blocked)
}

func TestLagPolicyFreesTheOtherMembers(t *testing.T) {
	_, _, unhindered := oneSlowMember(t, ms, 0)
	s, _, taken := oneSlowMember(t, 100*ms, 200*ms)
	s.expect(taken >= unhindered*9/10, "the others took %d messages, not %d", taken, unhindered)
	slow := lines(8)[7]
	for _, addr := range []wire.Addr{rp1, slow} {
		equal(s, "dropped", head(s, "event", s.events(addr, inspect.MemberDropped)).Addr, slow)
	}
}

func TestStalledClientSilencesNoNeighbour(t *testing.T) {
	s := newScene(t, lineA, lineB)
	spec := groupSpec(lineB)
	spec.Stall = time.Second
	neighbour, service := s.app(lineB, "group", true), s.listen(lineB)
	group, apps := s.group(lineA, spec)
	other := s.connect(lineA, lineB)
	apps[0].Stall(2 * time.Second)
	group.Send(300, full, 0)
	s.run(10 * ms)
	other.Send(300, full, 0)
	s.await(10*ms, other.Settled)
	s.await(1100*ms, group.Settled)
	s.expect(len(service.items) == 300 && len(neighbour.items) == 301, "%d and %d messages", len(service.items), len(neighbour.items))
	s.run(2 * time.Second)
	s.deliver(group, 1, 8)
	equal(s, "gaps", apps[0].gaps(), 1)
}

func TestLostFragmentAtEachBoundaryAltersNothing(t *testing.T) {
	for _, boundary := range []wire.Seq{math.MaxInt16, math.MaxUint16, math.MaxInt32, math.MaxUint32, math.MaxInt64, math.MaxUint64} {
		for nth := 1; nth <= 6; nth++ {
			s := newScene(t, lineA, lineB)
			s.Exact = true
			a := s.listen(lineB)
			s.loseData(nth, lineB)
			s.deliver(s.Card(lineA).Publish(spec(inspect.Connection, lineB), boundary-2), 3, 5000)
			s.expect(len(a.items) == 3 && s.counter(lineA, "repairs") == 1, "%d messages", len(a.items))
			s.Close()
		}
	}
}

func TestRestartedSenderIsJoinedAndItsOldFramesAreNot(t *testing.T) {
	s := newScene(t, lineA, lineB)
	a := s.listen(lineB)
	s.deliver(s.connect(lineA, lineB), 3, full)
	old := s.frames
	s.Card(lineA).Crash()
	s.boot(lineA)
	p, before := s.connect(lineA, lineB), s.counter(lineB, "dropped_untrusted")
	s.deliver(p, 1, 8)
	for _, f := range old {
		s.Inject(0, f.Bytes)
	}
	s.deliver(p, 1, 8)
	equal(s, "restarts", len(s.events(lineB, inspect.PeerRestarted)), 1)
	equal(s, "messages", len(a.items), 5)
	s.expect(s.counter(lineB, "dropped_untrusted") >= before+3, "the old frames were not counted")
}

func TestLossyMemberSlowsNoOtherStream(t *testing.T) {
	s := newScene(t, rp1, lineA, lineB, lineC)
	group, _ := s.group(rp1, groupSpec(lineA, lineB))
	a, other := s.listen(lineC), s.connect(rp1, lineC)
	s.deliver(other, 1, 8)
	s.Lose = func(_ *Frame, to wire.Addr) bool { return to == lineA && s.chance(0.3) }
	group.Send(500, full, 0)
	for i := range 20 {
		other.Send(1, 8, 0)
		s.run(2 * delay)
		equal(s, "messages", len(a.items), i+2)
		s.run(200 * time.Microsecond)
	}
	s.await(5*time.Second, group.Settled)
	members := group.Report().Members
	s.expect(members[0].Repairs > 100 && members[0].Repairs < 500 && members[1].Repairs == 0, "members: %+v", members)
}

func TestFrameThatNeverArrivesEndsInAReport(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	p.Send(3, full, 0)
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		return f.Kind == wire.KindData && f.Seq == s.sent(wire.KindData, lineA)[0].Seq
	}
	s.await(5*time.Second, p.Settled)
	naks := seen[*wire.Nak](s, lineB, lineA)
	s.expect(len(naks) < 100 && naks[10].At-naks[9].At > 4*(naks[1].At-naks[0].At), "%d NAKs, with no back-off", len(naks))
	equal(s, "first lost", p.Report().Members[0].LostFirst, 2)
	s.run(ms)
	equal(s, "gaps", apps[0].gaps(), 1)
}

func TestNarrowPathIsNamed(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineB)
	s.Lose = func(f *Frame, _ wire.Addr) bool { return len(f.Bytes) > 1400 }
	s.connect(lineA, lineB).Send(1, full, 0)
	s.run(2 * time.Second)
	reason := head(s, "event", s.events(lineA, inspect.MemberDropped)).Reason
	s.expect(strings.Contains(reason, "MTU"), "reason: %s", reason)
}

func TestFramesSuitTheSmallestMTU(t *testing.T) {
	s := stage(t, control.Settings{})
	s.Boot(lineC, wire.MinMTU)
	s.boot(lineA, lineB)
	s.Exact = true
	p, _ := s.group(lineA, groupSpec(lineB, lineC))
	s.deliver(p, 10, 5000)
	for _, f := range s.sent(wire.KindData, lineA) {
		s.expect(f.Length <= wire.MinMTU, "too long: %v", f)
	}
}

func TestShortPauseCausesNoTakeover(t *testing.T) {
	for _, pause := range []time.Duration{400 * ms, 990 * ms} {
		s := newScene(t, rp1, rp2, lineA)
		p, on1, _ := s.link(lineA)
		s.Exact = true
		s.ForbidTakeovers()
		s.Card(rp1).Pause(pause, true)
		s.deliver(p, 1, 8)
		equal(s, "messages", len(on1.items), 2)
	}
}

func TestActiveDoesNothingAsOneAfterALongPause(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	back, down := s.listen(lineA), s.connect(rp1, lineA)
	s.deliver(down, 1, 8)
	s.Card(rp1).Pause(3*time.Second, true)
	s.forget()
	p.Send(1, 8, 0)
	down.Send(1, 8, 0)
	s.run(4 * time.Second)
	s.expect(len(on1.items) == 1 && len(on2.items) == 1 && len(back.items)-back.gaps() == 1, "%d, %d and %d items", len(on1.items), len(on2.items), len(back.items))
	equal(s, "data frames", len(s.sent(wire.KindData, rp1)), 0)
	equal(s, "standby", s.Card(rp1).Is(rp.Standby()), true)
}

func TestPartialConnectivityMovesNoRole(t *testing.T) {
	all := []wire.Addr{rp1, rp2, lineA, lineB}
	s := newScene(t, all...)
	p, _, _ := s.link(lineA)
	s.Watch = nil
	s.ForbidTakeovers()
	for _, a := range all {
		for _, b := range all {
			if a == b {
				continue
			}
			s.After(2*time.Second, s.Block(a, b))
			s.run(3 * time.Second)
			s.deliver(p, 1, 8)
			if a < b {
				s.After(2*time.Second, s.Block(a, b))
				s.After(2*time.Second, s.Block(b, a))
				s.run(3 * time.Second)
				s.deliver(p, 1, 8)
			}
		}
	}
	equal(s, "role changes", len(s.events(rp1, inspect.RoleChanged))+len(s.events(rp2, inspect.RoleChanged)), 2)
}

// An engine is never shown a wall clock. Nor may its own clock's origin matter.
func TestClockOriginChangesNothing(t *testing.T) {
	var frames [2][]*Frame
	for i, origin := range []time.Duration{time.Second, 50 * 365 * 24 * time.Hour} {
		s := stage(t, control.Settings{})
		s.now = origin
		p, _, _ := s.boot(rp1, rp2, lineA).link(lineA)
		s.Card(rp1).Crash()
		s.deliver(p, 3, full)
		frames[i] = s.frames
	}
	if a, b := fmt.Sprint(frames[0]), fmt.Sprint(frames[1]); a != b {
		t.Errorf("the frames differ:\n%s\n%s", a, b)
	}
}

func TestDeafStandbyDoesNotPromoteItself(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.ForbidTakeovers()
	s.Card(rp2).SetCarrier(false)
	s.run(5 * time.Second)
	undo1, undo2 := s.Block(rp1, rp2), s.Block(lineA, rp2)
	s.Card(rp2).SetCarrier(true)
	s.run(5 * time.Second)
	undo1()
	undo2()
	s.run(2 * time.Second)
	equal(s, "carrier events", len(s.events(rp2, inspect.CarrierChanged)), 2)
	equal(s, "switchover", s.switchOver(rp2), nil)
}

func TestStandbyWhoseInterfaceIsRecreatedStaysStandbyAndComesBack(t *testing.T) {
	for _, others := range [][]wire.Addr{{rp1}, {rp1, lineA}} {
		s := newScene(t, append(others, rp2)...)
		s.ForbidTakeovers()
		card := s.Card(rp2)
		card.NICs[0].Delete()
		s.run(5 * time.Second)
		card.ChangeMACs()
		card.NICs[0].Recreate()
		s.run(2 * time.Second)
		equal(s, "carrier events", len(s.events(rp2, inspect.CarrierChanged)), 2)
		equal(s, "switchover", s.switchOver(rp2), nil)
		s.Close()
	}
}

func TestBriefLossOfCarrierResetsNoLink(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, _ := s.link(lineA)
	s.Exact = true
	p.Send(1000, full, 0)
	s.run(5 * delay)
	s.Card(lineA).SetCarrier(false)
	s.run(300 * ms)
	s.expect(len(on1.items) < 1000, "the load was over")
	s.Card(lineA).SetCarrier(true)
	s.await(time.Second, p.Settled)
	equal(s, "broken links", len(s.events(lineA, inspect.LinkDown))+len(s.events(rp1, inspect.LinkDown)), 0)
}

func TestFailingTransmitsGiveOneEventAndNoSpin(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineB)
	p := s.connect(lineA, lineB)
	s.deliver(p, 1, 8)
	s.Card(lineA).SetCarrier(false)
	p.Send(100, full, 0)
	s.run(10 * time.Second)
	equal(s, "events", len(s.events(lineA, inspect.CarrierChanged)), 1)
	s.expect(s.counter(lineA, "dropped_unsendable") < 500, "%d transmits", s.counter(lineA, "dropped_unsendable"))
	s.Card(lineA).SetCarrier(true)
	s.await(time.Second, p.Settled)
}

func TestSwitchoverWithAFullWindowConsumesEachOnce(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	s.Exact, on1.Pace = true, ms
	p.Send(1000, full, 0)
	s.run(20 * ms)
	s.expect(p.Written() < 1000, "no overload")
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.await(time.Second, p.Settled)
	equal(s, "messages", len(on1.items)+len(on2.items), 1001)
}

func TestDataMayOvertakeItsAnnouncement(t *testing.T) {
	s := newScene(t, lineA)
	a := s.listen(lineA)
	s.Boot(rp1, mtu)
	p := s.connect(rp1, lineA)
	s.deliver(p, 1, 8)
	s.Exact = true
	s.expect(!a.items[0].Authority.Active, "the stream began as active")
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		late := f.Source == rp1 && f.Kind != wire.KindData && s.Card(rp1).Is(rp)
		if late {
			s.After(50*ms, func() { s.Inject(0, f.Bytes) })
		}
		return late
	}
	for !s.Card(rp1).Is(rp) {
		s.run(ms)
	}
	s.deliver(p, 3, full)
	s.expect(len(a.items) == 4 && s.counter(lineA, "dropped_fenced") > 0, "%d messages", len(a.items))
}

func TestReceptionReturnsAfterTheFillRingEmpties(t *testing.T) {
	s := stage(t, control.Settings{})
	s.Fill = 8
	p, apps := s.boot(lineA, lineB).group(lineA, groupSpec(lineB))
	s.Exact = true
	s.Card(lineB).Pause(100*ms, true)
	s.deliver(p, 50, full)
	equal(s, "messages", len(apps[0].items), 51)
	s.expect(s.counter(lineA, "repairs") >= 42, "%d repairs", s.counter(lineA, "repairs"))
	dropped := s.Card(lineB).NICs[0].Dropped()
	s.expect(dropped >= 42, "%d drops were counted", dropped)
}

func TestGroupFramesPassOnlyTheMembersFilters(t *testing.T) {
	s := stage(t, control.Settings{})
	s.Quirks = memnet.Quirks{Queues: 4, Sprays: true}
	p, _ := s.boot(lineA, lineB, lineC).group(lineA, groupSpec(lineB))
	s.deliver(p, 50, full)
	equal(s, "repairs", s.counter(lineA, "repairs"), 0)
	equal(s, "filters of the member", s.Card(lineB).NICs[0].Groups(), 2)
	equal(s, "stray frames", s.counter(lineC, "dropped_unjoined"), 0)
}

func TestCardWithNoCarrierClaimsNoRole(t *testing.T) {
	s := newScene(t, rp2)
	s.ForbidTakeovers()
	card := s.Boot(rp1, mtu)
	card.SetCarrier(false)
	s.run(10 * time.Second)
	equal(s, "role", card.Status().Role, wire.Starting)
	card.SetCarrier(true)
	s.await(time.Second, s.RolesSettled)
}
