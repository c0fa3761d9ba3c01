package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// patientRig has a link tolerance that even a busy machine restarts a daemon within.
func patientRig(t *testing.T) *rig {
	r := daemonRig(t)
	r.config.LinkTolerance = 20 * time.Second
	return r
}

// restarts are the ways in which a daemon goes and comes back.
var restarts = map[string]func(*rig, *daemon) *daemon{
	"killed": func(r *rig, d *daemon) *daemon {
		r.fabric.(memoryFabric).chassis.Crash(d.Addr())
		r.kill(d)
		return r.revive(d)
	},
	"stopped": func(r *rig, d *daemon) *daemon {
		d.stop()
		r.ok(d.Close())
		return r.revive(d)
	},
	"served again": func(r *rig, d *daemon) *daemon {
		d.stop()
		return r.shareAt(d.Node, d.socket)
	},
}

func withEachRestart(t *testing.T, test func(r *rig, restart func(*daemon) *daemon)) {
	t.Parallel()
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			r := patientRig(t)
			test(r, func(d *daemon) *daemon { return restart(r, d) })
		})
	}
}

// across has a restart come while messages are queued, in flight and consumed unconfirmed.
func (r *rig) across(restart func(), sender *midplane.Sender, first uint64, receivers ...*midplane.Receiver) (next uint64) {
	r.Helper()
	r.send(sender, first, first+1999)
	for i, receiver := range receivers {
		r.consume(receiver, first, first+uint64(i+1)*300-1)
	}
	restart()
	for i, receiver := range receivers {
		r.spawn(func() error { return mixedSizes.consume(r.ctx, receiver, first+uint64(i+1)*300, first+2999) })
	}
	r.send(sender, first+2000, first+2999)
	r.ok(sender.Flush(r.ctx))
	r.join()
	return first + 3000
}

func TestSendersOutliveTheirDaemon(t *testing.T) {
	withEachRestart(t, func(r *rig, restart func(*daemon) *daemon) {
		a, b, c := r.threeCards()
		d := r.share(a)
		client := r.client(d)
		group, subscribers := r.group(client, addrs("1.1.1", "1.2", "1.3.1")), []*midplane.Receiver{r.subscribe(b), r.subscribe(r.client(d)), r.subscribe(c)}
		conn, listener := r.connect(client, "1.2"), r.listen(b)
		r.transfer(conn, 1, 1, listener)
		r.send(conn, 2, 2)
		before := r.next(listener, 2)
		r.across(func() {
			r.across(func() { d = restart(d) }, conn, 3, listener)
		}, group.Sender, 1, subscribers...)
		r.send(conn, 3003, 3003)
		if after := r.next(listener, 3003); after.Stream != before.Stream || after.NewSender {
			r.Errorf("%+v came after %+v", after, before)
		}
		r.ok(errors.Join(group.Close(), conn.Close()))
	})
}

func TestSubscribersMissNothingOfAQuickRestart(t *testing.T) {
	withEachRestart(t, func(r *rig, restart func(*daemon) *daemon) {
		a, b, c := r.threeCards()
		d := r.share(b)
		subscribers := []*midplane.Receiver{r.subscribe(r.client(d)), r.subscribe(r.client(d)), r.subscribe(c)}
		r.awaitNames(a, "fib", 2)
		group := r.publishTo(a)
		r.across(func() { d = restart(d) }, group.Sender, 1, subscribers...)
		if events := r.events(a, inspect.MessagesLost, inspect.MemberDropped); events != nil {
			r.Errorf("got %+v", events)
		}
	})
}

func TestAMirrorNeedsNoSnapshotAfterAQuickRestart(t *testing.T) {
	withEachRestart(t, func(r *rig, restart func(*daemon) *daemon) {
		a, b := r.twoCards()
		source, sink := r.share(a), r.share(b)
		c, l := r.mirror(r.client(sink)), r.ledger(r.client(source), addrs("1.2.1"))
		for _, d := range []*daemon{nil, sink, source} {
			if r.ok(l.extend(r.ctx, 1000)); d != nil {
				restart(d)
			}
			r.ok(l.extend(r.ctx, 10))
			r.madeGood(l, c)
		}
		if resets := c.resets.Load(); resets != 1 {
			r.Errorf("the mirror was reset %d times", resets)
		}
	})
}

func TestWritersGoOnWhereARestartFindsThem(t *testing.T) {
	r := patientRig(t)
	a, b := r.twoCards()
	d := r.share(a)
	client, listener := r.client(d), r.listen(b)
	claimer, blocked := r.connect(client, "1.2"), r.connect(client, "1.2")
	claim, err := claimer.Claim(r.ctx, 6)
	r.ok(err)
	copy(claim, "bef")
	r.spawn(func() error { return fixedSize(midplane.MaxMessage).send(r.ctx, blocked, 1, 3) })
	r.until("it is in the middle of a message", func() bool { return blocked.Stream().Sent > 0 })

	restarts["killed"](r, d)
	r.until("the client is back", func() bool { _, err := client.Status(); return err == nil })
	r.ok(fixedSize(midplane.MaxMessage).consume(r.ctx, listener, 1, 3))
	copy(claim[3:], "ore")
	r.ok(claimer.Commit(6))
	if m := r.hold(listener, 1)[0]; !bytes.Equal(m.Data, []byte("before")) {
		t.Errorf("got %q", m.Data)
	}
}

func TestCloseWaitsForTheNextDaemon(t *testing.T) {
	r := patientRig(t)
	a, b := r.twoCards()
	d := r.share(a)
	client := r.client(d)
	conn, listener := r.connect(client, "1.2"), r.listenFor(b, midplane.WithEnds())
	r.kill(d)
	r.send(conn, 1, 3)
	closing := r.start(func(context.Context) error { return conn.Close() })
	r.fails(conn.Wait(r.briefly()), context.DeadlineExceeded)
	r.revive(d)
	r.consume(listener, 1, 3)
	r.ok(closing.wait())
	r.ends(listener, midplane.EndError{})
}

func TestALossIsStillReportedAfterARestart(t *testing.T) {
	r := patientRig(t)
	a, b, c := r.threeCards()
	d := r.share(a)
	group, stays, leaves := r.group(r.client(d), addrs("1.2.1", "1.3.1")), r.subscribe(b), r.subscribe(c)
	r.transfer(group.Sender, 1, 2, stays, leaves)
	r.ok(leaves.Close())
	r.send(group.Sender, 3, 4)
	r.consume(stays, 3, 4)
	lost := midplane.Shortfall{Addr: c.Addr(), First: 3, Last: 4, Lost: true}
	_ = r.names(group.Flush(r.ctx), midplane.ErrLost, lost)

	restarts["killed"](r, d)
	r.send(group.Sender, 5, 5)
	r.consume(stays, 5, 5)
	lost.Last = 5
	r.forgive(group.Sender, lost)
	r.ok(group.Flush(r.ctx))
}

func TestOnlyASenderForTheProcessorOutlivesItsRole(t *testing.T) {
	r := patientRig(t)
	active, standby, card := r.pairAndCard()
	d := r.share(active)
	client, logs := r.client(d), r.listen(card)
	forwarder := r.connect(client, "1.2", midplane.AsProcessor())
	r.during(forwarder, logs, func() {
		r.switchOver(active, standby)
		r.switchOver(standby, active)
	})
	bound, err := client.Connect(card.Addr(), "nobody")
	r.ok(errors.Join(err, bound.Send(r.ctx, nil)))

	r.kill(d)
	r.awaitRole(standby, midplane.Active)
	r.revive(d)
	r.fails(r.names(bound.Flush(r.ctx), midplane.ErrNotActive, midplane.Shortfall{Addr: card.Addr(), First: 1, Last: 1, Lost: true}), midplane.ErrLost)
	next := forwarder.Stream().Sent + 1
	r.transfer(forwarder, next, next+10, logs)
}

func (r *rig) listenFor(node *midplane.Node, options ...midplane.ReceiverOption) *midplane.Receiver {
	r.Helper()
	receiver, err := node.ListenContext(r.ctx, "alarms", options...)
	r.ok(err)
	return receiver
}

// ends expects the end of a stream next, whoever it is from.
func (r *rig) ends(receiver *midplane.Receiver, want midplane.EndError) {
	r.Helper()
	m, err := nextOf(r.ctx, receiver)
	got, ok := errors.AsType[*midplane.EndError](err)
	if !ok || !midplane.IsNotice(err) || got.Stream == 0 || got.Died != want.Died || got.Moved != want.Moved || got.MayReturn != want.MayReturn {
		r.Fatalf("got message %d and %v, want %v", m.ID, err, &want)
	}
}

func TestReceiversThatAskAreToldHowAStreamEnded(t *testing.T) {
	for _, dials := range []bool{false, true} {
		t.Run(fmt.Sprint("dials ", dials), func(t *testing.T) {
			r := daemonRig(t)
			a, b := r.twoCards()
			if dials {
				b = r.client(r.share(b))
			}
			d, listener := r.share(a), r.listenFor(b, midplane.WithEnds())
			subscriber, err := b.SubscribeContext(r.ctx, "fib", midplane.WithEnds())
			r.ok(err)
			unasked := r.subscribe(b)
			each := func(node *midplane.Node, end func(...*midplane.Sender), want midplane.EndError) {
				t.Helper()
				conn, group := r.connect(node, "1.2"), r.group(node, addrs("1.2"))
				r.transfer(conn, 1, 3, listener)
				r.transfer(group.Sender, 1, 3, subscriber, unasked)
				end(conn, group.Sender)
				r.ends(listener, want)
				r.ends(subscriber, want)
			}
			each(a, func(all ...*midplane.Sender) { r.ok(errors.Join(all[0].Close(), all[1].Close())) }, midplane.EndError{})
			each(r.client(d), func(...*midplane.Sender) { r.ok(a.Evict(r.clients(d)[0].PID)) }, midplane.EndError{Died: true})
			each(a, func(...*midplane.Sender) { r.ok(r.cut(a)) }, midplane.EndError{Died: true, MayReturn: true})
			r.silent(unasked)
		})
	}
}

func TestAConnectionWithoutHoldEndsWithItsListener(t *testing.T) {
	r := daemonRig(t)
	conn, listener := r.connection(midplane.WithoutHold())
	r.transfer(conn, 1, 1, listener)
	r.ok(listener.Close())
	r.fails(conn.Wait(r.ctx), midplane.ErrLost, "gone")
}

// Only the next life's offer, or the subscriber's own daemon, can know that it was seen.
func TestARevivedGroupFlagsWhatAnEarlierSubscriberHad(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(*rig, *daemon) *daemon{"in the same daemon": func(_ *rig, d *daemon) *daemon { return d }, "in another": restarts["killed"]} {
		t.Run(name, func(t *testing.T) {
			r := patientRig(t)
			a, b := r.twoCards()
			source, sink := r.share(a), r.share(b)
			group, earlier := r.group(r.client(source), addrs("1.2.1")), r.subscribe(r.client(sink))
			r.send(group.Sender, 1, 1)
			r.hold(earlier, 1)
			r.fabric.(memoryFabric).chassis.Crash(source.Addr())
			r.kill(source)
			r.ok(earlier.Close())
			later := r.subscribe(r.client(restart(r, sink)))
			r.revive(source)
			m := r.hold(later, 1)[0]
			if r.ok(later.Ack(m)); m.ID != 1 || !m.Repeat {
				r.Errorf("got %+v, want message 1 as a repeat", m)
			}
			r.ok(group.Close())
		})
	}
}

func TestASlowSubscriberBesideAQuickOneMissesNothingOfARestart(t *testing.T) {
	r := patientRig(t)
	a, b := r.twoCards()
	d := r.share(a)
	group, quick, slow := r.group(r.client(d), addrs("1.2.1")), r.subscribe(b), r.subscribe(b)
	r.send(group.Sender, 1, 10)
	r.consume(quick, 1, 10)
	r.consume(slow, 1, 3)
	restarts["killed"](r, d)
	r.send(group.Sender, 11, 20)
	r.consume(quick, 11, 20)
	r.consume(slow, 4, 20)
	r.ok(group.Flush(r.ctx))
}

func TestASubscriberThatDoesNotComeBackCostsItsNeighbourNothing(t *testing.T) {
	r := daemonRig(t)
	r.config.LinkTolerance = 6 * time.Second
	a, b := r.twoCards()
	d := r.share(b)
	group, stays, goes := r.group(a, addrs("1.2.1")), r.subscribe(r.client(d)), r.subscribe(r.client(d))
	r.transfer(group.Sender, 1, 5, stays, goes)
	r.kill(d)
	r.send(group.Sender, 6, 10)
	r.ok(goes.Close())
	r.revive(d)
	r.consume(stays, 6, 10)
	r.forgive(group.Sender, midplane.Shortfall{Addr: b.Addr(), First: 6, Last: 10, Lost: true})
}

func TestAStreamThatIsClosedDuringARestartEndsCleanly(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"sender", "receiver"} {
		t.Run(victim, func(t *testing.T) {
			r := daemonRig(t)
			r.config.LinkTolerance = 6 * time.Second
			a, b := r.twoCards()
			daemons := map[string]*daemon{"sender": r.share(a), "receiver": r.share(b)}
			near, far := r.client(daemons["sender"]), r.client(daemons["receiver"])
			conn, group, listener := r.connect(near, "1.2"), r.group(near, addrs("1.2.1")), r.listenFor(far, midplane.WithEnds())
			subscriber, err := far.SubscribeContext(r.ctx, "fib", midplane.WithEnds())
			r.ok(err)
			r.transfer(conn, 1, 3, listener)
			r.transfer(group.Sender, 1, 3, subscriber)

			r.fabric.(memoryFabric).chassis.Crash(daemons[victim].Addr())
			r.kill(daemons[victim])
			r.spawn(conn.Close)
			r.spawn(group.Close)
			<-r.briefly().Done()
			r.revive(daemons[victim])
			r.ends(listener, midplane.EndError{})
			r.ends(subscriber, midplane.EndError{})
			r.join()
		})
	}
}

func TestAListenerIsToldThatAStreamHasMovedAndThenNoMore(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		conn, old, next := r.connect(card, "1.1"), r.listenFor(active, midplane.WithEnds()), r.listenFor(standby, midplane.WithEnds())
		r.transfer(conn, 1, 2, old)
		r.switchOver(active, standby)
		r.ends(old, midplane.EndError{Moved: true, MayReturn: true})
		r.transfer(conn, 3, 4, next)
		r.ok(conn.Close())
		r.ends(next, midplane.EndError{})
		r.silent(old)
	})
}
