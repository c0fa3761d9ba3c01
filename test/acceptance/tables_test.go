package acceptance

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
)

var (
	routes    = flag.Uint64("routes", 2000, "how many routes to download")
	downloads = flag.Int("downloads", 1, "how many times to download them")
)

func lineCards() (cards []midplane.Addr) {
	for i := range 8 {
		cards = append(cards, midplane.MustParseAddr(fmt.Sprintf("1.%d.1", 2+i)))
	}
	return cards
}

func TestEveryTableEndsEqualToTheNewActives(t *testing.T) {
	for round := range *downloads {
		t.Run(fmt.Sprint(round+1), download)
	}
}

func download(t *testing.T) {
	cards, both := lineCards(), pair.Processors()
	c := newCrew(t, append(both[:], cards...)...)
	for _, card := range cards {
		c.hire(card, "mirror")
	}
	old := c.hirePair("publish")
	rebootAt, killAt := *routes/10+rand.Uint64N(*routes/5), *routes/2+rand.Uint64N(*routes/5)
	reach := func(id uint64) {
		c.order(old, fmt.Sprint(id+*routes/10)) // so that it is still sending, but cannot finish
		c.await(old, fmt.Sprint("has sent ", id), func(s state) bool { return s.Sent >= id })
	}
	c.order(old.Mate(), fmt.Sprint(updates()))

	reach(rebootAt)
	rebooted := cards[rand.IntN(len(cards))]
	c.processes[rebooted].Kill()
	c.hire(rebooted, "mirror")
	reach(killAt)
	c.processes[old].Kill()

	want := c.await(old.Mate(), "has flushed", func(s state) bool { return s.Done })
	resets := 0
	for _, card := range cards {
		resets += c.await(card, fmt.Sprintf("has the table of %+v", want), func(s state) bool {
			return s.Safe && s.Count == want.Count && s.Digest == want.Digest
		}).Resets
	}
	t.Logf("%d routes on each card; resumed after update %d of %d; tables started again %d times", want.Count, want.Resumed, updates(), resets-len(cards))
}

func updates() uint64 { return *routes / 4 * 5 }

func route(prefix, nextHop uint32) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(prefix)<<32|uint64(nextHop))
}

func scramble(x uint64) uint64 { return rand.NewPCG(x, x).Uint64() }

// feed returns the update with that id: four new routes, and then a change to
// an older one. Next hop zero withdraws it.
func feed(id uint64) []byte {
	newest, random := id-id/5, scramble(id)
	if id%5 != 0 {
		return route(uint32(newest), 1)
	}
	return route(uint32(1+random%newest), uint32(random>>62))
}

// A table keeps its worker's state up to date.
type table struct {
	*worker
	routes map[uint32]uint32
}

func (t *table) Reset() {
	t.routes = map[uint32]uint32{}
	t.update(func(s *state) { s.Count, s.Digest, s.Safe, s.Resets = 0, 0, false, s.Resets+1 })
}

func (t *table) Synced(uint64) { t.update(func(s *state) { s.Safe = true }) }

func (t *table) Apply(update []byte) error {
	prefix, nextHop := binary.BigEndian.Uint32(update), binary.BigEndian.Uint32(update[4:])
	digest := func(nextHop uint32) uint64 { return scramble(uint64(prefix)) * uint64(nextHop) }
	change := digest(nextHop) - digest(t.routes[prefix])
	if t.routes[prefix] = nextHop; nextHop == 0 {
		delete(t.routes, prefix)
	}
	t.update(func(s *state) { s.Count, s.Digest = uint64(len(t.routes)), s.Digest+change })
	return nil
}

func (t *table) capture() iter.Seq[[]byte] {
	routes := maps.Clone(t.routes)
	return func(yield func([]byte) bool) {
		for prefix, nextHop := range routes {
			if !yield(route(prefix, nextHop)) {
				return
			}
		}
	}
}

func mirrorRoutes(w *worker) { check(w.Mirror(w.ctx, "fib", &table{worker: w})) }

// publishRoutes waits to be active, and then sends as far as each order says.
func publishRoutes(w *worker) {
	for now, err := range w.WatchRole(w.ctx) {
		if check(err); now.Role == midplane.Active {
			break
		}
	}
	var lock sync.Mutex
	t := &table{worker: w}
	t.Reset()
	fib, err := w.NewGroup("fib", lineCards(), midplane.WithResume(), midplane.WithSnapshots(midplane.SnapshotSource{Lock: &lock, Capture: t.capture}))
	check(err)

	lock.Lock()
	ending, err := fib.Resumed(w.ctx)
	check(err)
	next := uint64(1)
	for ; next <= ending.Last; next++ {
		check(t.Apply(feed(next)))
	}
	lock.Unlock()

	for next <= updates() && w.orders.Scan() {
		last, err := strconv.ParseUint(w.orders.Text(), 10, 64)
		check(err)
		for ; next <= last; next++ {
			update := feed(next)
			lock.Lock()
			check(errors.Join(fib.Send(w.ctx, update), t.Apply(update)))
			lock.Unlock()
			w.update(func(s *state) { s.Sent = next })
		}
	}
	for err = fib.Flush(w.ctx); errors.Is(err, midplane.ErrLost); err = fib.Flush(w.ctx) {
		time.Sleep(10 * time.Millisecond) // until a snapshot has made the loss good
	}
	check(err)
	w.update(func(s *state) { s.Resumed, s.Done = ending.Last, true })
}
