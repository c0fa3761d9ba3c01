// Package memnet is an Ethernet in memory, on any clock. Its NICs do what real
// ones may and veth does not: they read a frame some time after it is queued,
// complete it later still, pad it, filter by MAC, and do nothing until woken.
// Writing a frame before it has completed is a panic.
package memnet

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// Faults describe how badly a network treats each frame, for each receiver.
type Faults struct {
	// These are probabilities. Corruption flips one bit, unnoticed by the NIC.
	Loss, Duplication, Corruption float64
	// Each frame takes Delay. With probability Reordering it takes up to Jitter
	// more, and later frames overtake it.
	Delay      time.Duration
	Reordering float64
	Jitter     time.Duration
}

// A Filter sees each frame on its way from one NIC to another, and returns
// false to drop it. It must not keep the frame or call into the network.
type Filter func(from, to *NIC, frame []byte) bool

// A Network is one switch and its NICs. It is safe for concurrent use. Nothing
// happens in it but in Advance.
type Network struct {
	now func() time.Duration

	mu     sync.Mutex
	rand   *rand.Rand
	faults Faults
	filter Filter
	nics   []*NIC
	made   int
	timers control.Timers
	// scheduled is called when Advance has become due sooner.
	scheduled func()
}

// New returns a network on the given clock, with its own source of chance.
func New(now func() time.Duration, random *rand.Rand) *Network {
	return &Network{now: now, rand: random, scheduled: func() {}}
}

// SetFaults applies to the frames sent from now on.
func (n *Network) SetFaults(faults Faults) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = faults
}

// SetFilter applies to the frames sent from now on. It may be nil.
func (n *Network) SetFilter(filter Filter) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.filter = filter
}

// Advance does all that is due, and returns when more is.
func (n *Network) Advance() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.timers.Run(n.now())
	return n.timers.Next()
}

func (n *Network) schedule(at time.Duration, do func()) {
	if at < n.timers.Next() {
		n.scheduled()
	}
	n.timers.Set(&control.Timer{Fire: do}, at)
}

// carry takes a frame from one NIC to every other that its MAC filter admits it to.
func (n *Network) carry(from *NIC, frame []byte) {
	for _, to := range n.nics {
		if to == from || !from.carrier.Load() || !to.admits(frame) ||
			n.filter != nil && !n.filter(from, to, frame) || n.chance(n.faults.Loss) {
			continue
		}
		n.deliver(to, frame)
		if n.chance(n.faults.Duplication) {
			n.deliver(to, frame)
		}
	}
}

func (n *Network) deliver(to *NIC, frame []byte) {
	if n.chance(n.faults.Corruption) {
		frame = slices.Clone(frame)
		frame[n.rand.IntN(len(frame))] ^= 1 << n.rand.IntN(8)
	}
	delay := n.faults.Delay
	if n.chance(n.faults.Reordering) {
		delay += n.upTo(n.faults.Jitter)
	}
	if delay == 0 {
		to.arrive(frame)
	} else {
		n.schedule(n.now()+delay, func() { to.arrive(frame) })
	}
}

func (n *Network) chance(probability float64) bool {
	return probability > 0 && n.rand.Float64() < probability
}

func (n *Network) upTo(limit time.Duration) time.Duration {
	return time.Duration(n.rand.Int64N(int64(limit) + 1))
}
