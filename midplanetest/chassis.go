// Package midplanetest is a chassis in memory, for tests. It needs no
// privileges. Its nodes run the same code as real ones, over a network that can
// lose, delay, reorder, duplicate and corrupt frames, and be partitioned.
//
// The bytes of a message are overwritten once it is consumed, so that a test
// catches code that keeps them.
package midplanetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// Faults say how badly the network treats each frame, for each receiver.
type Faults struct {
	// These are probabilities. Corruption flips one bit, unnoticed by the NIC.
	Loss, Duplication, Corruption float64
	// Each frame takes Delay. With probability Reordering it takes up to Jitter
	// more, and later frames overtake it.
	Delay      time.Duration
	Reordering float64
	Jitter     time.Duration
}

// A Chassis is a network and the nodes opened on it. It is safe for concurrent use.
type Chassis struct {
	key     midplane.Key
	network *memnet.Network
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	cards   []*card
	blocked [][2]midplane.Addr // from and to; replaced, never changed
}

// A card is a node and its NIC.
type card struct {
	chassis *Chassis
	framing wire.Ethernet
	nic     *memnet.NIC
	node    *midplane.Node
}

// New returns a chassis with no nodes and no faults.
func New() *Chassis {
	ctx, stop := context.WithCancel(context.Background())
	c := &Chassis{key: midplane.NewKey(), network: memnet.New(clock.Now, rand.New(rand.NewPCG(rand.Uint64(), 0))), stop: stop}
	c.running.Go(func() { c.network.Run(ctx) })
	return c
}

// Open starts a node. Of its configuration only Addr is required: without keys
// it gets the chassis's own, and its interfaces are ignored.
func (c *Chassis) Open(config midplane.Config) (*midplane.Node, error) {
	card := &card{chassis: c, framing: wire.Ethernet{EtherType: config.EtherType, VLAN: config.VLAN}}
	if len(config.Keys) == 0 && !config.Insecure {
		config.Keys = []midplane.Key{c.key}
	}
	config.Transport = card
	node, err := midplane.Open(config)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	card.node, c.cards = node, append(c.cards, card)
	return node, nil
}

func (c *card) Attach(settings *control.Settings) (*driver.Attachment, error) {
	const fill = 1024
	sleeper := memnet.NewSleeper()
	c.nic = c.chassis.network.Plug(memnet.NICConfig{
		Owner: settings.Addr, MTU: 1500, Interrupt: sleeper.Interrupt,
		SendFrames: settings.SendFrames(), ReceiveFrames: settings.ReceiveFrames(), Fill: fill,
	})
	return &driver.Attachment{
		Planes: []engine.Plane{ethernet.New(c.nic, c.framing)}, Sleeper: sleeper, Poison: true,
		Describe: func(status *inspect.Status) {
			status.Transport = "memory"
			status.Planes[0].Counters = map[string]uint64{"rx_dropped": c.nic.Dropped()}
		},
		Close: func() error {
			c.nic.Unplug()
			return nil
		},
	}, nil
}

// SetFaults applies to the frames sent from now on.
func (c *Chassis) SetFaults(faults Faults) { c.network.SetFaults(memnet.Faults(faults)) }

// Block drops every frame from one processor to another, until Heal. The other
// direction stays open.
func (c *Chassis) Block(from, to midplane.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	blocked := append(slices.Clip(c.blocked), [2]midplane.Addr{from, to})
	c.blocked = blocked
	c.network.SetFilter(func(from, to *memnet.NIC, _ []byte) bool {
		return !slices.Contains(blocked, [2]midplane.Addr{from.Owner, to.Owner})
	})
}

// Partition blocks both directions between two sets of processors, until Heal.
func (c *Chassis) Partition(some, others []midplane.Addr) {
	for _, a := range some {
		for _, b := range others {
			c.Block(a, b)
			c.Block(b, a)
		}
	}
}

// Cut pulls a processor's cable, until Heal.
func (c *Chassis) Cut(addr midplane.Addr) {
	for _, card := range c.cardsAt(addr) {
		card.nic.SetCarrier(false)
	}
}

// Heal undoes every Block, Partition and Cut.
func (c *Chassis) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocked = nil
	c.network.SetFilter(nil)
	for _, card := range c.cards {
		card.nic.SetCarrier(true)
	}
}

// Crash takes a processor's power away, so that it tells nobody anything more.
// Its node is closed, and its address may be opened again.
func (c *Chassis) Crash(addr midplane.Addr) {
	crashed := c.cardsAt(addr)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cards = slices.DeleteFunc(c.cards, func(card *card) bool { return slices.Contains(crashed, card) })
	for _, card := range crashed {
		card.nic.Unplug()
		c.running.Go(func() { _ = card.node.Close() }) // what it loses is the point
	}
}

func (c *Chassis) cardsAt(addr midplane.Addr) []*card {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.cards), func(card *card) bool { return card.nic.Owner != addr })
}

// Close closes every node, and returns what their Close methods did.
func (c *Chassis) Close() error {
	c.mu.Lock()
	cards := c.cards
	c.cards = nil
	c.mu.Unlock()
	errs := make([]error, len(cards))
	var closing sync.WaitGroup
	for i, card := range cards {
		closing.Go(func() { errs[i] = card.node.Close() })
	}
	closing.Wait()
	c.stop()
	c.running.Wait()
	return errors.Join(errs...)
}
