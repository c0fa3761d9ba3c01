package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// A fault strikes one card, and returns the way to heal it.
type fault struct {
	name  string
	cause func(c *chassis, r *rand.Rand, on *card) (heal func())
}

const daemonKilled = "daemon killed"

var applicationKilled = fault{"application killed", func(c *chassis, _ *rand.Rand, on *card) func() {
	on.application.Kill()
	return func() { c.startApplication(on) }
}}

var faults = []fault{
	{"loss", func(c *chassis, r *rand.Rand, on *card) func() {
		share := r.Float64() * 0.4
		return c.harm(on.Cables, func(k *lab.Cable) error { return k.SetLoss(share) }, func(k *lab.Cable) error { return k.SetLoss(0) })
	}},
	{"one cable pulled", func(c *chassis, r *rand.Rand, on *card) func() {
		return c.harm(on.Cables[r.IntN(len(on.Cables)):][:1], (*lab.Cable).Cut, (*lab.Cable).Restore)
	}},
	{"all cables pulled", func(c *chassis, _ *rand.Rand, on *card) func() {
		return c.harm(on.Cables, (*lab.Cable).Cut, (*lab.Cable).Restore)
	}},
	{"cut off with the carrier up", func(c *chassis, _ *rand.Rand, on *card) func() {
		return c.harm(on.Cables, (*lab.Cable).CutSilently, (*lab.Cable).Restore)
	}},
	{"a plane down for all", func(c *chassis, r *rand.Rand, on *card) func() {
		var cables []*lab.Cable
		plane := r.IntN(len(on.Cables))
		for _, card := range c.cards {
			cables = append(cables, card.Cables[plane])
		}
		return c.harm(cables, (*lab.Cable).CutSilently, (*lab.Cable).Restore)
	}},
	{"deaf to one card", func(c *chassis, r *rand.Rand, on *card) func() {
		from := c.cards[r.IntN(len(c.cards))].Card
		return c.harm(on.Cables, func(k *lab.Cable) error { return k.BlockFrom(from) }, func(k *lab.Cable) error { return k.UnblockFrom(from) })
	}},
	{"daemon paused", func(c *chassis, _ *rand.Rand, on *card) func() { return c.pause(on.daemon) }},
	{"application paused", func(c *chassis, _ *rand.Rand, on *card) func() { return c.pause(on.application) }},
	{daemonKilled, func(c *chassis, _ *rand.Rand, on *card) func() {
		on.daemon.Kill()
		return func() { c.startDaemon(on) }
	}},
	applicationKilled,
	{"switchover of the pair", func(c *chassis, r *rand.Rand, _ *card) func() {
		c.cards[r.IntN(2)].application.Tell(orderSwitchover)
		return func() {}
	}},
}

func (c *chassis) harm(cables []*lab.Cable, do, undo func(*lab.Cable) error) func() {
	each := func(change func(*lab.Cable) error) {
		for _, cable := range cables {
			rig.Must(c, change(cable))
		}
	}
	each(do)
	return func() { each(undo) }
}

func (c *chassis) pause(p *rig.Process) func() {
	p.Signal(syscall.SIGSTOP)
	return func() { p.Signal(syscall.SIGCONT) }
}

func (c *chassis) record(format string, args ...any) {
	c.history = append(c.history, time.Now().Format(time.StampMilli)+" "+fmt.Sprintf(format, args...))
}

// disturb causes up to three faults that overlap, each on its own card, and
// heals them. Half of the rounds begin with a side of the pair. A card that is
// spared loses its application instead of its daemon.
func (c *chassis) disturb(r *rand.Rand, spared []int) {
	victims := r.Perm(len(c.cards))[:1+r.IntN(3)]
	if r.IntN(2) == 0 {
		victims = r.Perm(2)[:1+r.IntN(2)]
	}
	var heals []func()
	for _, i := range victims {
		f, on := faults[r.IntN(len(faults))], c.cards[i]
		if f.name == daemonKilled && slices.Contains(spared, i) {
			f = applicationKilled
		}
		c.record("%v: %s", on.Addr, f.name)
		heal := f.cause(c, r, on)
		heals = append(heals, func() {
			c.record("%v: end of: %s", on.Addr, f.name)
			heal()
		})
		time.Sleep(time.Duration(r.IntN(300)) * time.Millisecond)
	}
	if r.IntN(2) == 0 { // past the link tolerance and the hang timeout
		time.Sleep(time.Duration(1000+r.IntN(1500)) * time.Millisecond)
	}
	for _, i := range r.Perm(len(heals)) {
		heals[i]()
		time.Sleep(time.Duration(r.IntN(100)) * time.Millisecond)
	}
}

func (c *chassis) changeKey() {
	c.record("a new key")
	old, next := c.key, midplane.NewKey()
	for _, keys := range [][]midplane.Key{{old, next}, {next, old}, {next}} {
		for _, card := range c.cards {
			c.until(func() error { return card.call(func(node *midplane.Node) error { return node.SetKeys(keys...) }) })
		}
	}
	c.storeKey(next)
}
