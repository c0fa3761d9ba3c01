package acceptance

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var (
	cardCount = flag.Int("cards", 4, "how many cards share a directory, from 2")
	idleTime  = flag.Duration("idle", 500*time.Millisecond, "how long to watch idle daemons; from 10s their use of the CPU is checked")
)

const namesPerCard = 100

func TestEveryCardHasTheWholeDirectory(t *testing.T) {
	s := newShelf(t, max(*cardCount, 2))
	s.hangTimeout = time.Second // the default, which sets the period of hellos
	early, late := s.cards[:len(s.cards)-1], s.cards[len(s.cards)-1]
	var nodes []*midplane.Node
	s.start(early...)
	for _, card := range early {
		nodes = append(nodes, s.populate(card))
	}
	for _, node := range nodes {
		s.awaitNames(node, "card ", len(early))
	}

	began := time.Now()
	s.start(late)
	nodes = append(nodes, s.populate(late))
	opened := time.Now()
	for _, node := range nodes[:len(early)] {
		s.awaitNames(node, "card "+late, 1)
	}
	whole := s.awaitNames(nodes[len(early)], "card ", len(nodes))
	t.Logf("%d cards agree on %d names %v after the last daemon was started, and %v after its last name was opened",
		len(nodes), len(whole), time.Since(began).Round(time.Millisecond), time.Since(opened).Round(time.Millisecond))
	for _, node := range nodes {
		if !slices.Equal(must(node.Names(s.ctx, "card ")).Names, whole) {
			t.Errorf("%v and %s have different names", node.Addr(), late)
		}
	}

	s.checkIdleCPU()
	s.checkSilence(late, nodes[len(early)])
}

// populate gives a card its names, half of them services.
func (s *shelf) populate(card string) *midplane.Node {
	node := s.dial(card)
	for i := range namesPerCard {
		open := []func(string) (*midplane.Receiver, error){node.Listen, node.Subscribe}[i%2]
		must(open(fmt.Sprintf("card %s name %d", card, i)))
	}
	return node
}

// awaitNames returns the names with that prefix, once they are those of so many cards.
func (s *shelf) awaitNames(node *midplane.Node, prefix string, cards int) (names []inspect.Name) {
	s.T.Helper()
	s.until(fmt.Sprintf("%v to have the names of %d cards", node.Addr(), cards), func() bool {
		names = must(node.Names(s.ctx, prefix)).Names
		return len(names) == cards*namesPerCard
	})
	return names
}

func (s *shelf) checkIdleCPU() {
	used := func() (seconds []float64) {
		for _, card := range s.cards {
			seconds = append(seconds, must(must(procfs.NewProc(s.daemons[card].PID)).Stat()).CPUTime())
		}
		return seconds
	}
	before := used()
	time.Sleep(*idleTime)
	shares := used()
	for i := range shares {
		shares[i] = 100 * (shares[i] - before[i]) / idleTime.Seconds()
	}
	slices.Sort(shares)
	s.T.Logf("over %v an idle daemon takes %.2f%% of a core at the median, and %.2f%% at most", *idleTime, shares[len(shares)/2], slices.Max(shares))
	if *idleTime >= 10*time.Second && slices.Max(shares) >= 1 { // the kernel counts in steps of 10 ms
		s.T.Error("that is not under 1%")
	}
}

// checkSilence checks that a card's frames tell of names only when one changes.
func (s *shelf) checkSilence(card string, node *midplane.Node) {
	const record = "\n    names"
	capture := s.On(card, "capture", "--key", s.Path("chassis.key"))
	// An earlier change may yet be repeated, if the machine is slow.
	var settled int
	s.until("a round of hellos with no names in it", func() bool {
		frames := capture.Stdout.String()
		settled = len(frames)
		return strings.Count(frames[max(strings.LastIndex(frames, record), 0):], " hello ") > len(s.cards)
	})
	time.Sleep(*idleTime)
	if frames := capture.Stdout.String()[settled:]; strings.Contains(frames, record) {
		s.T.Errorf("names are sent though none has changed:\n%.4000s", frames)
	}
	must(node.Listen("news"))
	s.until("a record of the change", func() bool { return strings.Contains(capture.Stdout.String(), `name="news"`) })
	rig.Contains(s.T, capture.Signal(syscall.SIGINT).Exits(0), record)
}
