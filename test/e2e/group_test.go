package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

func TestEveryMemberGetsTheWholeStreamThroughLoss(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		r.ok(r.setLoss(0.05))
		group := r.group(a, addrs("1.1.1", "1.2.1", "1.3.1"))
		r.transfer(group.Sender, 1, 5000, r.subscribe(a), r.subscribe(b), r.subscribe(c))
		r.ok(group.Close())
	})
}

func TestTheFirstSendNamesWhoIsMissing(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		group, early := r.group(a, addrs("1.2.1", "1.3.1", "1.4.1")), r.subscribe(b)
		r.fails(group.TrySend(nil), midplane.ErrWouldBlock)
		r.until("one member has joined and one has refused", func() bool {
			return memberOf(group.Sender, "1.2.1").Joined && strings.Contains(memberOf(group.Sender, "1.3.1").Reason, "no application")
		})
		_ = r.names(group.Send(r.briefly(), []byte("too soon")), context.DeadlineExceeded,
			midplane.Shortfall{Addr: addr("1.3.1")}, midplane.Shortfall{Addr: addr("1.4.1")})
		r.silent(early)

		r.transfer(group.Sender, 1, 10, early, r.subscribe(c), r.subscribe(r.node("1.4.1")))
	})
}

func TestMembersComeAndGo(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		group, first := r.group(a, addrs("1.2.1")), r.subscribe(b)
		r.transfer(group.Sender, 1, 10, first)

		_ = r.names(group.Add(r.briefly(), c.Addr()), context.DeadlineExceeded, midplane.Shortfall{Addr: c.Addr()})
		second := r.subscribe(c)
		r.ok(group.Add(r.ctx, c.Addr()))
		r.send(group.Sender, 11, 20)
		r.gap(second, 1, 10)
		r.consume(second, 11, 20)

		r.until("the first member has them too", func() bool { return memberOf(group.Sender, "1.2.1").Received == 20 })
		r.ok(group.Remove(b.Addr()))
		r.ok(group.Flush(r.ctx))
		r.transfer(group.Sender, 21, 30, second)
		r.consume(first, 11, 20)

		r.ok(group.Add(r.ctx, b.Addr()))
		r.send(group.Sender, 31, 40)
		r.gap(first, 21, 30)
		r.consume(first, 31, 40)
		r.consume(second, 31, 40)
		r.ok(group.Close())
		r.fails(group.Add(r.ctx, a.Addr()), midplane.ErrClosed)
	})
}

func TestAFailedAddLeavesTheGroupAsItWas(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		group, first := r.group(a, addrs("1.2.1")), r.subscribe(b)
		r.fails(group.Add(r.briefly(), b.Addr(), b.Addr().Node(), addr("1.4")), context.DeadlineExceeded, "1.4.1")
		r.transfer(group.Sender, 1, 10, first)
		if members := group.Stream().Members; len(members) != 1 {
			r.Fatalf("the members are %+v", members)
		}

		// Nor does it undo another that still waits.
		r.spawn(func() error { return group.Add(r.ctx, c.Addr()) })
		r.until("the member is awaited", func() bool { return memberOf(group.Sender, "1.3.1").Awaited })
		r.fails(group.Add(r.briefly(), c.Addr()), context.DeadlineExceeded)
		second := r.subscribe(c)
		r.join()
		r.gap(second, 1, 10)
		r.transfer(group.Sender, 11, 20, first, second)
	})
}

func TestALogicalMemberIsItsProcessorsThatAreUp(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		group, onActive := r.group(card, addrs("1.1", "1.2")), r.subscribe(active)
		onCard := r.subscribe(card)
		r.transfer(group.Sender, 1, 100, onActive, r.subscribe(standby), onCard)
		r.ok(r.shutDown(standby))
		r.until("the standby is gone", func() bool { return !r.peer(card, standby.Addr()).Up })
		r.transfer(group.Sender, 101, 200, onActive, onCard)
	})
}

func TestEachSubscriberGetsEveryMessage(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		group, quick, slow := r.group(a, addrs("1.2.1")), r.subscribe(b), r.subscribe(b)
		r.send(group.Sender, 1, 100)
		r.consume(quick, 1, 100)
		_ = r.names(group.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: b.Addr(), First: 1, Last: 100})
		r.consume(slow, 1, 100)
		r.ok(group.Flush(r.ctx))

		late := r.subscribe(b)
		r.send(group.Sender, 101, 110)
		r.gap(late, 1, 100)
		r.consume(late, 101, 110)
		r.consume(quick, 101, 110)
		r.ok(slow.Close())
		_ = r.names(group.Flush(r.ctx), midplane.ErrLost, midplane.Shortfall{Addr: b.Addr(), First: 101, Last: 110, Lost: true})
	})
}

func TestARestartedSubscriberIsToldOfTheGap(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		group, sub := r.group(a, addrs("1.2.1")), r.subscribe(b)
		r.transfer(group.Sender, 1, 5, sub)
		r.ok(sub.Close())
		r.send(group.Sender, 6, 9)
		missed := midplane.Shortfall{Addr: b.Addr(), First: 6, Last: 9, Lost: true}
		_ = r.names(group.Flush(r.ctx), midplane.ErrLost, missed)

		sub = r.subscribe(b)
		r.until("the member has rejoined", func() bool { return memberOf(group.Sender, "1.2.1").Joined })
		r.send(group.Sender, 10, 12)
		r.gap(sub, 1, 9)
		r.consume(sub, 10, 12)
		r.forgive(group.Sender, missed)
		r.ok(group.Flush(r.ctx))
		r.ok(group.Close())
	})
}

func TestASlowMemberHoldsBackOnlyItsOwnStream(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		group, sub := r.group(a, addrs("1.2.1"), midplane.WithStallTime(midplane.Forever)), r.subscribe(b)
		size := fixedSize(8000)
		sent := r.fill(group.Sender, size)
		_ = r.names(group.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: b.Addr(), First: 1, Last: sent})
		if blocked := group.Stream().Blocked; !strings.Contains(blocked, "1.2.1") {
			r.Errorf("the stream says that it is held up by %q", blocked)
		}
		r.transfer(r.connect(a, "1.2"), 1, 2000, r.listen(b))
		r.ok(size.consume(r.ctx, sub, 1, sent))
		r.ok(group.Flush(r.ctx))
	})
}

func TestPoliciesDropAMemberThatDoesNotConsume(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]midplane.Option{
		"stall": {midplane.WithStallTime(time.Second)},
		"lag":   {midplane.WithStallTime(midplane.Forever), midplane.WithMaxLag(time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryBackend(t, func(r *rig) {
				a, b, c := r.threeCards()
				group, healthy, stuck := r.group(a, addrs("1.2.1", "1.3.1"), options...), r.subscribe(b), r.subscribe(c)
				r.send(group.Sender, 1, 100)
				r.consume(healthy, 1, 100)
				r.forgive(group.Sender, midplane.Shortfall{Addr: c.Addr(), First: 1, Last: 100, Lost: true})
				if event := r.awaitEvent(a, inspect.MemberDropped); event.Addr != c.Addr() || event.Stream != "fib" {
					r.Errorf("the sender reported %+v", event)
				}
				r.awaitEvent(c, inspect.MemberDropped)

				r.catchUp(stuck, 1, 100)
				r.awaitEvent(a, inspect.MemberRejoined)
				r.transfer(group.Sender, 101, 200, healthy, stuck)
			})
		})
	}
}

func TestASilentMemberIsDroppedAndRejoinsAfterAGap(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		group, stays, leaves := r.group(a, addrs("1.2.1", "1.3.1")), r.subscribe(b), r.subscribe(c)
		r.transfer(group.Sender, 1, 10, stays, leaves)
		r.ok(r.cut(c))
		r.send(group.Sender, 11, 20)
		r.consume(stays, 11, 20)
		r.forgive(group.Sender, midplane.Shortfall{Addr: c.Addr(), First: 11, Last: 20, Lost: true})

		r.ok(r.restore(c))
		r.awaitEvent(a, inspect.MemberRejoined)
		r.send(group.Sender, 21, 21)
		r.gap(leaves, 11, 20)
		r.consume(leaves, 21, 21)
		r.consume(stays, 21, 21)
		r.ok(group.Flush(r.ctx))
	})
}

func TestEachAckConditionWorksAlone(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub := r.subscribe(b)
		r.ok(r.setLoss(0.1))
		for _, conditions := range []midplane.Option{
			midplane.WithAckConditions(7, 0, 0),
			midplane.WithAckConditions(0, 5*time.Millisecond, 0),
			midplane.WithAckConditions(0, 0, midplane.Elevated),
			midplane.WithAckConditions(0, 0, 0),
		} {
			group := r.group(a, addrs("1.2.1"), conditions)
			r.send(group.Sender, 1, 500)
			r.consume(sub, 1, 500)
			r.until("the sender knows, with no flush", func() bool { return memberOf(group.Sender, "1.2.1").Consumed == 500 })
			r.ok(group.Close())
		}
	})
}

func TestManyGroupsRunBothWaysAtOnce(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		for i := range 16 {
			name := fmt.Sprint("table-", i)
			group, sendErr := a.NewGroup(name, []midplane.Addr{b.Addr()})
			sub, receiveErr := b.Subscribe(name)
			r.ok(errors.Join(sendErr, receiveErr))
			size := fixedSize(10 + i)
			r.spawn(func() error {
				return errors.Join(size.send(r.ctx, group.Sender, 1, 200), group.Flush(r.ctx), group.Close())
			})
			r.spawn(func() error { return size.consume(r.ctx, sub, 1, 200) })
			a, b = b, a
		}
		r.join()
		r.awaitNoStreams(a, b)
	})
}

func (r *rig) awaitNoStreams(nodes ...*midplane.Node) {
	r.Helper()
	for _, node := range nodes {
		r.until("every stream is forgotten", func() bool {
			streams, err := node.Streams()
			r.ok(err)
			return len(streams) == 0
		})
	}
}

func TestANodeHolds1024Groups(t *testing.T) {
	r := newRig(t, newMemoryFabric(t))
	a, b := r.twoCards()
	sub := r.subscribe(b)
	groups := make([]*midplane.Group, 1024)
	for i := range groups {
		groups[i] = r.group(a, addrs("1.2.1"), midplane.WithQueueSize(64<<10), midplane.WithStallTime(midplane.Forever))
		r.transfer(groups[i].Sender, 1, 1, sub)
	}
	for _, group := range groups {
		r.send(group.Sender, 2, 2)
	}
	streams := map[uint64]bool{}
	for range groups {
		streams[r.next(sub, 2).Stream] = true
	}
	if len(streams) != len(groups) {
		t.Errorf("messages came in %d streams", len(streams))
	}
	r.ok(a.Close())
}
