package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// The reasons that [Service.Recover] is given.
var (
	// ErrNoState means that neither this process nor, as far as it can tell, its
	// mate has any state: this is the first start, or all has been lost.
	ErrNoState = errors.New("replica: there is no state to serve from")
	// ErrStale means that the state is consistent, but that an active may have
	// gone on from it.
	ErrStale = errors.New("replica: the state may lack what an earlier active consumed")
)

// recoverState readies a state that is not known to be whole. It takes the better
// of the two copies, and unless that is whole, has the service decide.
func (r *replica) recoverState(ctx context.Context) error {
	if whole, err := r.recall(ctx); whole || err != nil {
		return err
	}
	if err := r.checkActive(); err != nil {
		return err
	}
	why := ErrStale
	if r.ownRank() == 0 {
		why = ErrNoState
	}
	if err := r.service.Recover(why); err != nil {
		return fmt.Errorf("replica: recover: %w", err)
	}
	return nil
}

// recall takes the standby's state if that is the newer, as when the active's
// process has restarted. Otherwise the next snapshot would overwrite it.
func (r *replica) recall(ctx context.Context) (whole bool, err error) {
	for {
		b, err := r.awaitBeacon(ctx)
		if err != nil || !r.outranked(b) {
			return false, err
		}
		if whole, err := r.fetch(ctx, b.Token); !errors.Is(err, errFeedOver) {
			return whole, err
		}
	}
}

// awaitBeacon returns the zero beacon if there is no standby. Where the age of
// the mate's state matters, it waits for a few in case the one with it was lost.
func (r *replica) awaitBeacon(ctx context.Context) (latest beacon, err error) {
	peers, err := r.node.Peers()
	if !slices.ContainsFunc(peers, func(p inspect.Peer) bool { return p.Addr == r.node.Addr().Mate() && p.Up }) {
		return latest, err
	}
	waiting, cancel := context.WithTimeout(ctx, 2*maxSilence)
	defer cancel()
	tries := 5
	err = hear(waiting, r, func(b beacon) error {
		if latest, tries = b, tries-1; tries == 0 || b.Age != 0 || !b.Rank.served() || !r.ownRank().served() {
			cancel()
		}
		return nil
	})
	if waiting.Err() != nil {
		err = ctx.Err()
	}
	return latest, err
}

// fetch takes a feed the other way, for its snapshot alone. It waits for as long
// as the standby is alive and on that feed: its state is all that there is.
func (r *replica) fetch(ctx context.Context, token uint64) (whole bool, err error) {
	feed, err := r.node.Listen(feedService(token))
	if err != nil {
		return false, err
	}
	defer func() { _ = feed.Close() }()
	request, err := r.connect(token)
	if err != nil {
		return false, err
	}
	defer r.closeLater(request)
	if err := request.Send(ctx, []byte{kindRecall}); err != nil {
		return false, err
	}

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	silence := time.AfterFunc(r.limits.stall, func() { fail(errFeedOver) })
	defer silence.Stop()
	watching.Go(func() {
		fail(hear(ctx, r, func(b beacon) error {
			if silence.Reset(r.limits.stall); b.Token != token {
				return errFeedOver
			}
			return nil
		}))
	})
	in := &intake{replica: r}
	for m, err := range feed.Messages(ctx) {
		if err := in.take(m, err); err != nil {
			return false, reason(ctx, err)
		}
		if in.restored {
			return in.whole, feed.Ack(m)
		}
		silence.Reset(r.limits.stall)
	}
	return false, context.Cause(ctx)
}

// checkActive comes before going on alone, since the mate's silence may also mean
// that it has taken over.
func (r *replica) checkActive() error {
	status, err := r.node.Status()
	if err == nil && !status.Role.HoldsTerm() {
		return midplane.ErrNotActive
	}
	return err
}
