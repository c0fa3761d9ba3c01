package e2e

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
)

// exits are the ways out of a loop. Each runs body on one item, and leaves.
var exits = map[string]func(*rig, *midplane.Receiver, func(midplane.Message, error)){
	"break": func(r *rig, receiver *midplane.Receiver, body func(midplane.Message, error)) {
		for m, err := range receiver.Messages(r.ctx) {
			body(m, err)
			break
		}
	},
	"return": func(r *rig, receiver *midplane.Receiver, body func(midplane.Message, error)) {
		for m, err := range receiver.Messages(r.ctx) {
			body(m, err)
			return
		}
	},
	"goto": func(r *rig, receiver *midplane.Receiver, body func(midplane.Message, error)) {
		for m, err := range receiver.Messages(r.ctx) {
			body(m, err)
			goto out
		}
		r.Error("the loop ended by itself")
	out:
	},
	"panic": func(r *rig, receiver *midplane.Receiver, body func(midplane.Message, error)) {
		defer func() {
			if got := recover(); got != "the handler failed" {
				r.Errorf("recovered %v", got)
			}
		}()
		for m, err := range receiver.Messages(r.ctx) {
			body(m, err)
			panic("the handler failed")
		}
	},
}

func TestLeavingALoopConsumesOnlyWhatIsAcknowledged(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		for sender, receiver := range map[*midplane.Sender]*midplane.Receiver{
			r.connect(a, "1.2"):               r.listen(b),
			r.group(a, addrs("1.2.1")).Sender: r.subscribe(b),
		} {
			id := uint64(0)
			for how, leave := range exits {
				id++
				r.send(sender, id, id)
				leave(r, receiver, func(m midplane.Message, err error) { r.ok(errors.Join(err, mixedSizes.check(m, id))) })
				_ = r.names(sender.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: b.Addr(), First: id, Last: id})
				leave(r, receiver, func(m midplane.Message, err error) {
					if r.ok(errors.Join(err, mixedSizes.check(m, id))); !m.Repeat {
						r.Errorf("after %s, the message came again with no flag", how)
					}
					r.ok(receiver.Ack(m))
					r.ok(sender.Flush(r.ctx)) // it counts at once
				})
			}
			r.transfer(sender, id+1, id+1, receiver)
		}
	})
}

// The caller has acted on the answer, so the request must not be handled again.
func TestLeavingALoopConsumesARequestOnlyIfItIsAnswered(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		for how, leave := range exits {
			r.spawn(func() error { return callEcho(r.ctx, conn, how) })
			leave(r, svc, func(_ midplane.Message, err error) { r.ok(err) })
			leave(r, svc, func(m midplane.Message, err error) { r.ok(errors.Join(err, svc.Reply(r.ctx, m, m.Data, nil))) })
			r.join()
			r.ok(conn.Flush(r.ctx))
		}
	})
}

// A program that returns the gap, mends it and loops again must get past it.
func TestAGapComesAgainOnlyAfterAPanic(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		group := r.group(a, nil)
		r.transfer(group.Sender, 1, 5)
		sub := r.subscribe(b)
		r.ok(group.Add(r.ctx, b.Addr()))
		r.send(group.Sender, 6, 6)
		for _, how := range []string{"panic", "return"} {
			exits[how](r, sub, func(_ midplane.Message, err error) { r.fails(err, nil, "missed messages 1 to 5") })
		}
		r.consume(sub, 6, 6)
		r.ok(group.Flush(r.ctx))
	})
}

func TestLateAcknowledgementsDoNotDisturbALoop(t *testing.T) {
	const count = 3000
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub, group := r.subscribe(b), r.group(a, addrs("1.2.1"))
		r.sendIDs(group.Sender, 1, count)
		var acking sync.WaitGroup
		want := uint64(1)
		for m, err := range sub.Messages(r.ctx) {
			if r.ok(err); m.ID != want {
				r.Fatalf("got message %d, want %d", m.ID, want)
			}
			if want++; m.ID == count {
				break
			}
			acking.Go(func() { _ = sub.Ack(m) })
		}
		acking.Wait()
		r.until("all but the last are consumed", func() bool { return memberOf(group.Sender, "1.2.1").Consumed == count-1 })
		_ = r.names(group.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: b.Addr(), First: count, Last: count})
	})
}
