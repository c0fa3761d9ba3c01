package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// awaitNames waits until a node lists that many names with the prefix.
func (r *rig) awaitNames(node *midplane.Node, prefix string, count int) {
	r.Helper()
	r.until(fmt.Sprint(node.Addr(), " lists ", count, " names"), func() bool {
		directory, err := node.Names(r.ctx, prefix)
		return err == nil && len(directory.Names) == count
	})
}

func (r *rig) publishTo(node *midplane.Node, options ...midplane.Option) *midplane.Group {
	r.Helper()
	group, err := node.Publish(r.ctx, "fib", options...)
	r.ok(err)
	return group
}

func TestAWatchOfNamesBeginsWithTheStateAndFollowsIt(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		const odd = "fib\xff\n"
		r.listen(b)
		first := r.subscribe(b)
		r.awaitNames(a, "", 2)
		changes := pullUntil(r, a.WatchNames(r.ctx, "fib"))
		expect := func(want string) {
			r.Helper()
			var got []string
			change := changes(func(midplane.NameChange) bool { return true })
			for i, n := range slices.Concat(change.Added, change.Removed) {
				got = append(got, fmt.Sprint(i < len(change.Added), " ", n.Name, " ", n.Kind, " ", n.Addr))
			}
			if fmt.Sprint(got) != "["+want+"]" {
				r.Fatalf("got %q, want %q", got, want)
			}
		}
		expect("true fib subscription 1.2.1")
		second := r.subscribe(b)
		r.ok(first.Close()) // which changes nothing
		_, err := c.Listen(odd)
		r.ok(err)
		expect("true " + odd + " service 1.3.1")
		r.ok(second.Close())
		expect("false fib subscription 1.2.1")
		r.ok(r.cut(c))
		expect("false " + odd + " service 1.3.1")
		r.ok(r.restore(c))
		expect("true " + odd + " service 1.3.1")
		r.ok(r.shutDown(c))
		expect("false " + odd + " service 1.3.1")
	})
}

func TestANameGoesWithItsProcessAndComesBackWithItsDaemon(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	near, far := r.share(a), r.share(b)
	changes := pullUntil(r, r.client(near).WatchNames(r.ctx, ""))
	if change := changes(func(midplane.NameChange) bool { return true }); len(change.Added) > 0 {
		t.Fatalf("got %+v", change)
	}
	r.kill(near)
	r.revive(near)
	r.listen(r.client(far))
	added := changes(func(c midplane.NameChange) bool { return len(c.Added) == 1 }).Added[0]
	r.ok(b.Evict(added.PID))
	changes(func(c midplane.NameChange) bool { return slices.Equal(c.Removed, []inspect.Name{added}) })
}

func TestNamesPastTheLimitAreRefused(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	var err error
	count := -1
	for ; err == nil; count++ {
		_, err = b.Listen(fmt.Sprintf("%0*d", midplane.MaxName, count))
	}
	if r.fails(err, midplane.ErrLimit, "at most 2048 names"); count < midplane.MaxNames-1 { // one may be the node's own
		t.Fatalf("it took %d names", count)
	}
	r.awaitNames(a, "", count)
}

func TestAnOpenGroupIsForWhoeverSubscribes(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		group := r.publishTo(a)
		r.transfer(group.Sender, 1, 2) // to nobody

		early := r.subscribe(b)
		r.awaitNames(a, "fib", 1)
		r.send(group.Sender, 3, 3)
		r.gap(early, 1, 2)
		r.consume(early, 3, 3)
		late, own := r.subscribe(c), r.subscribe(a)
		r.awaitNames(a, "fib", 3)
		r.gap(late, 1, 3)
		r.gap(own, 1, 3)
		r.transfer(group.Sender, 4, 2000, early, late, own)

		r.ok(own.Close()) // having had all
		r.awaitNames(a, "fib", 2)
		r.send(group.Sender, 2001, 2002)
		r.consume(early, 2001, 2002)
		r.consume(late, 2001, 2001)
		r.ok(late.Close())
		r.awaitNames(a, "fib", 1)
		r.send(group.Sender, 2003, 2003)
		r.consume(early, 2003, 2003)
		r.forgive(group.Sender, midplane.Shortfall{Addr: c.Addr(), First: 2002, Last: 2002, Lost: true})
		r.transfer(group.Sender, 2004, 2005, early)
		r.ok(group.Close())
	})
}

func TestAnOpenGroupGoesOnWithoutACardThatIsGone(t *testing.T) {
	r := daemonRig(t)
	a, b, c := r.threeCards()
	stays, goes := r.subscribe(b), r.subscribe(c)
	r.awaitNames(a, "fib", 2)
	group := r.publishTo(a)
	r.transfer(group.Sender, 1, 1, stays, goes)
	r.ok(r.cut(c))
	r.awaitNames(a, "fib", 1)
	r.transfer(group.Sender, 2, 5, stays)
	r.ok(r.restore(c))
	r.gap(goes, 2, 5)
	r.transfer(group.Sender, 6, 6, stays, goes)
}

func TestAConnectionToAnyMovesOnWhenItsInstanceGoes(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		conn := r.connect(a, "any")
		r.send(conn, 1, 3)
		r.fails(conn.Flush(r.briefly()), context.DeadlineExceeded, "no instance listens")

		instance := r.listenFor(b, midplane.AsInstance())
		_, err := b.Listen("alarms")
		r.fails(err, midplane.ErrNameInUse)
		for i, node := range []*midplane.Node{b, c, a} {
			id := uint64(i + 1)
			if m := r.next(instance, id); m.Repeat != (i > 0) {
				r.Fatalf("message %d has Repeat %v", id, m.Repeat)
			}
			next := r.listenFor(node, midplane.AsInstance())
			r.send(conn, id+3, id+3)
			r.hold(instance, 3)
			r.silent(next)
			r.ok(instance.Close())
			instance = next
		}
		r.resume(instance, 4, 6)
		r.ok(conn.Close())
	})
}

func TestAConnectionToAnyLeavesACardThatIsCutOff(t *testing.T) {
	r := daemonRig(t)
	a, b, c := r.threeCards()
	conn, first := r.connect(a, "any"), r.listen(b)
	r.transfer(conn, 1, 2, first)
	second := r.listen(c)
	r.ok(r.cut(b))
	r.send(conn, 3, 4)
	r.resume(second, 3, 4)
	r.ok(conn.Flush(r.ctx))
}

func TestCallsToAnyAreSpreadAndAvoidTheStuck(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		var counts [3]atomic.Int32
		for i, node := range []*midplane.Node{b, b, c} {
			r.answer(r.listenFor(node, midplane.AsInstance()), func(midplane.Message) { counts[i].Add(1) })
		}
		r.awaitNames(a, "alarms", 3)
		conn := r.connect(a, "any")
		for range 30 {
			r.ok(callEcho(r.ctx, conn, "ping"))
		}
		for i := range counts {
			if count := counts[i].Load(); count != 10 {
				r.Errorf("instance %d had %d calls", i, count)
			}
		}

		stuck := r.listenFor(c, midplane.AsInstance())
		r.awaitNames(a, "alarms", 4)
		calls := r.start(func(ctx context.Context) (err error) {
			for range 4 {
				err = errors.Join(err, callEcho(ctx, conn, "one is held"))
			}
			return err
		})
		r.hold(stuck, 1)
		for range 10 {
			r.ok(callEcho(r.ctx, conn, "not behind it"))
		}
		r.ok(errors.Join(stuck.Close(), calls.wait(), conn.Close()))
		r.until("its connections are closed", func() bool {
			streams, err := a.Streams()
			return err == nil && !slices.ContainsFunc(streams, func(s inspect.Stream) bool { return s.Outgoing })
		})
	})
}

func TestWhatCannotBeFoundByNameIsRefused(t *testing.T) {
	r := daemonRig(t)
	node := r.node("1.1.1")
	_, err := node.Datagrams(midplane.Any, "alarms")
	r.fails(err, nil, "only a connection")
	_, err = node.NewGroup("fib", addrs("any"))
	r.fails(err, nil, "cannot be a member")
	_, err = node.Publish(r.ctx, "midplane/fib")
	r.fails(err, nil, "not in the directory")
	_, err = node.Publish(r.ctx, "fib", midplane.AsProcessor(), midplane.WithResume())
	r.fails(err, nil, "cannot speak for its processor")
	_, err = node.SubscribeContext(r.ctx, "fib", midplane.AsInstance())
	r.fails(err, nil, "only a listener")
}
