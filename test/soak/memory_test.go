package soak

import (
	"slices"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// fewestRests is the shortest life in which a leak can be told from warming up.
const fewestRests = 6

// A life is the memory of one daemon, each time that it was at rest.
type life struct {
	card                     *card
	daemon                   *rig.Process
	residentKiB, liveHeapKiB []int
}

type lives []*life

func (all *lives) add(on *card, u usage) {
	i := slices.IndexFunc(*all, func(l *life) bool { return l.daemon == on.daemon })
	if i < 0 {
		i, *all = len(*all), append(*all, &life{card: on, daemon: on.daemon})
	}
	l := (*all)[i]
	l.residentKiB, l.liveHeapKiB = append(l.residentKiB, u.residentKiB), append(l.liveHeapKiB, u.liveHeapKiB)
}

// weigh measures a daemon at rest once it has collected its garbage, which the
// measuring itself brings about.
func (c *chassis) weigh(on *card) usage {
	// One may have begun already, and a sync.Pool lets go only at the second.
	const collections = 3
	u := c.measure(on)
	for until := u.collections + collections; u.collections < until; {
		u = c.measure(on)
	}
	return u
}

// growth is how far the least of a life's last third is above the most of its
// first, so that no passing peak counts.
func growth(samples []int) int {
	third := len(samples) / 3
	return slices.Min(samples[len(samples)-third:]) - slices.Max(samples[:third])
}

// checkMemory judges every daemon that lived long enough, and returns their cards.
func (c *chassis) checkMemory(all lives) map[*card]bool {
	checked := map[*card]bool{}
	for _, l := range all {
		if len(l.residentKiB) < fewestRests {
			continue
		}
		checked[l.card] = true
		flat := func(what string, samples []int, spareKiB int) {
			c.Logf("%s of %v at rest: %v KiB", what, l.card.Addr, samples)
			if grown := growth(samples); grown > spareKiB {
				c.Errorf("%s of %v has grown by %d KiB", what, l.card.Addr, grown)
			}
		}
		flat("the live heap", l.liveHeapKiB, 1<<10)
		// The runtime gives freed memory back in its own time.
		flat("the resident memory", l.residentKiB, 32<<10)
	}
	return checked
}

func TestOnlyLastingGrowthCounts(t *testing.T) {
	for name, test := range map[string]struct {
		samples []int
		want    int
	}{
		"warming up":  {[]int{1, 5, 5, 5, 5, 5}, 0},
		"a late peak": {[]int{5, 5, 5, 9, 5, 9}, 0},
		"a leak":      {[]int{1, 2, 3, 4, 5, 6}, 3},
	} {
		if got := growth(test.samples); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
