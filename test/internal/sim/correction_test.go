package sim

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// alone runs a script twice: with one correction on, when it must get a message
// to the right processor, and with none, when it must not. The script returns
// the listener there.
func alone(t *testing.T, correction control.Correction, script func(*scene) *app, evidence func(*scene)) {
	t.Helper()
	for _, on := range []control.Correction{correction, 0} {
		s := stage(t, control.Settings{Without: control.AllCorrections &^ on}).boot(rp1, rp2, lineA)
		right := script(s)
		equal(s, "corrected", len(right.items) > 0, on != 0)
		if on != 0 {
			evidence(s)
		}
	}
}

// sendAfterUnheardSwitchover has the sender miss all of a switchover.
func sendAfterUnheardSwitchover(wait time.Duration) func(*scene) *app {
	return func(s *scene) *app {
		p, on1, on2 := s.link(lineA)
		s.Lose = func(_ *Frame, to wire.Addr) bool { return to == lineA }
		equal(s, "switchover", s.switchOver(rp1), nil)
		s.Lose = func(f *Frame, _ wire.Addr) bool { return signals(f, wire.SignalRestore) }
		s.forget()
		p.Send(1, 8, 0)
		s.run(wait)
		equal(s, "messages at the old active", len(on1.items), 1)
		return on2
	}
}

func TestHandshakeAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByHandshake, func(s *scene) *app {
		equal(s, "switchover", s.switchOver(rp1), nil)
		a := s.listen(rp2)
		s.connect(lineA, rp).Send(1, 8, 0)
		s.run(10 * ms)
		return a
	}, func(s *scene) {
		equal(s, "role", head(s, "accept", s.signals(wire.SignalAccept, rp2, lineA)).record.Status.Role, wire.Active)
	})
}

func TestKeepaliveAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByKeepalive, sendAfterUnheardSwitchover(250*ms), func(s *scene) {
		equal(s, "role", head(s, "keepalive", s.signals(wire.SignalKeepalive, rp2, lineA)).record.Status.Role, wire.Active)
	})
}

func TestRoleUpdateAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByRoleUpdate, sendAfterUnheardSwitchover(10*ms), func(s *scene) {
		equal(s, "stale destination", head(s, "data", s.sent(wire.KindData, lineA)).To, rp1)
		equal(s, "role", head(s, "update", s.signals(wire.SignalRoleUpdate, rp1, lineA)).record.Status.Role, wire.Standby)
	})
}

func TestLinkBreakAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByLinkBreak, func(s *scene) *app {
		p, _, on2 := s.link(lineA)
		s.Card(rp1).Crash()
		p.Send(1, 8, 0)
		s.run(time.Second)
		equal(s, "messages before the break", len(on2.items), 0)
		s.run(time.Second)
		return on2
	}, func(s *scene) { equal(s, "broken link", head(s, "break", s.events(lineA, inspect.LinkDown)).Addr, rp1) })
}

func TestParkTimerAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByParkTimer, func(s *scene) *app {
		p, _, on2 := s.link(lineA)
		s.Lose = func(f *Frame, to wire.Addr) bool {
			return to == lineA && f.Source == rp2 && !carries[*wire.Ack](f)
		}
		equal(s, "switchover", s.switchOver(rp1), nil)
		p.Send(1, 8, 0)
		s.run(490 * ms)
		equal(s, "frames while parked", len(s.sent(wire.KindData, lineA))+len(seen[*wire.Join](s, lineA, rp2)), 0)
		s.run(20 * ms)
		return on2
	}, func(s *scene) {
		equal(s, "term assumed", head(s, "join", seen[*wire.Join](s, lineA, rp2)).record.TargetTerm, wire.NewTerm(1, rp1))
	})
}

func TestRestoreAloneCorrectsTheRoute(t *testing.T) {
	alone(t, control.ByRestore, func(s *scene) *app {
		p, _, on2 := s.link(lineA)
		equal(s, "switchover", s.switchOver(rp1), nil)
		p.Send(1, 8, 0)
		s.run(ms)
		return on2
	}, func(s *scene) { equal(s, "restores", len(s.signals(wire.SignalRestore, rp2, lineA)), 1) })
}

func TestDatagramsAloneCorrectTheRoute(t *testing.T) {
	for name, test := range map[string]struct {
		correction       control.Correction
		target, answerer wire.Addr
		firstThrough     uint64
	}{
		"probe, to the active":        {control.ByRoleProbe, rp, rp2, 11},
		"probe, to the standby":       {control.ByRoleProbe, rp.Standby(), rp1, 11},
		"role update, to the active":  {control.ByRoleUpdate, rp, rp1, 2},
		"role update, to the standby": {control.ByRoleUpdate, rp.Standby(), rp2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var right *app
			alone(t, test.correction, func(s *scene) *app {
				equal(s, "switchover", s.switchOver(rp1), nil)
				addr := s.Card(test.target).Addr
				wrong, p := s.listen(addr.Mate()), s.Card(lineA).Publish(spec(inspect.Datagram, test.target), 0)
				right = s.listen(addr)
				for range 15 {
					p.Send(1, 8, 0)
					s.run(ms)
				}
				equal(s, "datagrams in the wrong role", len(wrong.items), 0)
				return right
			}, func(s *scene) {
				equal(s, "role updates", len(s.signals(wire.SignalRoleUpdate, test.answerer, lineA)), 1)
				equal(s, "first datagram through", right.items[0].ID, test.firstThrough)
			})
		})
	}
}
