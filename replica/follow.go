package replica

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/midplane-net/midplane"
)

// A follower is the standby's part in one feed.
type follower struct {
	intake
	token   uint64
	promise atomic.Pointer[answer] // the latest
}

func (r *replica) follow(ctx context.Context) error {
	beacons, err := r.node.Datagrams(r.node.Addr().Mate(), r.beaconService())
	if err != nil {
		return err
	}
	defer r.closeLater(beacons)
	for {
		f := &follower{replica: r, token: rand.Uint64()}
		if err := f.run(ctx, beacons); !errors.Is(err, errFeedOver) {
			return err
		}
	}
}

// run asks for no other feed while the service is busy, so a standby that is stuck
// costs no snapshot until it is well again. Its beacons go on meanwhile, or an
// active that wants its state would take it for dead.
func (f *follower) run(role context.Context, beacons *midplane.Sender) error {
	feed, err := f.node.Listen(feedService(f.token))
	if err != nil {
		return err
	}
	defer func() { _ = feed.Close() }()

	var helpers sync.WaitGroup
	defer helpers.Wait()
	alive, silence := context.WithCancel(role)
	defer silence()
	ctx, end := context.WithCancelCause(role)
	defer end(nil)
	helpers.Go(func() { end(f.sendBeacons(alive, beacons)) })
	helpers.Go(func() { end(f.hearAnswers(ctx)) })

	recall, err := f.takeUntilRecall(ctx, feed)
	if promise := f.promise.Load(); promise != nil && f.restored && promise.Leader == f.leader {
		f.wholeUntil = promise.SentAt + f.limits.lease
	}
	if err == nil {
		helpers.Go(func() { end(f.awaitOtherActive(ctx, feed)) })
		err = f.handBack(ctx, recall.Term)
	}
	return reason(ctx, err)
}

// takeUntilRecall takes the feed until an active asks for the state.
func (f *follower) takeUntilRecall(ctx context.Context, feed *midplane.Receiver) (midplane.Message, error) {
	for m, err := range feed.Messages(ctx) {
		if m.From == f.node.Addr().Mate() && bytes.Equal(m.Data, []byte{kindRecall}) {
			return m, feed.Ack(m)
		}
		if err := f.take(m, err); err != nil {
			return m, err // a record that is not applied is never confirmed
		}
	}
	return midplane.Message{}, errFeedOver
}

// awaitOtherActive ends the feed if the active that asked has no more use for it.
// Only what is left of its predecessor's stream does not show that.
func (f *follower) awaitOtherActive(ctx context.Context, feed *midplane.Receiver) error {
	for m, err := range feed.Messages(ctx) {
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			m.Stream = gap.Stream
		} else if err != nil {
			return err
		}
		if m.Stream != f.stream {
			break
		}
	}
	return errFeedOver
}

// handBack sends the state to an active that has asked for it in that term.
func (f *follower) handBack(ctx context.Context, term uint32) error {
	var messages [][]byte
	if f.wholeFor(term, f.now()) {
		messages = append(messages, []byte{kindWhole})
	}
	f.wholeUntil = 0 // that active has promised nothing
	state, err := f.snapshot(0)
	if err != nil {
		return err
	}
	feed, err := f.connect(f.token)
	if err != nil {
		return err
	}
	defer f.closeLater(feed)
	_ = deliver(ctx, feed, append(messages, state...)...) // if it fails, the active asks again
	return errFeedOver
}
