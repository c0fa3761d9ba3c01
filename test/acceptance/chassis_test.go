package acceptance

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// A rack is one process on each card, and the checker that follows their journal.
type rack[Checker any] struct {
	*testing.T
	*rig.Journal[Checker]
	cards     map[midplane.Addr]*lab.Card
	processes map[midplane.Addr]*rig.Process
	keyFile   string
}

func newRack[Checker any](t *testing.T, journal *rig.Journal[Checker], addrs ...midplane.Addr) rack[Checker] {
	journal.Patience = 30 * time.Second
	r := rack[Checker]{t, journal, map[midplane.Addr]*lab.Card{}, map[midplane.Addr]*rig.Process{}, filepath.Join(t.TempDir(), "key")}
	for i, card := range testenv.Chassis(t, lab.Config{Cards: len(addrs)}).Cards {
		r.cards[addrs[i]] = card
	}
	rig.Must(t, midplane.WriteKeyFile(r.keyFile, midplane.NewKey()))
	return r
}

// run runs this program as a card's process.
func (r rack[Checker]) run(on midplane.Addr, args ...string) {
	r.Helper()
	r.processes[on] = r.Launch(r.cards[on], rig.Self(append(args, "-as.key", r.keyFile)...))
}

func (r rack[Checker]) order(addr midplane.Addr, order string) {
	r.Helper()
	r.processes[addr].Tell(order)
}

// A chassis is the pair and the line card, with traffic both ways.
type chassis struct{ rack[*checker] }

// newChassis returns once traffic flows both ways. It also returns the active.
func newChassis(t *testing.T, loss float64) (*chassis, midplane.Addr) {
	active := pair.WithSide(1)
	c := &chassis{newRack(t, rig.NewJournal(t, newChecker(), (*checker).take, readEntry), active, active.Mate(), card)}
	c.start(card)
	c.start(active)
	c.until("side 1 is active", func(k *checker) bool { return k.mate(active).role == midplane.Active })
	c.start(active.Mate())
	c.settle(active)
	for _, card := range c.cards {
		rig.Must(c, card.Cables[0].SetLoss(loss))
	}
	return c, active
}

func (c *chassis) start(addr midplane.Addr) {
	c.Helper()
	c.run(addr, "-as.processor", addr.String(), "-rate", fmt.Sprint(*rate))
}

func (c *chassis) until(what string, condition func(*checker) bool) {
	c.Helper()
	c.Await(func(k *checker) error {
		if condition(k) {
			return nil
		}
		return fmt.Errorf("gave up waiting until %s; the mates are %+v", what, k.mates)
	})
}

// settle waits until both mates agree on the active, and then until more
// messages have flowed to it and from it.
func (c *chassis) settle(active midplane.Addr) (term uint32) {
	c.Helper()
	const some = 100
	var to, from uint64
	c.until(fmt.Sprint(active, " is active beside its standby"), func(k *checker) bool {
		a, s := k.mate(active), k.mate(active.Mate())
		term, to, from = a.term, a.delivered, k.arrived[a.term]
		return a.role == midplane.Active && s.role == midplane.Standby && a.term == s.term && a.seesMate == s.role && s.seesMate == a.role
	})
	c.until("messages flow both ways", func(k *checker) bool {
		return k.mate(active).delivered > to+some && k.arrived[term] > from+some
	})
	return term
}

// depose tells the checker that the active is about to fail.
func (c *chassis) depose(active midplane.Addr) {
	c.With(func(k *checker) { k.deposed, k.resumedAt = active, 0 })
}

// awaitTakeover returns when the application of the deposed one's mate got a message.
func (c *chassis) awaitTakeover() (at time.Duration) {
	c.Helper()
	c.until("the standby has a message", func(k *checker) bool {
		at = k.resumedAt
		return at != 0
	})
	return at
}

// finish has both senders flush, and checks that all has arrived.
func (c *chassis) finish(active midplane.Addr) {
	c.Helper()
	c.order(card, orderFinish)
	c.order(active, orderFinish)
	c.until("both senders have flushed", (*checker).finished)
	c.With(func(k *checker) {
		rig.Must(c, k.complete())
		var from uint64
		for _, count := range k.arrived {
			from += count
		}
		c.Logf("%d messages to the pair with %d flagged repeats, and %d from it", k.total, k.repeats, from)
	})
}
