package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

func TestEachFormOfAddressReachesItsProcessor(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		one, two := r.listen(active), r.listen(standby)
		toActive, toStandby, toSide := r.connect(card, "1.1"), r.connect(card, "1.1.standby"), r.connect(card, "1.1.2")
		r.transfer(toActive, 1, 10, one)
		r.transfer(toStandby, 1, 10, two)
		r.transfer(toSide, 1, 10, two)
		r.transfer(r.connect(active, "1.1.standby"), 1, 10, two)
		r.transfer(r.connect(standby, "1.1"), 1, 10, one)

		r.ok(standby.Switchover(r.ctx))
		r.transfer(toActive, 11, 20, two)
		r.transfer(toStandby, 11, 20, one)
		r.transfer(toSide, 11, 20, two)
	})
}

func TestSwitchoversUnderLoadConsumeEachMessageOnce(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		r.ok(r.setLoss(0.02))
		conn, mates := r.connect(card, "1.1"), []*midplane.Node{active, standby}
		var mu sync.Mutex
		var consumed uint64
		for _, mate := range mates {
			svc := r.listen(mate)
			r.spawn(func() error {
				for m, err := range svc.Messages(r.ctx) {
					if err != nil {
						break // the flush notices if this is too soon
					}
					mu.Lock()
					consumed++
					err = mixedSizes.check(m, consumed)
					mu.Unlock()
					if err != nil {
						return err
					}
					if m.Repeat {
						return fmt.Errorf("message %d is flagged as a repeat", m.ID)
					}
				}
				return nil
			})
		}
		const rounds, each = 10, 1000
		before := r.status(active).Term
		for round := range uint64(rounds) {
			r.send(conn, round*each+1, (round+1)*each)
			r.switchOver(mates[round/2%2], mates[1-round/2%2])
		}
		r.ok(conn.Flush(r.ctx))
		after := r.status(active).Term
		r.cancel()
		if r.join(); consumed != rounds*each || after != before+rounds {
			r.Errorf("%d messages were consumed, and the term went from %d to %d", consumed, before, after)
		}
	})
}

func TestTheOldActivesTailArrivesFirst(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		sub, old := r.subscribe(card), r.group(active, addrs("1.2"))
		size := fixedSize(8000)
		tail := r.fill(old.Sender, size)
		r.ok(active.Switchover(r.ctx))
		r.fails(old.Send(r.ctx, nil), midplane.ErrNotActive)
		r.fails(old.Close(), midplane.ErrNotActive, "1.2.1 has not consumed") // which goes on all the same

		fresh := r.group(standby, addrs("1.2"))
		r.spawn(func() error { return mixedSizes.send(r.ctx, fresh.Sender, 1, 2) })
		r.ok(size.consume(r.ctx, sub, 1, tail))
		first, second := r.next(sub, 1), r.next(sub, 2)
		if !first.NewSender || second.NewSender || first.From != standby.Addr() || first.Term != r.status(standby).Term {
			r.Errorf("the new active's messages are %+v and %+v", first, second)
		}
		r.join()
	})
}

func TestARestartedSenderIsANewSender(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub := r.subscribe(b)
		r.transfer(r.group(a, addrs("1.2")).Sender, 1, 5, sub)
		r.ok(r.shutDown(a))
		r.send(r.group(r.node("1.1.1"), addrs("1.2")).Sender, 1, 1)
		if m := r.next(sub, 1); !m.NewSender {
			r.Errorf("got %+v", m)
		}
	})
}

func TestHooksRunInOrderOnEachMate(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		svc, conn := r.listen(card), r.connect(active, "1.2")
		ran := make(chan string, 8)
		var removers []func()
		for _, mate := range []*midplane.Node{active, standby} {
			note := func(task string) error {
				status, err := mate.Status()
				ran <- fmt.Sprint(mate.Addr(), " ", task, " as ", status.Role)
				return err
			}
			remove, err := mate.OnSwitchover(midplane.SwitchoverHooks{
				Leaving:  func(ctx context.Context) error { return errors.Join(note("leaves"), mixedSizes.send(ctx, conn, 1, 1)) },
				Arriving: func(context.Context) error { return note("arrives") },
			})
			r.ok(err)
			removers = append(removers, remove)
		}
		r.switchOver(active, standby)
		if m := r.next(svc, 1); m.Role != midplane.Active {
			r.Errorf("the hook's message is %+v", m)
		}
		for _, remove := range removers {
			remove()
		}
		r.ok(active.Switchover(r.ctx))
		var got []string
		for len(ran) > 0 {
			got = append(got, <-ran)
		}
		if want := []string{"1.1.1 leaves as active", "1.1.2 arrives as standby"}; !slices.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAFailedSwitchoverSaysWhyAndTrafficResumes(t *testing.T) {
	t.Parallel()
	refuse := func(context.Context) error { return errors.New("tables out of step") }
	hang := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for name, c := range map[string]struct {
		hooks  midplane.SwitchoverHooks
		reason string
	}{
		"leaving fails":  {midplane.SwitchoverHooks{Leaving: refuse}, "tables out of step"},
		"arriving fails": {midplane.SwitchoverHooks{Arriving: refuse}, "tables out of step"},
		"leaving hangs":  {midplane.SwitchoverHooks{Leaving: hang}, ""},
		"arriving hangs": {midplane.SwitchoverHooks{Arriving: hang}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryBackend(t, func(r *rig) {
				active, standby, card := r.pairAndCard()
				for _, mate := range []*midplane.Node{active, standby} {
					_, err := mate.OnSwitchover(c.hooks)
					r.ok(err)
				}
				conn, svc := r.connect(card, "1.1"), r.listen(active)
				r.transfer(conn, 1, 10, svc)
				r.send(conn, 11, 100)
				r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover, c.reason)
				r.send(conn, 101, 200)
				r.consume(svc, 11, 200)
				r.ok(conn.Flush(r.ctx))
				r.awaitRole(active, midplane.Active)
				r.awaitRole(standby, midplane.Standby)
				r.awaitEvent(active, inspect.SwitchoverFailed)
			})
		})
	}
}

func TestASwitchoverNeedsAMateAndFinishedMessages(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, _, card := r.pairAndCard()
		r.fails(card.Switchover(r.ctx), midplane.ErrSwitchover, "1.2.2")

		conn, svc := r.connect(card, "1.1"), r.listen(active)
		r.send(conn, 1, 1)
		held := r.hold(svc, 1)
		r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover)
		r.ok(svc.Ack(held[0]))
		r.transfer(conn, 2, 10, svc)
	})
}

func TestAStandbyTakesOverAndKeepsTheRole(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		conn, one, two := r.connect(card, "1.1"), r.listen(active), r.listen(standby)
		asActive, term := r.connect(active, "1.2"), r.status(active).Term
		r.transfer(conn, 1, 3, one)
		r.send(conn, 4, 6)
		held := r.hold(one, 1)

		r.ok(r.cut(active))
		if state := r.awaitRole(standby, midplane.Active); state.Term <= term {
			r.Errorf("the term went from %d to %d", term, state.Term)
		}
		r.repeats(two, 4)
		r.resume(two, 5, 6)

		r.ok(r.restore(active))
		r.awaitRole(active, midplane.Standby)
		r.ok(one.Ack(held[0]))
		r.fails(asActive.Send(r.ctx, nil), midplane.ErrNotActive)
		r.transfer(conn, 7, 100, two)
		r.silent(one)
	})
}

func TestOnlyAnExternalArbiterMovesTheRole(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		r.config.ExternalArbiter = true
		active, standby, card := r.pairAndCard()
		r.fails(active.SetRole(midplane.Suspended), nil, "active")
		conn, one, two := r.connect(card, "1.1"), r.listen(active), r.listen(standby)
		r.transfer(conn, 1, 10, one)

		r.ok(standby.SetRole(midplane.Active))
		r.awaitRole(active, midplane.Standby)
		r.until("the card knows", func() bool { return r.peer(card, standby.Addr()).Role == midplane.Active })
		r.transfer(conn, 11, 20, two)

		r.ok(r.cut(standby))
		r.send(conn, 21, 30)
		r.until("the mate is known to be gone", func() bool { return !r.peer(active, standby.Addr()).Up })
		if role := r.status(active).Role; role != midplane.Standby {
			r.Fatalf("the standby made itself %v", role)
		}
		r.ok(active.SetRole(midplane.Active))
		r.resume(one, 21, 30)
		r.ok(conn.Flush(r.ctx))
	})
}

func TestWatchesBeginWithThePresent(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		nextRole, stopRoles := iter.Pull2(standby.WatchRole(ctx))
		defer stopRoles()
		nextPeer, stopPeers := iter.Pull2(card.WatchPeers(ctx))
		defer stopPeers()

		before, err, _ := nextRole()
		if r.ok(err); before.Role != midplane.Standby {
			r.Errorf("the first role is %v", before)
		}
		for _, want := range addrs("1.1.1", "1.1.2") {
			if peer, err, _ := nextPeer(); err != nil || peer.Addr != want || !peer.Up {
				r.Errorf("got %+v and %v, want %v", peer, err, want)
			}
		}

		r.ok(r.shutDown(active))
		if after, err, _ := nextRole(); err != nil || after.Role != midplane.Active || after.Term <= before.Term {
			r.Errorf("after %v came %v and %v", before, after, err)
		}
		for gone := false; !gone; {
			peer, err, _ := nextPeer()
			r.ok(err)
			gone = peer.Addr == active.Addr() && !peer.Up
		}
		cancel()
		_, err, _ = nextRole()
		r.fails(err, context.Canceled)
	})
}
