package e2e

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

func TestASubscriberThatMissedTheEndOfAStreamIsTold(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, _ := r.threeCards()
		sub, group := r.subscribe(b), r.group(a, addrs("1.2.1"))
		r.transfer(group.Sender, 1, 100, sub)
		r.ok(r.cut(b))
		r.send(group.Sender, 101, 200)
		r.fails(group.Flush(r.ctx), midplane.ErrLost)
		r.fails(group.Close(), midplane.ErrLost)
		r.ok(r.restore(b))
		r.gap(sub, 101, 200)
		if lost := r.status(a).Counters["messages_lost"]; lost != 100 || len(r.events(a, inspect.MessagesLost)) == 0 {
			r.Errorf("the sender's card has counted %d lost messages, or has no event", lost)
		}
	})
}

func TestAProcessorThatBootsIntoAMemberNodeIsNamedByFlush(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub, group := r.subscribe(b), r.group(a, addrs("1.2"))
		r.transfer(group.Sender, 1, 1, sub)
		mate := r.node("1.2.2")
		r.until("the sender knows of the mate", func() bool { return r.peer(a, mate.Addr()).Up })
		r.send(group.Sender, 2, 2)
		r.consume(sub, 2, 2)
		r.forgive(group.Sender, midplane.Shortfall{Addr: mate.Addr(), First: 2, Last: 2, Lost: true})
	})
}

func TestMessagesOutliveTheirSenderUntilAListenerComes(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn := r.connect(a, "1.2")
		r.send(conn, 1, 3)
		r.fails(conn.Close(), midplane.ErrLost, "has not consumed messages 1 to 3")
		r.consume(r.listen(b), 1, 3)
		r.awaitNoStreams(a, b)
	})
}

func TestCloseWaitsForAListenerThatIsSlow(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		r.transfer(conn, 1, 1, svc)
		r.send(conn, 2, 2)
		r.spawn(func() error {
			time.Sleep(1500 * time.Millisecond)
			return mixedSizes.consume(r.ctx, svc, 2, 2)
		})
		r.ok(conn.Close())
	})
}

func TestFlushReportsDatagramsThatNeverLeft(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		datagrams, err := r.node("1.1.1").Datagrams(addr("1.9.1"), "alarms")
		r.ok(err)
		r.send(datagrams, 1, 2)
		r.forgive(datagrams, midplane.Shortfall{Addr: addr("1.9.1"), First: 1, Last: 2, Lost: true})
		r.ok(datagrams.Flush(r.ctx))
	})
}

func TestAddWaitsOnlyForItsOwnMembers(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		r.subscribe(b)
		group := r.group(a, addrs("1.9.1"))
		r.ok(group.Add(r.ctx, addr("1.2")))
		_ = r.names(group.Add(r.briefly(), addr("1.8.1")), context.DeadlineExceeded, midplane.Shortfall{Addr: addr("1.8.1")})
	})
}

func TestAGroupThatResumesGoesOnWithoutADeadMember(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub, group := r.subscribe(b), r.group(a, addrs("1.2.1", "1.9.1"), midplane.WithResume())
		r.send(group.Sender, 1, 1)
		r.catchUp(sub, 1, 1) // a pause of the machine may have made it absent too
		r.fails(group.Flush(r.ctx), midplane.ErrLost, "1.9.1 may have missed message 1")
	})
}

func TestOptionsThatWouldDoNothingAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, newMemoryFabric(t))
	node, to := r.node("1.1.1"), addr("1.2")
	hold, stall, lag := midplane.WithHoldTime(time.Second), midplane.WithStallTime(time.Second), midplane.WithMaxLag(time.Second)
	_, err := node.NewGroup("fib", nil, hold)
	r.fails(err, nil, "a group stream has no hold time")
	_, err = node.Connect(to, "alarms", lag)
	r.fails(err, nil, "a connection stream has no maximum lag")
	for _, option := range []midplane.Option{hold, stall, lag, midplane.WithAckConditions(1, 0, 0), midplane.WithResume()} {
		_, err = node.Datagrams(to, "alarms", option)
		r.fails(err, nil)
	}
}

// It is not parallel, since it weighs the whole heap.
func TestMemoryForManySendersOfTheLargestMessageIsBounded(t *testing.T) {
	const senders = 12
	r := newRig(t, newMemoryFabric(t))
	a, b := r.twoCards()
	svc, size := r.listen(b), fixedSize(midplane.MaxMessage)
	liveHeap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	message, before := size.payload(1), liveHeap()
	ctx, cancel := context.WithCancel(r.ctx)
	var taken atomic.Int32
	for range senders {
		conn := r.connect(a, "1.2", midplane.WithStallTime(time.Millisecond))
		r.spawn(func() error {
			if err := conn.Send(ctx, message); !errors.Is(err, context.Canceled) {
				taken.Add(1)
				return err
			}
			return nil
		})
	}
	r.hold(svc, 2)
	time.Sleep(time.Second) // for the others to take whatever they can
	// Two at each end, the copies that are in hand, and the queues.
	if grown := liveHeap() - before; grown > 7*midplane.MaxMessage || taken.Load() > 2 {
		t.Errorf("the heap has grown by %d MiB, and %d messages were taken", grown>>20, taken.Load())
	}
	cancel()
	r.join()
}
