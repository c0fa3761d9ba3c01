package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// equal checks what a card has told another against what it tells its own.
func equal[T any](r *rig, remote func(context.Context) (T, error), local func() (T, error)) T {
	r.Helper()
	got, err := remote(r.ctx)
	r.ok(err)
	want, err := local()
	if r.ok(err); !reflect.DeepEqual(got, want) {
		r.Fatalf("another card is told\n%+v, and its own\n%+v", got, want)
	}
	return got
}

func TestACardTellsOthersWhatItTellsItsOwn(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		const streams = 20 // too many for one frame
		for i := range streams {
			_, err := b.NewGroup(fmt.Sprint("\"no\xffUTF-8\n", i), nil)
			r.ok(err)
		}
		card := a.Card(addr("1.2"))
		status, err := card.Status(r.ctx)
		own := r.status(b)
		if r.ok(err); status.Addr != b.Addr() || status.Keys != own.Keys || status.Settings != own.Settings || status.Counters["frames_sent"] == 0 {
			r.Errorf("the status is %+v, and not %+v", status, own)
		}
		r.awaitRole(a, midplane.Active)
		r.until("the peers are settled", func() bool { return r.peer(b, a.Addr()).Role == midplane.Active })
		equal(r, card.Peers, b.Peers)
		equal(r, card.Clients, b.Clients)
		if got := equal(r, card.Streams, b.Streams); len(got) != streams {
			r.Errorf("%d streams are shown, of %d: %+v", len(got), streams, got)
		}
	})
}

func TestLookingAtACardThatIsAwayLeavesNoTrace(t *testing.T) {
	t.Parallel()
	f := &dialFabric{memoryFabric: newMemoryFabric(t), t: t}
	r := newRig(t, f)
	a, b := r.twoCards()
	for _, absent := range addrs("1.9.1", "1.9", "1.2.standby") {
		_, err := a.Card(absent).Status(r.ctx)
		r.fails(err, nil, absent.String(), "is not up")
	}
	_, err := a.Card(midplane.Any).Status(r.ctx)
	r.fails(err, nil, "name a processor or a role")

	f.chassis.Block(a.Addr(), b.Addr())
	asking, giveUp := context.WithCancel(r.ctx)
	r.spawn(func() error {
		if _, err := a.Card(b.Addr()).Status(asking); !errors.Is(err, context.Canceled) {
			return fmt.Errorf("asked in vain, with error %w", err)
		}
		return nil
	})
	untraced := func() {
		streams, err := a.Streams()
		r.ok(err)
		clients, err := a.Clients()
		r.ok(err)
		if lost := r.events(a, inspect.MessagesLost); len(streams)+len(clients[0].Handles)+len(lost) > 0 || r.status(a).Counters["messages_lost"] > 0 {
			r.Fatalf("asking shows as %+v, %+v and %+v, or is counted as a loss", streams, clients, lost)
		}
	}
	r.until("the question has left", func() bool { untraced(); return r.peer(a, b.Addr()).Link == "opening" })
	untraced()
	giveUp()
	r.join()

	// Nor is it a loss if nobody waits for an answer any more.
	answer, err := a.Connect(a.Addr(), control.InspectService+"/gone", midplane.WithoutHold())
	r.ok(err)
	r.ok(answer.Send(r.ctx, nil))
	r.fails(answer.Wait(r.ctx), midplane.ErrLost)
	untraced()
	f.chassis.Heal()
}

func TestACardAnswersThroughSwitchoversAndNonsense(t *testing.T) {
	t.Parallel()
	r := newRig(t, newMemoryFabric(t))
	active, standby, card := r.pairAndCard()
	nonsense, err := card.Connect(active.Addr(), control.InspectService)
	r.ok(err)
	for _, message := range []string{"", "{", `{"About":"evict"}`, `{"After":{"Seq":-1}}`, string(make([]byte, 1<<20))} {
		r.ok(nonsense.Send(r.ctx, []byte(message)))
	}
	r.ok(nonsense.Close())

	asking, stop := context.WithCancel(r.ctx)
	for _, asked := range []midplane.Card{card.Card(active.Addr()), active.Card(card.Addr()), standby.Card(active.Addr())} {
		r.spawn(func() (err error) {
			for err == nil && asking.Err() == nil {
				_, err = asked.Streams(r.ctx)
			}
			return err
		})
	}
	for range 4 {
		r.switchOver(active, standby)
		active, standby = standby, active
		for role, holder := range map[string]*midplane.Node{"1.1": active, "1.1.standby": standby} {
			if status, err := card.Card(addr(role)).Status(r.ctx); err != nil || status.Addr != holder.Addr() {
				r.Errorf("%s is %v (%v), and not %v", role, status.Addr, err, holder.Addr())
			}
		}
	}
	stop()
	r.join()
}

func TestACardsEventsAreFollowedAcrossARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, newMemoryFabric(t))
	a, b := r.twoCards()
	next, stop := iter.Pull2(a.Card(addr("1.2")).Events(r.ctx, true))
	defer stop()
	var last uint64
	await := func(kind inspect.EventKind, about string) {
		r.Helper()
		for event := (inspect.Event{}); event.Kind != kind || event.Addr != addr(about); {
			var err error
			event, err, _ = next()
			if r.ok(err); event.Seq != 0 && event.Seq != last+1 {
				r.Fatalf("after event %d comes %+v", last, event)
			}
			last = event.Seq
		}
	}
	await(inspect.RoleChanged, "1.2.1")
	r.node("1.3.1")
	await(inspect.PeerUp, "1.3.1")
	r.ok(b.Close())
	await(inspect.DaemonLost, "1.2.1")
	r.node("1.2.1")
	await(inspect.DaemonBack, "1.2.1")
	await(inspect.RoleChanged, "1.2.1")

	r.ok(a.Close())
	var err error
	for err == nil {
		_, err, _ = next()
	}
	r.fails(err, midplane.ErrClosed)
}

func TestAnsweringTakesNoneOfANodesNames(t *testing.T) {
	t.Parallel()
	r := newRig(t, newMemoryFabric(t))
	node := r.node("1.1.1")
	for i := range midplane.MaxNames {
		_, err := node.Listen(fmt.Sprint(i))
		r.ok(err)
	}
	_, err := node.Listen("one more")
	r.fails(err, midplane.ErrLimit)
}
