package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// patience is reached only by a step that is stuck.
const patience = 2 * time.Minute

// A chassis is the cards, and the checker that follows their journal.
type chassis struct {
	*testing.T
	*rig.Journal[*checker]
	dir     string
	cards   []*card
	flags   []string // of every daemon
	key     midplane.Key
	history []string // of faults
}

type card struct {
	*lab.Card
	brief
	daemon, application *rig.Process
	fresh               usage // of its first daemon, before any application
}

// addresses returns a pair, and then single cards.
func addresses(count int) []midplane.Addr {
	all := []midplane.Addr{midplane.MustParseAddr("1.1.1"), midplane.MustParseAddr("1.1.2")}
	for node := 2; len(all) < count; node++ {
		all = append(all, midplane.MustParseAddr(fmt.Sprintf("1.%d.1", node)))
	}
	return all
}

// newChassis starts every daemon at once, and no application.
func newChassis(t *testing.T, config lab.Config, load load, daemonFlags ...string) *chassis {
	all := addresses(config.Cards)
	c := &chassis{T: t, dir: t.TempDir(), flags: daemonFlags, Journal: rig.NewJournal(t, newChecker(all), (*checker).take, rig.JSONLine[entry])}
	c.Patience = patience
	for i, namespace := range testenv.Chassis(t, config).Cards {
		c.cards = append(c.cards, &card{Card: namespace, brief: brief{all[i], all, c.path(all[i].String()), load}})
	}
	c.storeKey(midplane.NewKey())
	t.Cleanup(c.explain)
	for _, card := range c.cards {
		c.startDaemon(card)
	}
	for _, card := range c.cards {
		card.fresh = c.measure(card)
	}
	return c
}

func (c *chassis) path(name string) string { return filepath.Join(c.dir, name) }

func (c *chassis) storeKey(key midplane.Key) {
	c.key = key
	rig.Must(c, errors.Join(os.RemoveAll(c.path("key")), midplane.WriteKeyFile(c.path("key"), key)))
}

// explain prints the last faults, and the end of each card's log.
func (c *chassis) explain() {
	if !c.Failed() {
		return
	}
	tail := func(lines []string) string { return strings.Join(lines[max(len(lines)-60, 0):], "\n") }
	c.Logf("the faults:\n%s", tail(c.history))
	for _, card := range c.cards {
		log, _ := os.ReadFile(card.Socket + ".log") // there is none if it never started
		c.Logf("the events of %v:\n%s", card.Addr, tail(strings.Split(string(log), "\n")))
	}
}

// launch runs a command on a card, with the card's log.
func (c *chassis) launch(on *card, cmd *exec.Cmd) *rig.Process {
	c.Helper()
	log, err := os.OpenFile(on.Socket+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rig.Must(c, err)
	defer func() { rig.Must(c, log.Close()) }()
	cmd.Stderr = log
	return c.Launch(on.Card, cmd)
}

func (c *chassis) startDaemon(on *card) {
	args := []string{"run", "--addr", on.Addr.String(), "--key", c.path("key"), "--socket", on.Socket, "--metrics", metricsAddr}
	for _, cable := range on.Cables {
		args = append(args, "--iface", cable.Interface())
	}
	on.daemon = c.launch(on, exec.Command(rig.Midplanectl(c), append(args, c.flags...)...))
}

func (c *chassis) startApplication(on *card) {
	brief, err := json.Marshal(on.brief)
	rig.Must(c, err)
	on.application = c.launch(on, rig.Self("-as.application", string(brief)))
}

// call does something on a connection of its own to the card's daemon.
func (c *card) call(do func(*midplane.Node) error) error {
	node, err := midplane.Dial(c.Socket)
	if err != nil {
		return err
	}
	return errors.Join(do(node), node.Close())
}

func (c *card) report() (status inspect.Status, streams []inspect.Stream, err error) {
	err = c.call(func(node *midplane.Node) (err error) {
		if status, err = node.Status(); err == nil {
			streams, err = node.Streams()
		}
		return err
	})
	return status, streams, err
}

// until is Until, and on a failure shows which streams are blocked while the daemons still run.
func (c *chassis) until(condition func() error) {
	c.Helper()
	defer func() {
		if !c.Failed() {
			return
		}
		for _, card := range c.cards {
			_, streams, _ := card.report() // there are none if it does not answer
			for _, s := range streams {
				if s.Blocked != "" {
					c.Logf("blocked on %v: %+v", card.Addr, s)
				}
			}
		}
	}()
	c.Until(condition)
}

// settle waits until the pair has one active and one standby, and every flow
// from every card gets through.
func (c *chassis) settle() {
	c.Helper()
	c.until(func() error {
		one, _, err1 := c.cards[0].report()
		two, _, err2 := c.cards[1].report()
		leads := func(a, b inspect.Status) bool { return a.Role == midplane.Active && b.Role == midplane.Standby }
		if err := errors.Join(err1, err2); err != nil || one.Term == two.Term && (leads(one, two) || leads(two, one)) {
			return err
		}
		return fmt.Errorf("the pair is %v in term %d and %v in term %d", one.Role, one.Term, two.Role, two.Term)
	})
	c.With(func(k *checker) { clear(k.progress) })
	c.until(func() (err error) {
		c.With(func(k *checker) {
			if stalled := k.stalled(); stalled != nil {
				err = fmt.Errorf("no progress: %s", strings.Join(stalled, ", "))
			}
		})
		return err
	})
}

// finish has every sender end its stream, and then ends the applications.
func (c *chassis) finish() {
	c.Helper()
	c.With(func(k *checker) { delete(k.tally, string(finished)) })
	for _, card := range c.cards {
		card.application.Tell(orderFinish)
	}
	c.until(func() (err error) {
		c.With(func(k *checker) {
			if done := k.tally[string(finished)]; done < len(c.cards) {
				err = fmt.Errorf("only %d applications have finished", done)
			}
		})
		return err
	})
	for _, card := range c.cards {
		card.application.Kill()
	}
	c.With(func(k *checker) { c.Log(k.tally) })
}
