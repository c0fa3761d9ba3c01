// Package mixed tests that a chassis can be upgraded card by card: release 0.1.0,
// built from the repository's history, works beside the checkout.
package mixed

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

const release = "7e47adb59ba3af10b12e7fe32544068b6cbc1689"

// The cards of every chassis. The first of the pair begins as its active.
const (
	first, second = "1.1.1", "1.1.2"
	left, right   = "1.2.1", "1.3.1"
)

var cards = []string{first, second, left, right}

// A mix names the cards whose daemons, and those whose clients, are the release's.
// No card has an old daemon and new clients, which would refuse it.
type mix struct {
	name                   string
	oldDaemons, oldClients []string
}

func old(name string, cards ...string) mix { return mix{name, cards, cards} }

var mixes = []mix{
	old("old pair", first, second),
	old("old line cards", left, right),
	old("old active and one card", first, left),
	old("old standby and one card", second, right),
	{name: "old clients", oldClients: []string{first, left}},
}

// Streams must be exact, so no pause of the machine may cost a member its place.
// The memory is so little that a multicast of over 1 MiB needs a turn at it.
var daemonFlags = []string{"--link-tolerance=20s", "--hang-timeout=20s", fmt.Sprint("--message-memory=", midplane.MaxMessage+1<<20)}

type chassis struct {
	*rig.Lab
	mix
	daemons map[string]*rig.Process
}

// One chassis serves all steps of a mix, since starting it costs as much as they do.
func TestMixedChassis(t *testing.T) {
	steps := []struct {
		name string
		run  func(*testing.T, *chassis)
	}{
		{"large multicasts", multicastFromAllToAll},
		{"calls", callFromAllToAll},
		{"looking at other cards", lookAtAllFromOne},
		{"planned switchovers", switchThereAndBack},
		{"replicas", replicateAService},
		{"survivors", killAPublishingActive},
		{"mirrors", mirrorATable},
	}
	for _, m := range mixes {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			c := chassis{rig.NewLab(t, strings.Join(cards, ","), "--bare"), m, map[string]*rig.Process{}}
			for _, step := range steps {
				c.prepare()
				if !t.Run(step.name, func(t *testing.T) { step.run(t, &chassis{c.Within(t), m, c.daemons}) }) {
					return
				}
			}
		})
	}
}

// prepare leaves every daemon running, the first of the pair active, and no fault
// but loss on every card.
func (c *chassis) prepare() {
	for _, card := range cards {
		c.Do("fault", card, "heal")
	}
	for _, card := range cards {
		if c.daemons[card] == nil {
			c.start(card)
		}
	}
	if c.On(second, "role").Exits(0) == "active\n" {
		c.AwaitRole(first, "standby")
		rig.Eventually(c.T, "the mates to link and switch", func() bool { return c.On(second, "switchover").Wait() == 0 })
	}
	c.AwaitRole(first, "active")
	c.AwaitRole(second, "standby")
	for _, card := range cards {
		c.Do("fault", card, "loss", "2%")
	}
}

func (c *chassis) start(card string) {
	c.Programs[card] = c.build(c.oldDaemons, card, "./ctl/midplanectl")
	c.daemons[card] = c.Daemon(card, daemonFlags...)
	c.daemons[card].AwaitComplaint("ready")
	c.Programs[card] = c.build(c.oldClients, card, "./ctl/midplanectl")
}

// crash kills the active's daemon, and waits for its mate to take over.
func (c *chassis) crash(active, mate string) {
	c.daemons[active].Kill()
	delete(c.daemons, active)
	c.AwaitRole(mate, "active")
}

// build returns a program for a card: the release's if it is among the old.
func (c *chassis) build(old []string, card, program string) string {
	if slices.Contains(old, card) {
		return rig.Build(c.T, rig.Commit(c.T, release), program)
	}
	return rig.Build(c.T, rig.Root(c.T), program)
}

func (c *chassis) application(card string, args ...string) *rig.Process {
	program := c.build(c.oldClients, card, filepath.Join(rig.Root(c.T), "test/mixed/application/application.go"))
	return c.Exec(card, append([]string{program}, args...)...)
}

func others(card string) []string {
	return slices.DeleteFunc(slices.Clone(cards), func(other string) bool { return other == card })
}

// subscribe starts a subscriber on each of the members.
func (c *chassis) subscribe(members []string, group string) (subs []*rig.Process) {
	for _, member := range members {
		subs = append(subs, c.Receive(member, "sub", group))
	}
	return subs
}

func pub(group string, members []string) []string {
	return []string{"pub", group, "--members", strings.Join(members, ","), "--stall-time=1m"}
}

func (c *chassis) publish(card, group string, members []string) *rig.Process {
	return c.On(card, pub(group, members)...)
}
