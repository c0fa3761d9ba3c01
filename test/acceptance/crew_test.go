package acceptance

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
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
type crew struct{ rack[states] }

// states are what each worker has last said, by process id.
type states map[int]state

func (all states) take(s state) error {
	all[s.PID] = s
	return nil
}

func newCrew(t *testing.T, addrs ...midplane.Addr) *crew {
	return &crew{newRack(t, rig.NewJournal(t, states{}, states.take, rig.JSONLine[state]), addrs...)}
}

func (c *crew) hire(addr midplane.Addr, job string) {
	c.Helper()
	c.run(addr, "-test.run=^TestWorker$", "-as.job", job, "-as.worker", addr.String(), "-routes", fmt.Sprint(*routes), "-compare", compare.String())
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
	for met := false; !met; { // a long download is not stuck while it moves
		sent := now.Sent
		c.Await(func(all states) error {
			now = all[c.processes[addr].PID]
			if met = condition(now); met || now.Sent != sent {
				return nil
			}
			return fmt.Errorf("gave up waiting until %v %s; it last said %+v", addr, what, now)
		})
	}
	return now
}

func (c *crew) awaitRole(addr midplane.Addr, role midplane.Role) {
	c.Helper()
	c.await(addr, fmt.Sprint("is ", role), func(s state) bool { return s.Role == role })
}
