package soak

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var (
	duration = flag.Duration("duration", 3*time.Second, "how long to go on causing faults")
	seed     = flag.Uint64("seed", 1, "chooses the faults; 0 for any")
	daemons  = flag.Int("daemons", 6, "how many daemons the scale test boots, from 3")

	asApplication = flag.String("as.application", "", "run as the application with this `brief`, not as a test")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *asApplication == "" {
		m.Run()
		return
	}
	var b brief
	check(json.Unmarshal([]byte(*asApplication), &b))
	runApplication(b)
}

// serve runs the applications for as long as work takes, and checks that they
// leave nothing behind in the daemons.
func (c *chassis) serve(work func()) {
	for _, card := range c.cards {
		c.startApplication(card)
	}
	c.settle()
	work()
	c.finish()
	for _, card := range c.cards {
		c.awaitRest(card)
	}
}

// longRun is the least duration in which memory must be shown to be flat.
const longRun = 2 * time.Minute

// acts are the equal parts of a long run, and the cards whose daemons each one
// spares, so that a leak has time to show. Four daemons live for half of the run
// or more, and each side of the pair outlives its mate in one act.
var acts = [][]int{{2, 3}, {0, 2, 3}, {0, 1, 2}, {1, 2}}

// Each scene of an act ends in a rest, with no applications.
const scenesPerAct = 3

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("make soak SEED=%d DURATION=%v", *seed, *duration)
	r := rand.New(rand.NewPCG(*seed, 0))
	c := newChassis(t, lab.Config{Cards: 5, Planes: 2}, load{Pause: 150 * time.Millisecond, Bursts: 300})
	scenes, long := 1, *duration >= longRun
	if long {
		scenes = len(acts) * scenesPerAct
	}
	var lives lives
	round := 0
	for scene := range scenes {
		c.serve(func() {
			for end := time.Now().Add(*duration / time.Duration(scenes)); time.Now().Before(end); round++ {
				if round%20 == 0 {
					c.changeKey()
				}
				c.disturb(r, acts[scene/scenesPerAct])
				c.settle()
			}
		})
		for _, card := range c.cards {
			lives.add(card, c.weigh(card))
		}
		t.Logf("rest %d of %d, after %d rounds", scene+1, scenes, round)
	}
	checked := c.checkMemory(lives)
	for i, card := range c.cards {
		if long && slices.Contains(slices.Concat(acts...), i) && !checked[card] {
			t.Errorf("the memory of %v is unchecked: none of its daemons lived through %d rests", card.Addr, fewestRests)
		}
	}
}

func TestScale(t *testing.T) {
	// Each multicast goes to all, so the pause grows to keep the load on a card the same.
	light := load{Pause: time.Duration(*daemons) * 50 * time.Millisecond, Bursts: 3}
	// With the least memory that is allowed, the heavy multicasts must take turns.
	c := newChassis(t, lab.Config{Cards: max(*daemons, 3)}, light, fmt.Sprint("--message-memory=", midplane.MaxMessage+1<<20))
	c.serve(func() {
		t.Log("every flow from every card has got through")
		// With loss the cards see the messages begin in different orders, so each
		// gives its memory to other ones.
		setLoss := func(share float64) {
			for _, card := range c.cards {
				rig.Must(c, card.Cables[0].SetLoss(share))
			}
		}
		setLoss(0.1)
		for _, card := range c.cards {
			card.application.Tell(orderHeavy)
		}
		time.Sleep(2 * light.Pause)
		setLoss(0)
	})
}
