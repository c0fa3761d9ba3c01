package sim

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// eachSendingFrame visits the memory that the NICs may transmit.
func (s *scene) eachSendingFrame(visit func(card *Card, memory []byte)) {
	for _, card := range s.cards {
		for _, nic := range card.NICs {
			for frame := range ring.Frame(nic.SendFrames) {
				visit(card, nic.Pool().Buffer(frame))
			}
		}
	}
}

func TestMemoryThatIsSentFromHoldsNoPlaintext(t *testing.T) {
	s := &scene{t: t, Chassis: New(Config{
		Seed: 1, Planes: 2, Streams: 16, Fill: 256, Settings: control.Settings{Keys: []wire.Key{{1}}, SharedFrames: 256},
	})}
	defer s.Close()
	s.boot(lineA, lineB)
	// An earlier chassis may have received into this memory.
	s.eachSendingFrame(func(_ *Card, memory []byte) {
		if holdsPlaintext(memory) {
			clear(memory)
		}
	})
	group, _ := s.group(lineA, groupSpec(lineA, lineB))
	listener := s.listen(lineA)
	alarms := []*Publisher{s.Card(lineA).Publish(spec(inspect.Datagram, lineA), 0), s.Card(lineB).Publish(spec(inspect.Datagram, lineA), 0)}

	for _, secondPlaneAlone := range []bool{false, true} {
		s.Card(lineB).NICs[0].SetCarrier(!secondPlaneAlone)
		for _, p := range alarms {
			p.Send(5, 1000, 0)
		}
		s.deliver(group, 50, 1000)
		s.run(10 * time.Millisecond)
		s.eachSendingFrame(func(card *Card, memory []byte) {
			s.expect(!holdsPlaintext(memory), "%v could send plaintext", card.Addr)
		})
	}
	equal(s, "datagrams", len(listener.items), 20)
}
