package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/midplane-net/midplane"
)

// A gate holds up whoever passes it while it is shut.
type gate struct {
	shut    sync.RWMutex
	waiting atomic.Int32
}

func (g *gate) pass() {
	g.waiting.Add(1)
	g.shut.RLock()
	defer g.shut.RUnlock()
	g.waiting.Add(-1)
}

func (r *rig) shut(g *gate) (open func()) {
	g.shut.Lock()
	open = sync.OnceFunc(g.shut.Unlock)
	r.Cleanup(open)
	return open
}

func (r *rig) awaitHeld(g *gate) {
	r.Helper()
	r.until("the gate holds someone up", func() bool { return g.waiting.Load() > 0 })
}

// A task runs until it fails or is stopped.
type task struct {
	done chan struct{}
	err  error
	stop func()
}

func (r *rig) start(run func(context.Context) error) *task {
	ctx, cancel := context.WithCancel(r.ctx)
	t := &task{done: make(chan struct{})}
	t.stop = func() {
		cancel()
		<-t.done
	}
	go func() {
		defer close(t.done)
		t.err = run(ctx)
	}()
	r.Cleanup(cancel)
	return t
}

func (t *task) wait() error {
	<-t.done
	return t.err
}

// failure is nil while the task runs.
func (t *task) failure() error {
	select {
	case <-t.done:
		return fmt.Errorf("a task has ended: %w", t.err)
	default:
		return nil
	}
}

// crash takes a node away without a word to the others.
func (r *rig) crash(node *midplane.Node) {
	r.Helper()
	r.ok(r.cut(node))
	_ = r.shutDown(node) // it cannot deliver what it has
	r.ok(r.restore(node))
}

// A ledger's state is the numbers from 1 to last, so a gap or an overlap shows.
type ledger struct {
	*midplane.Group
	sync.Mutex
	last    uint64
	padding int
}

func (l *ledger) entry(n uint64) []byte {
	return append(binary.BigEndian.AppendUint64(nil, n), make([]byte, l.padding)...)
}

func (l *ledger) capture() iter.Seq[[]byte] {
	last := l.last
	return func(yield func([]byte) bool) {
		for n := uint64(1); n <= last && yield(l.entry(n)); {
			n++
		}
	}
}

func (l *ledger) extend(ctx context.Context, count int) (err error) {
	for i := 0; i < count && err == nil; i++ {
		l.Lock()
		if err = l.Send(ctx, l.entry(l.last+1)); err == nil {
			l.last++
		}
		l.Unlock()
	}
	return err
}

func (r *rig) ledger(node *midplane.Node, members []midplane.Addr, options ...midplane.Option) *ledger {
	r.Helper()
	l := &ledger{padding: 100}
	l.Lock()
	defer l.Unlock()
	l.Group = r.group(node, members, append(options, midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: l.capture}))...)
	ending, err := l.Resumed(r.ctx)
	r.ok(err)
	l.last = ending.Last
	return l
}

// A ledgerCopy is a mirror's table.
type ledgerCopy struct {
	*task
	gate
	last   atomic.Uint64
	synced atomic.Bool
	resets atomic.Int32
}

func (c *ledgerCopy) Reset() {
	c.synced.Store(false)
	c.last.Store(0)
	c.resets.Add(1)
}

func (c *ledgerCopy) Synced(uint64) { c.synced.Store(true) }

func (c *ledgerCopy) Apply(entry []byte) error {
	c.pass()
	if n, due := binary.BigEndian.Uint64(entry), c.last.Add(1); n != due {
		return fmt.Errorf("got entry %d, want %d", n, due)
	}
	return nil
}

func (r *rig) mirrorInto(node *midplane.Node, c *ledgerCopy) *ledgerCopy {
	c.task = r.start(func(ctx context.Context) error { return node.Mirror(ctx, "fib", c) })
	return c
}

func (r *rig) mirror(node *midplane.Node) *ledgerCopy { return r.mirrorInto(node, new(ledgerCopy)) }

// stuckMirror returns one that is in the middle of its snapshot until open.
func (r *rig) stuckMirror(node *midplane.Node) (c *ledgerCopy, open func()) {
	r.Helper()
	c = new(ledgerCopy)
	open = r.shut(&c.gate)
	r.awaitHeld(&r.mirrorInto(node, c).gate)
	return c, open
}

func (r *rig) inStep(l *ledger, copies ...*ledgerCopy) {
	r.Helper()
	for _, c := range copies {
		r.until("a mirror is in step", func() bool {
			r.ok(c.failure())
			return c.synced.Load() && c.last.Load() == l.last
		})
	}
}

// madeGood also expects every loss to be forgiven.
func (r *rig) madeGood(l *ledger, copies ...*ledgerCopy) {
	r.Helper()
	r.inStep(l, copies...)
	r.until("nothing counts as lost", func() bool { return l.Flush(r.ctx) == nil })
}

func (r *rig) resetsAre(c *ledgerCopy, want int32) {
	r.Helper()
	if got := c.resets.Load(); got != want {
		r.Fatalf("the table was reset %d times, want %d", got, want)
	}
}

func TestMirrorsJoinWithNoGapAndNoOverlap(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		steady := r.mirror(b)
		l := r.ledger(a, addrs("1.2.1"))
		r.inStep(l, steady)
		r.ok(l.extend(r.ctx, 300))

		late := r.mirror(c)
		r.ok(l.Add(r.ctx, c.Addr()))
		r.madeGood(l, steady, late) // on an idle group

		r.ok(r.setLoss(0.02))
		for range 2 {
			late.stop()
			r.spawn(func() error { return l.extend(r.ctx, 300) })
			late = r.mirror(c)
			r.join()
			r.madeGood(l, steady, late)
		}

		r.ok(errors.Join(r.setLoss(0), r.cut(c), l.extend(r.ctx, 100)))
		r.fails(l.Flush(r.ctx), midplane.ErrLost, "1.3.1")
		r.ok(errors.Join(r.restore(c), l.extend(r.ctx, 300)))
		r.madeGood(l, steady, late)
		r.resetsAre(steady, 1)
	})
}

func TestAMirrorGetsStateThatWasNeverSent(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		c, l := r.mirror(b), &ledger{last: 3}
		l.Group = r.group(a, addrs("1.2.1"), midplane.WithSnapshots(midplane.SnapshotSource{Lock: l, Capture: l.capture}))
		r.ok(errors.Join(l.extend(r.ctx, 1), l.Flush(r.ctx)))
		if r.ok(c.failure()); c.last.Load() != 4 {
			r.Fatalf("after a flush the mirror has %d entries", c.last.Load())
		}
	})
}

func TestASnapshotHoldsNobodyUp(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		steady, first := r.mirror(b), r.mirror(c)
		l := r.ledger(a, addrs("1.2.1", "1.3.1"), midplane.WithStallTime(midplane.Forever))
		r.ok(l.extend(r.ctx, 10))
		r.madeGood(l, steady, first)
		first.stop()
		stuck, open := r.stuckMirror(c)
		r.ok(l.extend(r.ctx, 4000))
		r.inStep(l, steady)
		r.fails(l.Flush(r.briefly()), context.DeadlineExceeded)
		open()
		r.madeGood(l, stuck)
	})
}

func TestALossIsForgivenEvenWhileAnotherMemberLags(t *testing.T) {
	r := daemonRig(t)
	a, b, c := r.threeCards()
	slow, first := r.mirror(b), r.mirror(c)
	l := r.ledger(a, addrs("1.2.1", "1.3.1"))
	r.madeGood(l, slow, first)
	first.stop()
	open := r.shut(&slow.gate)
	r.ok(l.extend(r.ctx, 10))
	r.awaitHeld(&slow.gate)
	restarted := r.mirror(c)
	r.inStep(l, restarted)
	r.fails(l.Flush(r.briefly()), context.DeadlineExceeded)
	open()
	r.madeGood(l, slow, restarted)
}

func TestAMirrorThatCannotCatchUpIsTold(t *testing.T) {
	r := daemonRig(t)
	node := r.node("1.1.1")
	first := r.mirror(node)
	l := r.ledger(node, addrs("1.1.1"))
	l.padding = 1 << 20
	r.ok(l.extend(r.ctx, 1))
	r.madeGood(l, first)
	first.stop()
	stuck, open := r.stuckMirror(node)
	r.ok(l.extend(r.ctx, 66))
	r.until("all is set aside", func() bool { return memberOf(l.Sender, "1.1.1").Consumed == l.last })
	open()
	r.fails(stuck.wait(), midplane.ErrCannotCatchUp)
}

func TestAMirrorSaysWhyItCannotGoOn(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	_, err := a.NewGroup("fib", nil, midplane.WithSnapshots(midplane.SnapshotSource{}))
	r.fails(err, nil, "both Lock and Capture")

	first, bare := r.mirror(b), &ledger{Group: r.group(a, addrs("1.2.1")), last: 1}
	r.ok(bare.extend(r.ctx, 1))
	r.fails(first.wait(), nil, "got entry 2, want 1")
	r.fails(r.mirror(b).wait(), nil, "missed message 1")
	_ = bare.Close() // with that loss

	first = r.mirror(b)
	l := r.ledger(a, addrs("1.2.1"))
	r.ok(l.extend(r.ctx, 1))
	r.madeGood(l, first)
	first.stop()
	l.Lock()
	l.padding = midplane.MaxMessage
	l.Unlock()
	r.fails(r.mirror(b).wait(), nil, "cannot send a snapshot", "split it")
}

func TestMirrorsFollowTheNextPublisher(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		nodes := r.nodes("1.1.1", "1.1.2", "1.2.1", "1.3.1")
		cards := addrs("1.2.1", "1.3.1")
		steady, first := r.mirror(nodes[2]), r.mirror(nodes[3])
		l := r.ledger(nodes[0], cards, midplane.WithResume())
		r.madeGood(l, steady, first)
		r.ok(l.extend(r.ctx, 500))

		r.switchOver(nodes[0], nodes[1])
		l = r.ledger(nodes[1], cards, midplane.WithResume())
		if l.last != 500 {
			r.Fatalf("resumed after %d", l.last)
		}
		r.ok(l.extend(r.ctx, 4000))
		r.madeGood(l, steady, first)
		r.resetsAre(first, 1)

		first.stop()
		stuck, open := r.stuckMirror(nodes[3])
		r.ok(errors.Join(l.extend(r.ctx, 100), r.cut(nodes[1])))
		r.awaitRole(nodes[0], midplane.Active)
		open()
		l = r.ledger(nodes[0], cards, midplane.WithResume())
		r.ok(l.extend(r.ctx, 100))
		r.madeGood(l, steady, stuck)
		r.resetsAre(steady, 1)
	})
}

func TestAFreshPublisherStartsMirrorsAfresh(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		c := r.mirror(card)
		for round := range 4 {
			l := r.ledger(active, addrs("1.2.1"))
			r.ok(l.extend(r.ctx, 10+round))
			r.madeGood(l, c)
			// The next begins while much of this stream is still to come.
			open := r.shut(&c.gate)
			for l.TrySend(l.entry(l.last+1)) == nil {
				l.last++
			}
			r.switchOver(active, standby)
			active, standby = standby, active
			open()
		}
	})
}

func TestAMirrorOutlivesDaemons(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	source, sink := r.share(a), r.share(b)
	publisher, card := r.client(source), r.client(sink)
	c := r.mirror(card)
	l := r.ledger(publisher, addrs("1.2.1"))
	r.ok(l.extend(r.ctx, 1000))
	r.madeGood(l, c)

	open := r.shut(&c.gate)
	r.kill(sink)
	r.ok(l.extend(r.ctx, 1))
	r.awaitDropped(l.Group)
	sink = r.revive(sink)
	r.awaitHeld(&c.gate)
	r.kill(sink) // in the middle of the snapshot
	r.revive(sink)
	open()
	r.ok(l.extend(r.ctx, 100))
	r.madeGood(l, c)

	r.kill(source)
	r.revive(source)
	r.ok(l.extend(r.ctx, 100))
	if r.madeGood(l, c); l.last != 1201 {
		t.Fatalf("the ledger ends at %d", l.last)
	}
}

func TestClosingTheNodeLeavesAMirrorItsMessagesInHand(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		c, l := r.mirror(b), r.ledger(a, addrs("1.2.1"))
		r.madeGood(l, c)
		open := r.shut(&c.gate)
		r.ok(l.extend(r.ctx, 1))
		r.awaitHeld(&c.gate)
		r.ok(b.Close())
		open()
		if r.fails(c.wait(), midplane.ErrClosed); c.last.Load() != 1 {
			r.Errorf("it has applied %d entries", c.last.Load())
		}
	})
}
