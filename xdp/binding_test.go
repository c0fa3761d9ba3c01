package xdp

import (
	"testing"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

// No virtual interface binds in zero-copy mode, so this stops at the refusal.
func TestZeroCopyQueuesHaveFramesBeyondTheNICsRing(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1, Queues: 2}).Cards[0]
	iface := inspect(t, card)
	for _, iface.Ring = range []int{0, 511, 4096} {
		m, err := newUMEM(1, 0, totalDepth(iface, ZeroCopy), iface.MTU, ZeroCopy)
		check(t, err)
		b := &binding{mode: ZeroCopy, receivers: make([]receiver, iface.Queues)}
		expectError(t, explainBind(card.Do(func() error { return b.open(m, iface) }), m, ZeroCopy), ErrUnsupported, "zero-copy")
		for queue, spare := range []int{firstQueueDepth, otherQueueDepth} {
			if r := &b.receivers[queue]; r.posted != iface.Ring+spare || len(r.fill.entries) < r.posted || len(r.arrived.entries) < r.posted {
				t.Errorf("with a ring of %d, queue %d has %d frames in %d entries", iface.Ring, queue, r.posted, len(r.fill.entries))
			}
		}
		check(t, b.close())
		check(t, m.close())
	}
}
