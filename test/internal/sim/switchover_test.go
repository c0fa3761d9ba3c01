package sim

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestPlannedSwitchoverTakesItsStepsInOrder(t *testing.T) {
	const task = 5 * ms
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	s.Exact = true
	var tasks [3]time.Duration
	for _, addr := range rp.Processors() {
		s.Card(addr).Hook = func(stage control.HookStage) (time.Duration, error) {
			tasks[stage] = s.now
			return task, nil
		}
	}
	s.After(task+ms, func() { p.Send(3, 8, 0) })
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.await(10*ms, p.Settled)

	ready := head(s, "ready", seen[*wire.Handover](s, rp1, rp2))
	steps := []time.Duration{
		head(s, "begin", s.signals(wire.SignalBegin, rp1, rp2)).At,
		tasks[control.Consenting], tasks[control.Consenting] + task,
		head(s, "answer", seen[*wire.Handover](s, rp2, rp1)).At,
		head(s, "switch", s.signals(wire.SignalSwitch, rp1, lineA)).At,
		tasks[control.Leaving], tasks[control.Leaving] + task, ready.At,
		head(s, "answer", s.signals(wire.SignalReadyAck, rp2, rp1)).At,
		tasks[control.Arriving], tasks[control.Arriving] + task,
		head(s, "restore", s.signals(wire.SignalRestore, rp2, lineA)).At,
		head(s, "data", s.sent(wire.KindData, lineA)).At,
	}
	s.expect(slices.IsSorted(steps), "steps at %v", steps)
	s.expect(ready.record.Status.Role == wire.Standby && head(s, "mark", ready.record.Marks).Consumed == 2, "ready: %v", ready.Frame)
	s.expect(len(on1.items) == 1 && len(on2.items) == 3, "%d and %d messages", len(on1.items), len(on2.items))
}

func TestFailedSwitchoverLeavesOneActive(t *testing.T) {
	hook := func(addr wire.Addr, stage control.HookStage, takes time.Duration, err error) func(*scene) {
		return func(s *scene) { s.Card(addr).Hook = task(stage, takes, err) }
	}
	lose := func(chosen func(*Frame) bool) func(*scene) {
		return func(s *scene) { s.Lose = func(f *Frame, _ wire.Addr) bool { return chosen(f) } }
	}
	for name, test := range map[string]struct {
		fault  func(*scene)
		reason string
		parks  bool
	}{
		"no answer to begin": {lose(func(f *Frame) bool { return signals(f, wire.SignalBegin) }), "no answer", false},
		"no ready":           {lose(func(f *Frame) bool { return f.Source == rp1 && carries[*wire.Handover](f) }), "not ready in time", true},
		"slow task":          {hook(rp1, control.Leaving, time.Minute, nil), "did not finish its task", true},
		"failed task":        {hook(rp2, control.Arriving, ms, errors.New("no disk")), "no disk", true},
		"no consent":         {hook(rp2, control.Consenting, ms, errors.New("no table")), "is not ready: no table", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, rp1, rp2, lineA)
			p, on1, _ := s.link(lineA)
			s.Exact = true
			test.fault(s)
			s.After(ms, func() { p.Send(1, 8, 0) })
			err := s.switchOver(rp1)
			s.expect(errors.Is(err, control.ErrSwitchover) && strings.Contains(err.Error(), test.reason), "got %v", err)
			s.await(10*ms, p.Settled)
			equal(s, "messages", len(on1.items), 2)
			equal(s, "restored", len(s.signals(wire.SignalRestore, rp1, lineA)) > 0, test.parks)
		})
	}
}

func TestStandbyTakesOverAndRestores(t *testing.T) {
	for name, test := range map[string]struct {
		arbiter bool
		fail    func(*Card)
	}{
		"power":   {false, (*Card).Crash},
		"cable":   {false, func(card *Card) { card.SetCarrier(false) }},
		"arbiter": {true, (*Card).Crash},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, control.Settings{ExternalArbiter: test.arbiter}).boot(rp1, rp2, lineA)
			p, on1, on2 := s.link(lineA)
			on1.Pace = time.Hour
			p.Send(1, 8, 0)
			s.run(ms)
			test.fail(s.Card(rp1))
			if test.arbiter {
				s.run(500 * ms)
				equal(s, "still standby", s.Card(rp2).Is(rp.Standby()), true)
				s.Card(rp2).SetRole(wire.Active)
			}
			s.deliver(p, 1, 8)
			equal(s, "term", head(s, "restore", s.signals(wire.SignalRestore, rp2, lineA)).record.Status.Term, wire.NewTerm(2, rp2))
			s.expect(len(on2.items) == 2 && on2.items[0].Repeat(), "got %+v", on2.items)
		})
	}
}

func TestDeposedActiveIsFenced(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	a, deposed := s.listen(lineA), s.connect(rp1, lineA)
	s.deliver(deposed, 1, 8)
	s.Lose = func(_ *Frame, to wire.Addr) bool { return to == rp1 }
	s.run(50 * ms)
	s.expect(s.Card(rp1).Is(rp) && s.Card(rp2).Is(rp), "the mates are not both active")
	deposed.Send(1, 8, 0)
	s.run(10 * ms)
	s.expect(len(a.items) == 1 && s.counter(lineA, "dropped_fenced") > 0, "got %+v", a.items)
	s.Lose = nil
	s.await(time.Second, s.RolesSettled)
	equal(s, "overlaps", len(s.events(rp1, inspect.RolesOverlapped)), 1)
	equal(s, "the sender's error", deposed.Err(), control.ErrNotActive)
}

func TestReturningMateLeavesTheRoleAlone(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.Card(rp1).Crash()
	s.await(time.Second, s.RolesSettled)
	s.ForbidTakeovers()
	s.boot(rp1).run(2 * time.Second)
	equal(s, "active", s.Card(rp).Addr, rp2)
}

// Each control frame in turn is dropped, repeated or delayed, while two nodes
// that send to each other switch over at once.
func TestSwitchoversOutlastAnyOneFramesFate(t *testing.T) {
	for name, fate := range map[string]struct{ lost, again bool }{"drop": {true, false}, "repeat": {false, true}, "reorder": {true, true}} {
		t.Run(name, func(t *testing.T) {
			for nth, struck := 1, true; struck; nth++ {
				s := newScene(t, rp1, rp2, lineA, lineA.Mate())
				up, on1, on2 := s.link(lineA)
				backs := []*app{s.listen(lineA), s.listen(lineA.Mate())}
				down := s.connect(rp1, lineA.Node())
				s.deliver(down, 1, 8)
				s.Exact, on1.Pace, backs[0].Pace = true, delay, delay
				s.ForbidTakeovers()
				up.Send(10, 500, 0)
				down.Send(10, 500, 0)
				s.run(0)
				count := 0
				s.Lose = func(f *Frame, _ wire.Addr) bool {
					if f.Kind != wire.KindControl {
						return false
					}
					if count++; count == nth && fate.again {
						s.After(3*delay, func() { s.Inject(0, f.Bytes) })
					}
					return count == nth && fate.lost
				}
				one, other := s.Card(rp1).Switchover(), s.Card(lineA).Switchover()
				equal(s, "switchovers", errors.Join(s.ended(one), s.ended(other)), nil)
				s.await(time.Second, func() error { return errors.Join(up.Settled(), down.Settled()) })
				equal(s, "messages", len(on1.items)+len(on2.items)+len(backs[0].items)+len(backs[1].items), 22)
				struck = count >= nth
				s.Close()
			}
		})
	}
}

func TestPeersEndUpRightWithoutSwitchOrRestore(t *testing.T) {
	for _, lost := range [][]wire.SignalKind{{wire.SignalSwitch}, {wire.SignalRestore}, {wire.SignalSwitch, wire.SignalRestore}} {
		s := newScene(t, rp1, rp2, lineA)
		p, _, on2 := s.link(lineA)
		s.Exact = true
		s.Lose = func(f *Frame, to wire.Addr) bool {
			return to == lineA && (signals(f, lost...) || f.Kind == wire.KindHello)
		}
		equal(s, "switchover", s.switchOver(rp2), nil)
		s.deliver(p, 1, 8)
		equal(s, "messages", len(on2.items), 1)
	}
}

func TestOldActivesMessagesComeFirst(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.Exact = true
	a, old := s.listen(lineA), s.connect(rp1, lineA)
	s.deliver(old, 1, 8)
	s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Kind == wire.KindData && f.Source == rp1 }
	old.Send(1, 8, 0)
	s.run(0)
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.After(5*ms, func() { s.Lose = nil })
	s.deliver(s.connect(rp2, lineA), 1, 8)
	s.expect(len(a.items) == 3 && a.items[1].From == rp1 && a.items[2].From == rp2, "got %+v", a.items)
}

func TestFailedSwitchoverSparesTheStandbysTails(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.Exact = true
	a, tail := s.listen(lineA), s.connect(rp1, lineA)
	s.deliver(tail, 1, 8)
	a.Stall(100 * ms)
	tail.Send(150, full, 0)
	s.run(0)
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.Card(rp1).Hook = func(control.HookStage) (time.Duration, error) { return 0, errors.New("no disk") }
	s.expect(s.switchOver(rp1) != nil, "the switchover back did not fail")
	s.await(time.Second, tail.Settled)
	equal(s, "messages", len(a.items), 151)
}

func TestLostRefusalFlagsNoRepeat(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	s.Exact = true
	on1.Stall(time.Hour)
	p.Send(1, 8, 0)
	s.Card(rp1).Hook = func(control.HookStage) (time.Duration, error) { return 10 * ms, nil }
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		return f.Source == rp1 && f.To == lineA && (signals(f, wire.SignalSwitch) || len(seen[*wire.Join](s, lineA, rp1)) > 0)
	}
	equal(s, "switchover", s.switchOver(rp1), nil)
	s.await(time.Second, p.Settled)
	head(s, "refused offer", seen[*wire.Join](s, lineA, rp1))
	s.expect(len(on2.items) == 1 && on2.repeats() == 0, "got %+v", on2.items)
}

func TestRefusedStreamDoesNotBounceBetweenMates(t *testing.T) {
	s := stage(t, control.Settings{ExternalArbiter: true}).boot(rp1, rp2, lineA)
	p, _, _ := s.link(lineA)
	s.Card(rp1).SetRole(wire.Standby)
	p.Send(1, 8, 0)
	s.run(100 * ms)
	joins := len(seen[*wire.Join](s, lineA, rp1)) + len(seen[*wire.Join](s, lineA, rp2))
	s.expect(joins > 1 && joins < 100, "%d offers", joins)
	equal(s, "messages lost", len(s.events(lineA, inspect.MessagesLost)), 0)
}
