package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// allToAll has each card open a group to all the others.
func (s *scene) allToAll(addrs []wire.Addr) (publishers []*Publisher) {
	s.t.Helper()
	for _, addr := range addrs {
		s.Card(addr).Subscribe("group", true)
	}
	for i, addr := range addrs {
		p := s.Card(addr).Publish(groupSpec(slices.Delete(slices.Clone(addrs), i, i+1)...), 0)
		s.deliver(p, 1, 8)
		publishers = append(publishers, p)
	}
	return publishers
}

// Each card sees the messages begin in another order, and has no room for all.
func TestLargeMulticastsFromAllToAllNeverWaitForEachOther(t *testing.T) {
	type chassis struct{ cards, size, memory int }
	cases := []chassis{{5, 200 << 10, 500 << 10}, {5, 200 << 10, wire.MaxMessage + 500<<10}}
	if *fullScale {
		cases = append(cases, chassis{cards: 6, size: wire.MaxMessage}, chassis{cards: 32, size: 3 << 20})
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			s := stage(t, control.Settings{MessageMemory: c.memory})
			s.Watch, s.Exact, s.Streams = nil, true, 2*c.cards
			publishers := s.boot(lines(c.cards)...).allToAll(lines(c.cards))
			s.SetFaults(memnet.Faults{Delay: delay, Loss: 0.01, Reordering: 0.5, Jitter: 10 * delay})
			for _, p := range publishers {
				p.Send(2, c.size, 0)
				s.After(s.upTo(ms), func() { p.card.Pause(s.upTo(5*ms), true) })
			}
			for _, p := range publishers {
				s.await(30*time.Second, func() error {
					_, bytes := p.card.Fast.Held()
					s.expect(bytes <= s.Settings.MessageMemory+2*(c.size+wire.LongPrefixSize), "%v holds %d bytes", p.card.Addr, bytes)
					return p.Settled()
				})
			}
		})
	}
}
