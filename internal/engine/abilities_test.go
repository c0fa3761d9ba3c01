package engine

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A deafHost has no applications.
type deafHost struct{ control.Host }

func (deafHost) Event(inspect.Event) {}

func TestPeersLearnEachOthersAbilities(t *testing.T) {
	bus := &Bus{Headroom: 2}
	var engines []*Engine
	for i, abilities := range []wire.Abilities{1<<63 | 1, 0} {
		settings := control.Settings{Addr: wire.Addr(i+1)<<8 | 1, Keys: []wire.Key{{1}}, SharedFrames: 16}.WithDefaults()
		e, err := New(settings, []Plane{bus.Plug(&settings, func() {})}, deafHost{}, rand.New(rand.NewPCG(uint64(i), 1)), 0)
		if err != nil {
			t.Fatal(err)
		}
		e.env.Self.Abilities, engines = abilities, append(engines, e)
	}
	for now := time.Duration(0); now < time.Second; now += time.Millisecond {
		for _, e := range engines {
			e.Begin(now)
			e.Finish()
		}
	}
	for i, e := range engines {
		self := e.env.Self
		if known := engines[1-i].env.Peers[self.Addr]; known == nil || known.Abilities != self.Abilities {
			t.Errorf("%v has the abilities %x, and is known as %+v", self.Addr, self.Abilities, known)
		}
	}
}

func (deafHost) NamesChanged() {}
