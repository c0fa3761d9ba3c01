package e2e

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"weak"

	"go.uber.org/goleak"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/wire"
)

// answer echoes each request, except those that say to fail or to ignore.
func (r *rig) answer(receiver *midplane.Receiver, each func(midplane.Message)) {
	r.start(func(ctx context.Context) error {
		for m, err := range receiver.Messages(ctx) {
			if err != nil {
				continue
			}
			switch each(m); string(m.Data) {
			case "ignore":
			case "fail":
				_ = receiver.Reply(ctx, m, nil, errors.New("no such route")) // the caller is the judge
			default:
				_ = receiver.Reply(ctx, m, m.Data, nil)
			}
		}
		return nil
	})
}

func anyMessage(midplane.Message) {}

func callEcho(ctx context.Context, conn *midplane.Sender, request string) error {
	reply, err := conn.Call(ctx, []byte(request))
	if err == nil && string(reply) != request {
		return fmt.Errorf("the reply to %.20q is %.20q", request, reply)
	}
	return err
}

func TestEachOutcomeOfACall(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn := r.connect(a, "1.2")
		r.fails(callEcho(r.ctx, r.connect(a, "1.9", midplane.WithHoldTime(1)), "lost"), midplane.ErrNotDelivered)
		r.fails(callEcho(r.briefly(), conn, "early"), midplane.ErrOutcomeUnknown, "deadline")
		receiver := r.listen(b)
		early := r.hold(receiver, 1)[0]
		r.ok(receiver.Reply(r.ctx, early, nil, nil))
		r.fails(receiver.Reply(r.ctx, early, nil, nil), nil, "already answered")
		r.ok(receiver.Ack(early))

		r.answer(receiver, anyMessage)
		r.fails(callEcho(r.ctx, conn, "ignore"), midplane.ErrNoReply)
		r.ok(errors.Join(callEcho(r.ctx, conn, ""), callEcho(r.ctx, conn, string(payloadOf(1, 300_000)))))
		if remote, ok := errors.AsType[*midplane.RemoteError](callEcho(r.ctx, conn, "fail")); !ok || remote.From != b.Addr() || remote.Text != "no such route" {
			r.Fatalf("got %v", remote)
		}
		room := append(make([]byte, 0, 16), "re: "...)
		if reply, err := conn.AppendCall(r.ctx, room, []byte("ping")); err != nil || string(reply) != "re: ping" || &reply[0] != &room[0] {
			r.Fatalf("got %q, %v, or the reply is not in the room", reply, err)
		}
		_, err := conn.Call(r.ctx, payloadOf(1, midplane.MaxMessage))
		r.fails(err, midplane.ErrTooLarge)
		_, err = r.group(a, nil).Call(r.ctx, nil)
		r.fails(err, nil, "only a connection")
	})
}

func TestConcurrentCallsCrossSwitchovers(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		var handled, answered atomic.Int64
		for _, node := range []*midplane.Node{active, standby} {
			r.answer(r.listen(node), func(midplane.Message) { handled.Add(1) })
		}
		conn := r.connect(card, "1.1")
		var over atomic.Bool
		for caller := range 8 {
			r.spawn(func() (err error) {
				for i := 0; err == nil && !over.Load(); i++ {
					err = callEcho(r.ctx, conn, fmt.Sprint(caller, i))
					answered.Add(1)
				}
				return err
			})
		}
		for range 6 {
			r.switchOver(active, standby)
			before := answered.Load()
			r.until("calls are answered", func() bool { return answered.Load() > before+20 })
		}
		over.Store(true)
		if r.join(); handled.Load() != answered.Load() {
			r.Fatalf("%d calls were handled %d times", answered.Load(), handled.Load())
		}
	})
}

func TestACallIsRepeatedAfterATakeover(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		var repeat atomic.Bool
		r.answer(r.listen(standby), func(m midplane.Message) { repeat.Store(m.Repeat) })
		conn, doomed := r.connect(card, "1.1"), r.listen(active)
		r.spawn(func() error { return callEcho(r.ctx, conn, "again") })
		r.hold(doomed, 1)
		r.ok(r.cut(active))
		if r.join(); !repeat.Load() {
			r.Fatal("the request is not flagged as a repeat")
		}
	})
}

func TestAskHasAnOutcomeForEachMember(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		r.answer(r.subscribe(b), anyMessage)
		r.mirror(b) // which leaves the answer to its neighbour
		silent, group := r.subscribe(c), r.group(a, addrs("1.2.1", "1.3.1"))
		ask := func(ctx context.Context, request string, third error) (second midplane.Outcome) {
			r.Helper()
			outcomes, err := group.Ask(ctx, []byte(request))
			if r.ok(err); len(outcomes) != 2 || outcomes[0].Addr != b.Addr() || outcomes[1].Addr != c.Addr() || !errors.Is(outcomes[1].Err, third) {
				r.Fatalf("the outcomes of %q are %v, want the last to be %v", request, outcomes, third)
			}
			return outcomes[0]
		}
		r.spawn(func() error {
			_, err := nextOf(r.ctx, silent)
			return err
		})
		if got := ask(r.ctx, "ping", midplane.ErrNoReply); string(got.Reply) != "ping" || got.Err != nil {
			r.Fatalf("got %v", got)
		}
		r.join()
		r.spawn(func() error {
			_, err := silent.Receive(r.ctx, make([]midplane.Message, 1))
			return errors.Join(err, r.cut(c))
		})
		r.fails(ask(r.ctx, "fail", midplane.ErrOutcomeUnknown).Err, nil, "no such route")
		// A member that is dropped may still hear the group, until it has said otherwise.
		r.ok(errors.Join(silent.Close(), r.restore(c)))
		r.until("it has refused", func() bool { return memberOf(group.Sender, "1.3.1").Reason == wire.ReasonNoReceiver.String() })
		r.until("a request falls between two offers", func() bool { // during one, the outcome is rightly unknown
			outcomes, err := group.Ask(r.ctx, []byte("ignore"))
			r.ok(err)
			r.fails(outcomes[0].Err, midplane.ErrNoReply)
			return errors.Is(outcomes[1].Err, midplane.ErrNotDelivered)
		})
	})
}

func TestAnAskWaitsOnlyIfAnotherSubscriberMayAnswer(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		r.answer(r.listen(b), anyMessage)
		conn, deaf, group := r.connect(a, "1.2"), r.subscribe(b), r.group(a, addrs("1.2.1"))
		askAndIgnore := func(ctx context.Context, want error) {
			r.spawn(func() error {
				outcomes, err := group.Ask(ctx, nil)
				if err == nil && !errors.Is(outcomes[0].Err, want) {
					r.Errorf("the outcome is %v, want %v", outcomes[0], want)
				}
				return err
			})
			r.ok(deaf.Ack(r.hold(deaf, 1)[0]))
			r.ok(callEcho(r.ctx, conn, "this reply follows the word that the other has none"))
		}
		ctx, cancel := context.WithCancel(r.ctx)
		askAndIgnore(ctx, midplane.ErrNoReply)
		cancel()
		r.join()

		second := r.subscribe(b)
		askAndIgnore(r.ctx, nil)
		r.gap(second, 1, 1)
		m := r.hold(second, 1)[0]
		r.ok(errors.Join(second.Reply(r.ctx, m, nil, nil), second.Ack(m)))
		r.join()
	})
}

func TestCallsOutliveDaemons(t *testing.T) {
	r := patientRig(t)
	a, b := r.twoCards()
	near, far := r.share(a), r.share(b)
	caller := r.client(near)
	conn, receiver := r.connect(caller, "1.2"), r.listen(r.client(far))
	call := func(request string) *task {
		return r.start(func(ctx context.Context) error { return callEcho(ctx, conn, request) })
	}
	echo := func(m midplane.Message) { r.ok(receiver.Reply(r.ctx, m, m.Data, nil)) }

	first := call("first")
	m := r.hold(receiver, 1)[0]
	echo(m)
	r.ok(errors.Join(receiver.Ack(m), first.wait(), conn.Flush(r.ctx)))
	second := call("second")
	r.hold(receiver, 1)
	r.kill(far)
	r.revive(far)
	again := r.hold(receiver, 1)[0]
	third := call("third") // which gets the place in the inbox that the second had
	echo(r.hold(receiver, 1)[0])
	echo(again)
	r.ok(errors.Join(second.wait(), third.wait()))

	fourth := call("fourth")
	m = r.hold(receiver, 1)[0]
	r.kill(near)
	r.revive(near)
	echo(m)
	r.ok(errors.Join(receiver.Ack(m), fourth.wait()))
	fifth := call("fifth")
	echo(r.hold(receiver, 1)[0])
	r.ok(fifth.wait())
}

// A timer that is left would keep its node from being collected.
func TestCloseLeavesNoGoroutineAndNoTimer(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var nodes []weak.Pointer[midplane.Node]
	t.Run("use", func(t *testing.T) {
		r := newRig(t, memoryFabric{midplanetest.New()})
		active, standby, card := r.pairAndCard()
		r.answer(r.listen(active), anyMessage)
		r.ok(callEcho(r.ctx, r.connect(card, "1.1"), "ping"))
		counter := r.firstCounter(active)
		r.counter(standby)
		r.awaitProtected(counter, true)
		first := r.mirror(card)
		l := r.ledger(active, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 10))
		r.madeGood(l, first)
		first.stop()
		r.stuckMirror(card)
		for _, node := range []*midplane.Node{active, standby, card} {
			_ = node.Close() // the snapshot is lost
			nodes = append(nodes, weak.Make(node))
		}
		r.ok(r.fabric.(memoryFabric).chassis.Close())
		r.cancel()
		r.fabric = nil
	})
	r := newRig(t, nil)
	var cancel func()
	r.ctx, cancel = context.WithTimeout(r.ctx, testTimeout/10)
	defer cancel()
	for _, node := range nodes {
		r.until("the node is collected", func() bool {
			runtime.GC()
			return node.Value() == nil
		})
	}
}
