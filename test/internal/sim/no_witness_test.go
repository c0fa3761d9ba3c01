package sim

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

func TestStandbyThatLacksAWitnessSaysSoOnce(t *testing.T) {
	for name, lose := range map[string]func(*Frame, wire.Addr) bool{
		"it hears nobody": func(f *Frame, to wire.Addr) bool { return f.Source == rp2 || to == rp2 },
		"no witness hears it ask": func(f *Frame, to wire.Addr) bool {
			return f.Source == rp1 && to == rp2 || f.Source == rp2 && (to == rp1 || signals(f, wire.SignalInquire))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, rp1, rp2, lineA)
			for episode := 1; episode <= 2; episode++ {
				s.Lose = lose
				s.run(10 * time.Second)
				status := s.Card(rp2).Status()
				equal(s, "role", status.Role, wire.Standby)
				equal(s, "no witness", status.NoWitness, true)
				equal(s, "events", len(s.events(rp2, inspect.NoWitness)), episode)

				s.Lose = nil
				s.run(3 * time.Second)
				equal(s, "no witness after healing", s.Card(rp2).Status().NoWitness, false)
			}
		})
	}
}

func TestStandbyWithAWitnessReportsNoLackOfOne(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.Lose = func(f *Frame, to wire.Addr) bool { return f.Source.Mate() == to }
	s.run(5 * time.Second)
	equal(s, "role", s.Card(rp2).Status().Role, wire.Standby)
	equal(s, "events", len(s.events(rp2, inspect.NoWitness)), 0)
}
