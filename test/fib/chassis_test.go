package fib

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// A chassis is a lab that runs the example.
type chassis struct {
	*rig.Lab
	active, standby *card
	lineCards       []*card
}

type card struct {
	*kernel
	fib, zebra, feed *rig.Process
}

func example(t testing.TB, file string) string {
	return filepath.Join(rig.Root(t), "examples/fib", file)
}

func program(t testing.TB) string { return rig.Build(t, rig.Root(t), "./examples/fib") }

// newChassis starts everything but zebra.
func newChassis(t *testing.T, lineCards ...string) *chassis {
	c := &chassis{Lab: rig.NewLab(t, "1.1.1,1.1.2,"+strings.Join(lineCards, ","))}
	c.active, c.standby = &card{kernel: newKernel(c.Lab, "1.1.1")}, &card{kernel: newKernel(c.Lab, "1.1.2")}
	c.serve(c.active)
	c.serve(c.standby)
	for _, addr := range lineCards {
		lc := &card{kernel: newKernel(c.Lab, addr)}
		c.lineCards = append(c.lineCards, lc)
		c.follow(lc)
	}
	c.active.fib.AwaitComplaint("waiting for zebra")
	return c
}

func (c *chassis) serve(rp *card)  { rp.fib = c.Exec(rp.addr, program(c.T), "serve") }
func (c *chassis) follow(lc *card) { lc.fib = c.Exec(lc.addr, program(c.T), "follow", "1.1") }

// startZebra returns once zebra has read the kernel's routes, after which it makes its socket.
func (c *chassis) startZebra(rp *card) {
	socket := c.Socket(rp.addr) + ".frr/zserv.api"
	rig.Must(c.T, os.RemoveAll(socket))
	rp.zebra = c.Exec(rp.addr, example(c.T, "lab/zebra"))
	rig.Eventually(c.T, "zebra on "+rp.addr, func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
}

func (c *chassis) restartAgent(lc *card) {
	lc.fib.Kill()
	c.follow(lc)
}

func (c *chassis) switchover() {
	rig.Eventually(c.T, "a switchover", func() bool { return c.On(c.active.addr, "switchover").Wait() == 0 })
	c.active, c.standby = c.standby, c.active
}

// killActive kills its daemon and all its programs, and starts them again as the standby.
func (c *chassis) killActive() {
	dead := c.active
	c.Do("kill", dead.addr)
	dead.fib.Kill()
	dead.zebra.Kill()
	// A zebra that reads the kernel's IPv6 routes while they change misses some.
	dead.feed.Signal(syscall.SIGSTOP)
	defer dead.feed.Signal(syscall.SIGCONT)
	c.active, c.standby = c.standby, dead
	c.AwaitRole(c.active.addr, "active")
	c.Do("start", dead.addr)
	c.AwaitRole(dead.addr, "standby")
	c.serve(dead)
	c.startZebra(dead)
}

// listing returns a function that waits until the route processor has finished one more.
func (c *chassis) listing(rp *card) (await func()) {
	count := func() int { return strings.Count(rp.fib.Stderr.String(), "zebra has converged") }
	before := count()
	return func() {
		c.T.Helper()
		rig.Eventually(c.T, "a listing on "+rp.addr, func() bool { return count() > before })
	}
}

// awaitEqual waits until the cards have the active's routes, and no others.
func (c *chassis) awaitEqual(cards ...*card) {
	c.T.Helper()
	want := c.active.routes(learned)
	for _, lc := range cards {
		var difference error
		defer func() {
			if difference != nil {
				c.T.Logf("%s: %v", lc.addr, difference)
			}
		}()
		rig.Eventually(c.T, lc.addr+" to equal "+c.active.addr, func() bool {
			difference = compare(lc.routes(installed), want)
			return difference == nil
		})
	}
}

func compare(got, want map[string]string) error {
	for prefix, route := range want {
		if got[prefix] != route {
			return fmt.Errorf("%s is %q, want %q", prefix, got[prefix], route)
		}
	}
	for prefix := range got {
		if want[prefix] == "" {
			return fmt.Errorf("%s should be gone", prefix)
		}
	}
	return nil
}
