package e2e

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
)

// bulky returns a ledger whose snapshot is several times its connection's queue.
func bulky() *ledger { return &ledger{last: 3000, padding: 1000} }

func TestAGroupThatHasSentNothingGivesASnapshot(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		c, l := r.mirror(b), &ledger{last: 3}
		l.Group = r.group(a, addrs("1.2.1"), midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: l.capture}))
		r.inStep(l, c)
	})
}

// A slowCopy dawdles in one function of each snapshot.
type slowCopy struct {
	ledgerCopy
	dawdle func(in string)
}

func (c *slowCopy) Reset() {
	c.dawdle("Reset")
	c.ledgerCopy.Reset()
}

func (c *slowCopy) Apply(entry []byte) error {
	if c.last.Load() == 0 {
		c.dawdle("Apply")
	}
	return c.ledgerCopy.Apply(entry)
}

func (c *slowCopy) Synced(id uint64) {
	c.dawdle("Synced")
	c.ledgerCopy.Synced(id)
}

func TestASlowFunctionRestartsNoSnapshot(t *testing.T) {
	const longerThanAStall = 12 * time.Second
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		for _, slow := range []string{"Reset", "Apply", "Synced", "Capture", "the iterator"} {
			r.spawn(func() error {
				dawdle := func(in string) {
					if in == slow {
						time.Sleep(longerThanAStall)
					}
				}
				l, c := bulky(), &slowCopy{dawdle: dawdle}
				var captures atomic.Int32
				capture := func() iter.Seq[[]byte] {
					if captures.Add(1) > 1 {
						r.Errorf("a slow %s restarted its snapshot", slow)
						r.cancel()
					}
					dawdle("Capture")
					items := l.capture()
					return func(yield func([]byte) bool) {
						dawdle("the iterator")
						items(yield)
					}
				}
				c.task = r.start(func(ctx context.Context) error { return b.Mirror(ctx, slow, c) })
				group, err := a.NewGroup(slow, addrs("1.2.1"), midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: capture}))
				for l.Group = group; err == nil && !c.synced.Load(); time.Sleep(100 * time.Millisecond) {
					err = errors.Join(l.extend(r.ctx, 1), c.failure())
				}
				if err != nil {
					return err
				}
				if err = l.Flush(r.ctx); c.last.Load() != l.last {
					r.Errorf("with a slow %s the mirror has %d of %d entries", slow, c.last.Load(), l.last)
				}
				return err
			})
		}
		r.join()
	})
}

// countedLedger also counts the copies of its state that are in use.
func (r *rig) countedLedger(node *midplane.Node, members []midplane.Addr) (*ledger, *atomic.Int32) {
	l, copies := bulky(), new(atomic.Int32)
	l.Group = r.group(node, members, midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: func() iter.Seq[[]byte] {
		copies.Add(1)
		items := l.capture()
		return func(yield func([]byte) bool) {
			defer copies.Add(-1)
			items(yield)
		}
	}}))
	return l, copies
}

func TestStalledMirrorsKeepNoOtherFromItsSnapshot(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		first := r.mirror(b)
		l, _ := r.countedLedger(a, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 1))
		r.madeGood(l, first)
		var stalled []*ledgerCopy
		var wake []func()
		for range 5 {
			c, open := r.stuckMirror(b)
			stalled, wake = append(stalled, c), append(wake, open)
		}
		r.inStep(l, r.mirror(b))
		for i, c := range stalled {
			wake[i]()
			r.inStep(l, c)
			r.resetsAre(c, 1)
		}
	})
}

func TestAMirrorThatHasGoneHoldsNoCopy(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		first := r.mirror(b)
		l, copies := r.countedLedger(a, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 1))
		r.madeGood(l, first)
		r.until("the first copy is let go", func() bool { return copies.Load() == 0 })
		if r.stuckMirror(b); copies.Load() != 1 {
			r.Fatalf("a snapshot uses %d copies", copies.Load())
		}
		r.ok(r.cut(b))
		r.until("no copy is in use", func() bool { return copies.Load() == 0 })
	})
}

func TestAFlushWaitsForTheSnapshotOfAGroupThatHasSentNothing(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		for _, options := range [][]midplane.Option{nil, {midplane.WithResume()}} {
			// The mirror is known to be there, since it has followed a first publisher.
			c, first := r.mirror(b), r.ledger(a, addrs("1.2.1"))
			r.madeGood(first, c)
			r.ok(first.Close())

			l := &ledger{last: 3}
			l.Group = r.group(a, addrs("1.2.1"), append(options, midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: l.capture}))...)
			r.caughtUp(l, c)
			r.ok(l.Close())
			c.stop()
		}
	})
}

func TestAFlushNamesAnAbsentMemberThoughNothingWasSent(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, _ := r.twoCards()
		for _, options := range [][]midplane.Option{nil, {midplane.WithResume()}} {
			l := r.ledger(a, addrs("1.7.1"), options...)
			r.fails(l.Flush(r.ctx), midplane.ErrLost, "1.7.1 has not joined")
			r.fails(l.Close(), midplane.ErrLost, "1.7.1 has not joined")
		}
	})
}

// A drippingCopy takes a while over each message.
type drippingCopy struct {
	applied atomic.Int32
	synced  atomic.Bool
}

func (*drippingCopy) Reset()          {}
func (c *drippingCopy) Synced(uint64) { c.synced.Store(true) }

func (c *drippingCopy) Apply([]byte) error {
	time.Sleep(10 * time.Millisecond)
	c.applied.Add(1)
	return nil
}

func TestCloseWaitsForASnapshotThatIsMoving(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		c := new(drippingCopy)
		r.start(func(ctx context.Context) error { return b.Mirror(ctx, "slow", c) })
		capture := func() iter.Seq[[]byte] { return slices.Values(slices.Repeat([][]byte{make([]byte, 1000)}, 300)) }
		group, err := a.NewGroup("slow", addrs("1.2.1"), midplane.WithSnapshots(midplane.SnapshotSource{Lock: new(sync.Mutex), Capture: capture}))
		r.ok(err)
		r.until("the snapshot has begun", func() bool { return c.applied.Load() > 0 })
		r.ok(group.Close())
		if !c.synced.Load() {
			r.Errorf("Close returned after %d of 300 messages", c.applied.Load())
		}
	})
}
