package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

// patience is reached only by a step that is stuck.
const patience = 2 * time.Minute

// A chassis is the cards, and the checker that follows their journal.
type chassis struct {
	*testing.T
	dir     string
	cards   []*card
	flags   []string // of every daemon
	key     midplane.Key
	journal *os.File // the end to write to
	history []string // of faults

	broken context.Context
	fail   context.CancelCauseFunc

	mu      sync.Mutex
	checker *checker
}

type card struct {
	*lab.Card
	brief
	daemon, application *process
	fresh               usage // of its first daemon, before any application
}

type process struct {
	*os.Process
	orders io.Writer
	kill   func() // and wait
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
	c := &chassis{T: t, dir: t.TempDir(), flags: daemonFlags, checker: newChecker(all)}
	for i, namespace := range testenv.Chassis(t, config).Cards {
		c.cards = append(c.cards, &card{Card: namespace, brief: brief{all[i], all, c.path(all[i].String()), load}})
	}
	c.broken, c.fail = context.WithCancelCause(context.Background())
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", c.dir, "../../ctl/midplanectl").CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, output)
	}
	c.storeKey(midplane.NewKey())
	c.followJournal()
	t.Cleanup(c.explain)
	for _, card := range c.cards {
		c.startDaemon(card)
	}
	for _, card := range c.cards {
		card.fresh = c.measure(card)
	}
	return c
}

func (c *chassis) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *chassis) path(name string) string { return filepath.Join(c.dir, name) }

func (c *chassis) storeKey(key midplane.Key) {
	c.key = key
	c.ok(errors.Join(os.RemoveAll(c.path("key")), midplane.WriteKeyFile(c.path("key"), key)))
}

func (c *chassis) followJournal() {
	reader, writer, err := os.Pipe()
	c.ok(err)
	c.journal = writer
	var following sync.WaitGroup
	following.Go(func() {
		for entries := json.NewDecoder(reader); entries.More(); {
			var e entry
			if err := entries.Decode(&e); err != nil {
				c.fail(fmt.Errorf("the journal: %w", err))
				return
			}
			c.with(func(k *checker) {
				if err := k.take(e); err != nil {
					c.fail(fmt.Errorf("%s: %+v: %w", time.Now().Format(time.StampMilli), e, err))
				}
			})
		}
	})
	c.Cleanup(func() {
		c.ok(writer.Close())
		following.Wait()
		c.ok(reader.Close())
	})
}

func (c *chassis) with(f func(*checker)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c.checker)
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

// launch runs a program on a card until it is killed, at the latest when the test ends.
func (c *chassis) launch(on *card, program string, args ...string) *process {
	c.Helper()
	log, err := os.OpenFile(on.Socket+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.ok(err)
	defer func() { c.ok(log.Close()) }()
	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GORACE=halt_on_error=1"), c.journal, log
	orders, err := cmd.StdinPipe()
	c.ok(errors.Join(err, on.Start(cmd)))
	var running sync.WaitGroup
	running.Go(func() {
		if err := cmd.Wait(); ctx.Err() == nil {
			c.fail(errors.Join(fmt.Errorf("%s on %v ended", filepath.Base(program), on.Addr), err))
		}
	})
	p := &process{Process: cmd.Process, orders: orders, kill: func() {
		kill()
		running.Wait()
	}}
	c.Cleanup(p.kill)
	return p
}

func (c *chassis) startDaemon(on *card) {
	args := []string{"run", "--addr", on.Addr.String(), "--key", c.path("key"), "--socket", on.Socket, "--metrics", metricsAddr}
	for _, cable := range on.Cables {
		args = append(args, "--iface", cable.Interface())
	}
	on.daemon = c.launch(on, c.path("midplanectl"), append(args, c.flags...)...)
}

func (c *chassis) startApplication(on *card) {
	brief, err := json.Marshal(on.brief)
	c.ok(err)
	on.application = c.launch(on, "/proc/self/exe", "-as.application", string(brief))
}

func (c *chassis) order(on *card, order string) {
	_, _ = fmt.Fprintln(on.application.orders, order) // launch reports a death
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

// until waits for a condition, which says what is still wrong.
func (c *chassis) until(condition func() error) {
	c.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := condition()
		if c.ok(context.Cause(c.broken)); err == nil {
			return
		}
		if time.Now().After(deadline) {
			for _, card := range c.cards {
				_, streams, _ := card.report() // there are none if it does not answer
				for _, s := range streams {
					if s.Blocked != "" {
						c.Logf("blocked on %v: %+v", card.Addr, s)
					}
				}
			}
			c.Fatalf("after %v: %v", patience, err)
		}
	}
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
	c.with(func(k *checker) { clear(k.progress) })
	c.until(func() (err error) {
		c.with(func(k *checker) {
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
	c.with(func(k *checker) { delete(k.tally, string(finished)) })
	for _, card := range c.cards {
		c.order(card, orderFinish)
	}
	c.until(func() (err error) {
		c.with(func(k *checker) {
			if done := k.tally[string(finished)]; done < len(c.cards) {
				err = fmt.Errorf("only %d applications have finished", done)
			}
		})
		return err
	})
	for _, card := range c.cards {
		card.application.kill()
	}
	c.with(func(k *checker) { c.Log(k.tally) })
}
