package acceptance

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

var (
	job        = flag.String("as.job", "", "run this job, not a test")
	workerAddr = flag.String("as.worker", "", "the `address` of the job's processor")
)

var jobs = map[string]func(*worker){
	"publish": publishRoutes, "mirror": mirrorRoutes, "count": serveCounter, "increment": increment,
}

// A state is what a worker says of itself whenever that changes.
type state struct {
	PID  int
	Role midplane.Role
	// Count and Digest sum up its table, or its increments.
	Count, Digest uint64
	Sent, Resumed uint64 // ids
	Resets        int
	// Safe is set on a table that is synced, or a counter that is protected.
	Safe, Done        bool
	Plain, Replicated float64 // messages a second
}

// A worker is a process with a node and a job.
type worker struct {
	*midplane.Node
	ctx    context.Context
	orders *bufio.Scanner

	mu    sync.Mutex
	state state
}

// TestWorker is the main function of the workers. They run until they are killed.
func TestWorker(*testing.T) {
	if *job == "" {
		return
	}
	log.SetPrefix(*workerAddr + ": ")
	key, err := midplane.ReadKeyFile(*keyFile)
	check(err)
	node, err := midplane.Open(midplane.Config{Interfaces: []string{"eth0"}, Addr: midplane.MustParseAddr(*workerAddr), Keys: []midplane.Key{key}})
	check(err)
	w := &worker{Node: node, ctx: context.Background(), orders: bufio.NewScanner(os.Stdin), state: state{PID: os.Getpid()}}
	go jobs[*job](w)
	go func() {
		for now, err := range node.WatchRole(w.ctx) {
			check(err)
			w.update(func(s *state) { s.Role = now.Role })
		}
	}()
	var said, now state
	for range time.Tick(5 * time.Millisecond) {
		if w.update(func(s *state) { now = *s }); now != said {
			check(json.NewEncoder(os.Stdout).Encode(now))
			said = now
		}
	}
}

func (w *worker) update(change func(*state)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.state)
}

// A crew is a chassis of workers.
type crew struct {
	*chassis
	states sync.Map // by process id
}

func newCrew(t *testing.T, addrs ...midplane.Addr) *crew {
	c := &crew{chassis: &chassis{
		T: t, keyFile: filepath.Join(t.TempDir(), "key"), processes: map[midplane.Addr]*process{}, cards: map[midplane.Addr]*lab.Card{},
	}}
	for i, card := range testenv.Chassis(t, lab.Config{Cards: len(addrs)}).Cards {
		c.cards[addrs[i]] = card
	}
	c.broken, c.fail = context.WithCancelCause(context.Background())
	c.ok(midplane.WriteKeyFile(c.keyFile, midplane.NewKey()))
	reader, writer, err := os.Pipe()
	c.ok(err)
	c.journal = writer
	var following sync.WaitGroup
	following.Go(func() {
		var s state
		for states := json.NewDecoder(reader); states.Decode(&s) == nil; {
			c.states.Store(s.PID, s)
		}
	})
	c.Cleanup(func() {
		c.ok(writer.Close())
		following.Wait()
		c.ok(reader.Close())
	})
	return c
}

func (c *crew) hire(addr midplane.Addr, job string) {
	c.Helper()
	c.processes[addr] = c.launch(addr, "-test.run=^TestWorker$", "-as.job", job, "-as.worker", addr.String(), "-as.key", c.keyFile,
		"-routes", fmt.Sprint(*routes), "-compare", compare.String())
}

// hirePair returns the active, once its mate is standby.
func (c *crew) hirePair(job string) midplane.Addr {
	c.Helper()
	active := pair.WithSide(1)
	c.hire(active, job)
	c.awaitRole(active, midplane.Active)
	c.hire(active.Mate(), job)
	c.awaitRole(active.Mate(), midplane.Standby)
	return active
}

func (c *crew) await(addr midplane.Addr, what string, condition func(state) bool) (now state) {
	c.Helper()
	defer func() {
		if c.Failed() {
			c.Logf("%v last said %+v", addr, now)
		}
	}()
	for met := false; !met; { // a long download is not stuck while it moves
		sent := now.Sent
		c.until(fmt.Sprint(addr, " ", what), func(*checker) bool {
			said, _ := c.states.Load(c.processes[addr].Pid)
			now, _ = said.(state)
			met = condition(now)
			return met || now.Sent != sent
		})
	}
	return now
}

func (c *crew) awaitRole(addr midplane.Addr, role midplane.Role) {
	c.Helper()
	c.await(addr, fmt.Sprint("is ", role), func(s state) bool { return s.Role == role })
}
