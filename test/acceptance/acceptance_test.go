package acceptance

import (
	"flag"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var (
	switchovers = flag.Int("switchovers", 20, "how many planned switchovers to run")
	failures    = flag.Int("failures", 8, "how many crashes and cable cuts of the active to cause")
	endure      = flag.Duration("endure", 3*time.Second, "how long to keep up CPU hogs, loss and pauses")
)

func TestPlannedSwitchoversConsumeEachMessageOnce(t *testing.T) {
	c, active := newChassis(t, 0.02)
	for round := range *switchovers {
		// Each side asks twice in a row: once as the active, and once as the standby.
		c.order(pair.Processors()[round/2%2], orderSwitchover)
		c.until("the switchover is done", func(k *checker) bool { return k.switchovers > round })
		active = active.Mate()
		c.settle(active)
	}
	c.finish(active)
}

// A failure of the active returns the way to repair it.
type failure struct {
	name  string
	cause func(c *chassis, active midplane.Addr) (repair func())
}

func crash(c *chassis, active midplane.Addr) func() {
	c.processes[active].Kill()
	return func() {
		c.With(func(k *checker) { *k.mate(active) = mate{} })
		c.start(active)
	}
}

func cutCable(c *chassis, active midplane.Addr) func() {
	cable := c.cards[active].Cables[0]
	rig.Must(c, cable.Cut())
	return func() { rig.Must(c, cable.Restore()) }
}

func cutBehindTheSwitch(c *chassis, active midplane.Addr) func() {
	cable := c.cards[active].Cables[0]
	rig.Must(c, cable.CutSilently())
	return func() { rig.Must(c, cable.Restore()) }
}

func TestFailuresOfTheActiveLoseNothing(t *testing.T) {
	kinds := []failure{{"kill -9", crash}, {"cable cut", cutCable}, {"cut with the carrier up", cutBehindTheSwitch}}
	c, active := newChassis(t, 0)
	outages := make([][]time.Duration, len(kinds))
	for round := range *failures {
		i := round % len(kinds)
		c.depose(active)
		began := clock.Now()
		repair := kinds[i].cause(c, active)
		outages[i] = append(outages[i], c.awaitTakeover()-began)
		repair()
		active = active.Mate()
		c.settle(active)
	}
	c.finish(active)
	for i, kind := range kinds {
		logOutages(t, kind.name, outages[i])
	}
	logOutages(t, "all", slices.Concat(outages...))
}

func logOutages(t *testing.T, name string, outages []time.Duration) {
	if slices.Sort(outages); len(outages) > 0 {
		t.Logf("%s: %d outages, median %v, longest %v", name, len(outages), outages[len(outages)/2], slices.Max(outages))
	}
}

func TestLoadLossAndShortPausesCauseNoTakeover(t *testing.T) {
	c, active := newChassis(t, 0.05)
	term := c.settle(active)
	for range runtime.GOMAXPROCS(0) {
		rig.LaunchOn(t, c.cards[card], rig.Self("-as.hog", endure.String()))
	}
	pauses := 0
	for end := time.Now().Add(*endure); time.Now().Before(end); pauses++ {
		c.processes[active].Signal(syscall.SIGSTOP)
		time.Sleep(400 * time.Millisecond)
		c.processes[active].Signal(syscall.SIGCONT)
		time.Sleep(600 * time.Millisecond)
		if now := c.settle(active); now != term {
			t.Fatalf("the term went from %d to %d", term, now)
		}
	}
	c.finish(active)
	t.Logf("%d pauses", pauses)
}

func TestAnActiveThatWakesFromALongPauseDoesNothingAsActive(t *testing.T) {
	c, old := newChassis(t, 0)
	term := c.settle(old)
	c.depose(old)
	c.processes[old].Signal(syscall.SIGSTOP)
	time.Sleep(3 * time.Second)
	c.awaitTakeover()
	var delivered, arrived uint64
	c.With(func(k *checker) { delivered, arrived = k.mate(old).delivered, k.arrived[term] })

	c.processes[old].Signal(syscall.SIGCONT)
	c.settle(old.Mate())
	c.until("its sender has failed", func(k *checker) bool { return k.ending[term] > 0 })
	c.finish(old.Mate())
	c.With(func(k *checker) {
		const inHand = 1
		if to, from := k.mate(old).delivered-delivered, k.arrived[term]-arrived; to > inHand || from > 0 {
			t.Errorf("after the pause it consumed %d messages, and %d of its own were consumed", to, from)
		}
	})
}
