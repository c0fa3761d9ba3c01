package acceptance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

// patience is reached only by a step that is stuck.
const patience = 30 * time.Second

// A chassis is the three processes, and the checker that follows their journal.
type chassis struct {
	*testing.T
	cards     map[midplane.Addr]*lab.Card
	processes map[midplane.Addr]*process
	keyFile   string
	journal   *os.File // the end to write to

	broken context.Context
	fail   context.CancelCauseFunc

	mu      sync.Mutex
	checker checker
}

type process struct {
	*os.Process
	orders io.Writer
	kill   func() // and wait
}

// newChassis returns once traffic flows both ways. It also returns the active.
func newChassis(t *testing.T, loss float64) (*chassis, midplane.Addr) {
	cards := testenv.Chassis(t, lab.Config{Cards: 3}).Cards
	active := pair.WithSide(1)
	c := &chassis{
		T: t, keyFile: filepath.Join(t.TempDir(), "key"), checker: newChecker(), processes: map[midplane.Addr]*process{},
		cards: map[midplane.Addr]*lab.Card{active: cards[0], active.Mate(): cards[1], card: cards[2]},
	}
	c.broken, c.fail = context.WithCancelCause(context.Background())
	c.ok(midplane.WriteKeyFile(c.keyFile, midplane.NewKey()))
	c.followJournal()
	c.start(card)
	c.start(active)
	c.until("side 1 is active", func(k *checker) bool { return k.mate(active).role == midplane.Active })
	c.start(active.Mate())
	c.settle(active)
	for _, card := range cards {
		c.ok(card.Cables[0].SetLoss(loss))
	}
	return c, active
}

func (c *chassis) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *chassis) followJournal() {
	reader, writer, err := os.Pipe()
	c.ok(err)
	c.journal = writer
	var following sync.WaitGroup
	following.Go(func() {
		var e entry
		for entries := bufio.NewReader(reader); e.read(entries) == nil; {
			c.with(func(k *checker) {
				if err := k.take(e); err != nil {
					c.fail(fmt.Errorf("%+v: %w", e, err))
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
	f(&c.checker)
}

// launch runs this binary on a card until it is killed, at the latest when the test ends.
func (c *chassis) launch(on midplane.Addr, args ...string) *process {
	c.Helper()
	self, err := os.Executable()
	c.ok(err)
	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GORACE=halt_on_error=1"), c.journal, os.Stderr
	orders, err := cmd.StdinPipe()
	if err == nil {
		err = c.cards[on].Start(cmd)
	}
	var running sync.WaitGroup
	p := &process{Process: cmd.Process, orders: orders, kill: func() {
		kill()
		running.Wait()
	}}
	c.Cleanup(p.kill)
	c.ok(err)
	running.Go(func() {
		if err := cmd.Wait(); err != nil && ctx.Err() == nil {
			c.fail(fmt.Errorf("the process on %v ended: %w", on, err))
		}
	})
	return p
}

func (c *chassis) start(addr midplane.Addr) {
	c.Helper()
	c.processes[addr] = c.launch(addr, "-as.processor", addr.String(), "-as.key", c.keyFile, "-rate", fmt.Sprint(*rate))
}

func (c *chassis) order(addr midplane.Addr, order string) {
	c.Helper()
	_, err := fmt.Fprintln(c.processes[addr].orders, order)
	c.ok(errors.Join(err, context.Cause(c.broken)))
}

func (c *chassis) until(what string, condition func(*checker) bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		var met bool
		var mates [2]mate
		c.with(func(k *checker) { met, mates = condition(k), k.mates })
		if c.ok(context.Cause(c.broken)); met {
			return
		}
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s; the mates are %+v", what, mates)
		}
	}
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
	c.with(func(k *checker) { k.deposed, k.resumedAt = active, 0 })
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
	c.with(func(k *checker) {
		c.ok(k.complete())
		var from uint64
		for _, count := range k.arrived {
			from += count
		}
		c.Logf("%d messages to the pair with %d flagged repeats, and %d from it", k.total, k.repeats, from)
	})
}
