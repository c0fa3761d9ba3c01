// Package fib runs examples/fib on a lab chassis, with FRR's zebra.
package fib

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var (
	routes = flag.Int("routes", 500, "how many routes zebra has")
	rounds = flag.Int("rounds", 1, "how many switchovers, kills of the active and restarts of an agent")
)

func TestMain(m *testing.M) {
	// The tests mostly wait for zebra, which connects once in 3 s.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}

// requireZebra skips a test that cannot run, but fails it where CI is set, since a skip would go unseen.
func requireZebra(t *testing.T) {
	testenv.RequireRoot(t)
	if _, err := os.Stat("/usr/lib/frr/zebra"); err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs Debian's frr: ", err)
	} else {
		rig.Must(t, err)
	}
	t.Parallel()
}

func TestKernelsFollowZebra(t *testing.T) {
	requireZebra(t)
	c := newChassis(t, "1.2.1", "1.3.1", "1.4.1")
	present, absent := c.lineCards[:2], c.lineCards[2]
	var watches []func() []string
	for _, lc := range c.lineCards {
		watches = append(watches, lc.watch())
	}
	for _, rp := range []*card{c.active, c.standby} {
		rp.ip(append(announceAll(*routes), converge)...)
		c.startZebra(rp)
	}
	c.awaitEqual(c.lineCards...)

	absent.fib.Kill()
	c.Do("kill", absent.addr)
	stopChurn := c.churn(*routes)
	for round := range *rounds {
		first, second := c.switchover, c.killActive
		if round%4 >= 2 { // so that both mates are killed
			first, second = second, first
		}
		awaitListing := c.listing(c.standby)
		first()
		c.restartAgent(present[round/4%2])
		if round%2 == 1 { // otherwise the second fault does not wait for zebra's dump
			awaitListing()
		}
		awaitListing = c.listing(c.standby)
		second()
		awaitListing()
		t.Logf("round %d is over", round+1)
	}
	changes := stopChurn()
	c.awaitEqual(present...)
	c.Do("start", absent.addr)
	c.follow(absent)
	c.awaitEqual(absent)

	mayGo := map[string]bool{}
	for n := range *routes / 10 {
		mayGo[prefix(n)] = true
	}
	for i, deleted := range watches {
		all := deleted()
		t.Logf("after %d changes, %s has %d routes and has deleted %d", changes, c.lineCards[i].addr, len(c.lineCards[i].routes(installed)), len(all))
		if len(all) == 0 {
			t.Error("the watch saw none of the withdrawals")
		}
		if wrong := slices.DeleteFunc(all, func(p string) bool { return mayGo[p] }); len(wrong) > 0 {
			t.Errorf("%d routes that stayed in zebra left %s, first %s", len(wrong), c.lineCards[i].addr, wrong[0])
		}
	}
}

func TestAgentStartsFromItsKernel(t *testing.T) {
	requireZebra(t)
	c := newChassis(t, "1.2.1")
	lc := c.lineCards[0]
	c.active.ip(append(announceAll(6),
		"route add default via 172.16.1.2",
		"route add ::/0 via fe80::2 dev port2",
		"route add 10.1.0.0/16 nexthop via 172.16.2.2 weight 3 nexthop via 172.16.1.2",
		"route add 2001:db8:1::/48 nexthop via fd00:2::2 weight 3 nexthop via fd00:1::2",
		"route add 10.2.0.0/16 via 192.0.2.1 dev port1 onlink",
		"route add 10.3.0.0/16 dev port3",
		"route add 2001:db8:3::/48 dev port3",
		"route add blackhole 10.4.0.0/16",
		"route add unreachable 2001:db8:4::/48",
		converge)...)
	c.startZebra(c.active)
	c.awaitEqual(lc)
	c.restartAgent(lc)
	lc.fib.AwaitComplaint("synced: true")
	rig.Contains(t, lc.fib.Stderr.String(), "synced: true, after 0 changes")

	lc.fib.Kill()
	lc.ip("route add 10.5.0.0/16 dev port1 proto 200 metric 2620", "route delete "+prefix(1),
		"route add 10.6.0.0/16 dev port1 proto static", "route add "+prefix(0)+" dev port1 proto static")
	c.follow(lc)
	lc.fib.AwaitComplaint("synced: true, after 2 changes")
	c.awaitEqual(lc)
	if others := lc.routes(syscall.RTPROT_STATIC); len(others) != 2 {
		t.Errorf("of two routes that are not the agent's, these are left: %v", others)
	}
}

func TestOnlyAConvergedZebraDeletes(t *testing.T) {
	requireZebra(t)
	c := newChassis(t, "1.2.1")
	rp, lc := c.active, c.lineCards[0]
	deleted := lc.watch()
	rp.ip(append(announceAll(10), converge)...)
	c.startZebra(rp)
	c.awaitEqual(lc)
	rp.fib.AwaitComplaint("zebra has converged")
	rp.zebra.Kill()

	// A marker that has overtaken every route, as a real zebra cannot be made to send it.
	awaitListing := c.listing(rp)
	c.Exec(rp.addr, "bash", "-c", "cat >/dev/tcp/127.0.0.1/2620").Input(markerFrame()).Exits(0)
	awaitListing()

	// Zebra restarts empty, and learns one route, which proves that the card has had all before it.
	rp.ip(append(withdrawAll(10), "route delete "+marker)...)
	c.startZebra(rp)
	rp.ip(announce(11, 1))
	rig.Eventually(t, "the new route", func() bool { return lc.routes(installed)[prefix(11)] != "" })
	if gone := deleted(); len(gone) > 0 {
		t.Fatalf("before zebra had converged, the card lost %v", gone)
	}

	rp.ip(append(announceAll(9), converge)...)
	c.awaitEqual(lc)
	rig.Same(t, fmt.Sprint(deleted()), fmt.Sprint([]string{prefix(9)}))
}

func TestDemo(t *testing.T) {
	requireZebra(t)
	demo := exec.Command(example(t, "lab/demo"))
	demo.Env = append(os.Environ(), "ROUTES=100", fmt.Sprintf("PATH=%s:%s:%s", filepath.Dir(rig.Midplanectl(t)), filepath.Dir(program(t)), os.Getenv("PATH")))
	demo.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	var output rig.Transcript
	demo.Stdout, demo.Stderr = &output, &output
	if err := demo.Run(); err != nil { // it has its own time limits, and a kill would leave its lab up
		t.Error(err)
	}
	rig.Contains(t, output.String(), "1.2.1: has them all", "1.3.1: has them all", "1.1.2: waiting for zebra, with 106 routes",
		"1.1.2: 1.3.1 refuses 198.51.100.0/24: network is")
}
