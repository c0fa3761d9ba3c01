package e2e

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/midplane-net/midplane"
)

// repeats expects the next message to have that id, and to be flagged.
func (r *rig) repeats(receiver *midplane.Receiver, id uint64) midplane.Message {
	r.Helper()
	m := r.next(receiver, id)
	if !m.Repeat {
		r.Fatalf("message %d came again with no flag", id)
	}
	return m
}

func TestAPanicOrPutBackConsumesNothing(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		r.send(conn, 1, 3)
		func() {
			defer func() {
				if got := recover(); got != "the handler failed" {
					r.Errorf("recovered %v", got)
				}
			}()
			for _, err := range svc.Messages(r.ctx) {
				r.ok(err)
				panic("the handler failed")
			}
		}()
		_ = r.names(conn.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: addr("1.2.1"), First: 1, Last: 3})
		r.repeats(svc, 1)

		tries := 0
		for m, err := range svc.Messages(r.ctx) {
			if r.ok(errors.Join(err, mixedSizes.check(m, 2))); m.Repeat != (tries > 0) {
				r.Errorf("try %d has Repeat %v", tries, m.Repeat)
			}
			svc.PutBack()
			if tries++; tries == 3 {
				break
			}
		}
		r.repeats(svc, 2)
		r.consume(svc, 3, 3)
		r.ok(conn.Flush(r.ctx))
	})
}

// Messages that share a frame take a short way through the loop.
func TestALoopStopsExactlyInTheMiddleOfAFrame(t *testing.T) {
	const count = 3000
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		sub, group := r.subscribe(b), r.group(a, addrs("1.2.1"))
		r.sendIDs(group.Sender, 1, count)

		want, again := uint64(1), false
		loop := func() {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			defer func() {
				if got := recover(); got != nil && got != "the handler failed" {
					panic(got)
				}
			}()
			for m, err := range sub.Messages(ctx) {
				if ctx.Err() != nil {
					r.fails(err, context.Canceled)
					return
				}
				if r.ok(err); m.ID != want || string(m.Data) != strconv.FormatUint(want, 10) || m.Repeat != again {
					r.Fatalf("got message %d, %q, with Repeat %v; want %d with %v", m.ID, m.Data, m.Repeat, want, again)
				}
				switch again = !again && (want%11 == 0 || want%13 == 0 || want%19 == 0); {
				case again && want%11 == 0:
					sub.PutBack()
					continue
				case again && want%19 == 0:
					return
				case again:
					panic("the handler failed")
				case want%17 == 0:
					cancel()
				}
				if want++; want%7 == 0 || want == count {
					r.ok(sub.Ack(m))
					break
				}
			}
		}
		for want < count {
			loop()
			r.ok(r.ctx.Err())
		}
		r.until("all but the last are consumed", func() bool { return memberOf(group.Sender, "1.2.1").Consumed == count-1 })
		_ = r.names(group.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: addr("1.2.1"), First: count, Last: count})
	})
}

func TestAckConsumesABatchCumulatively(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, svc := r.connection()
		r.send(conn, 1, 100)
		batch := r.hold(svc, 100)
		_ = r.names(conn.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: addr("1.2.1"), First: 1, Last: 100})
		r.ok(svc.Ack(batch[39]))
		r.ok(svc.Ack(batch[9]))
		r.until("the sender knows", func() bool { return conn.Stream().Members[0].Consumed == 40 })
		for i, m := range batch[40:] {
			r.ok(mixedSizes.check(m, uint64(41+i)))
		}
		r.spawn(func() error { return svc.Ack(batch[99]) })
		r.ok(conn.Flush(r.ctx))
		r.join()
	})
}

func TestReceiveReturnsAGapAlone(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		group := r.group(a, nil)
		r.transfer(group.Sender, 1, 5)
		sub := r.subscribe(b)
		r.ok(group.Add(r.ctx, b.Addr()))
		r.send(group.Sender, 6, 8)
		n, err := sub.Receive(r.ctx, make([]midplane.Message, 10))
		if gap, ok := errors.AsType[*midplane.GapError](err); !ok || n != 0 || gap.From != a.Addr() || gap.First != 1 || gap.Last != 5 {
			r.Fatalf("got %d messages and error %v", n, err)
		}
		r.ok(sub.Ack(r.hold(sub, 3)[2]))
		r.ok(group.Flush(r.ctx))
	})
}

func TestTheNextListenerGetsWhatWasNotConsumed(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn, svc := r.connect(a, "1.2"), r.listen(b)
		r.send(conn, 1, 10)
		held := r.hold(svc, 5)
		r.ok(svc.Ack(held[2]))
		r.ok(svc.Close())
		r.fails(svc.Ack(held[4]), midplane.ErrClosed)

		svc = r.listen(b)
		if m := r.repeats(svc, 4); m.Stream != held[3].Stream {
			r.Errorf("the stream was %d, and is %d", held[3].Stream, m.Stream)
		}
		r.repeats(svc, 5)
		r.resume(svc, 6, 10)
		r.ok(conn.Flush(r.ctx))
	})
}

func TestARestartedProcessorGetsWhatWasNotConsumed(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn, svc := r.connect(a, "1.2"), r.listen(b)
		r.transfer(conn, 1, 3, svc)
		r.send(conn, 4, 6)
		r.hold(svc, 1)
		r.ok(r.shutDown(b))
		svc = r.listen(r.node("1.2.1"))
		r.repeats(svc, 4)
		r.resume(svc, 5, 6)
		r.ok(conn.Flush(r.ctx))
	})
}

func TestClosingFromInsideALoopKeepsTheMessageValid(t *testing.T) {
	t.Parallel()
	for _, what := range []string{"receiver", "node"} {
		t.Run(what, func(t *testing.T) {
			onEveryBackend(t, func(r *rig) {
				a, b := r.twoCards()
				conn, svc := r.connect(a, "1.2"), r.listen(b)
				r.send(conn, 1, 1)
				var last error
				for m, err := range svc.Messages(r.ctx) {
					if last = err; err == nil {
						r.ok(map[string]func() error{"receiver": svc.Close, "node": b.Close}[what]())
						r.ok(mixedSizes.check(m, 1))
					}
				}
				r.fails(last, midplane.ErrClosed)
				if what == "receiver" {
					r.ok(conn.Flush(r.ctx))
					r.listen(b)
				}
			})
		})
	}
}

func TestClosingFromElsewhereEndsEveryWait(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		node := r.node("1.1.1")
		svc, sub := r.listen(node), r.subscribe(node)
		ended := make(chan error, 1)
		read := func(receiver *midplane.Receiver) {
			waiting := make(chan struct{})
			go func() {
				for _, err := range receiver.Messages(r.ctx) {
					if err != nil {
						ended <- err
					} else {
						close(waiting)
					}
				}
			}()
			select {
			case <-waiting:
			case err := <-ended:
				r.Fatal(err)
			}
		}

		conn := r.connect(node, "1.1")
		r.send(conn, 1, 1)
		read(svc)
		_, err := svc.Receive(r.ctx, make([]midplane.Message, 1))
		r.fails(err, nil, "already in use")
		r.ok(conn.Flush(r.ctx))
		r.ok(svc.Close())
		r.fails(<-ended, midplane.ErrClosed)

		r.send(r.group(node, addrs("1.1")).Sender, 1, 1)
		read(sub)
		r.ok(node.Close())
		r.fails(<-ended, midplane.ErrClosed)

		r.ok(node.Close())
		r.fails(conn.Send(r.ctx, nil), midplane.ErrClosed)
		_, err = node.Listen("alarms")
		r.fails(err, midplane.ErrClosed)
		_, err = node.Connect(addr("1.2"), "alarms")
		r.fails(err, midplane.ErrClosed)
		_, err = node.Status()
		r.fails(err, midplane.ErrClosed)
		for _, err := range node.WatchRole(r.ctx) {
			r.fails(err, midplane.ErrClosed)
		}
	})
}
