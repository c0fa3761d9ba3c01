package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// lease is how long an answer to a beacon binds the active. It outlasts a
// takeover from one that hangs, at the default hang timeout.
const lease = 2 * time.Second

// A rank orders copies of the state: by the term that they are from, and within
// it the active's above the standby's. Zero is no state.
type rank uint64

func standbyRank(term uint32) rank { return rank(term) << 1 }
func activeRank(term uint32) rank  { return standbyRank(term) | 1 }
func (r rank) term() uint32        { return uint32(r >> 1) }

func (r *replica) ownRank() rank { return rank(r.rank.Load()) }

func (r *replica) now() time.Duration { return time.Since(r.began) }

// wholeFor reports whether the state has all that was consumed in that term.
func (r *replica) wholeFor(term uint32) bool {
	return r.now() < r.wholeUntil && r.ownRank().term() == term
}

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

// recall takes the standby's state if that ranks higher, as when the active's
// process has restarted. Otherwise the next snapshot would overwrite it.
func (r *replica) recall(ctx context.Context) (whole bool, err error) {
	for {
		b, err := r.awaitBeacon(ctx)
		if err != nil || b.Rank <= r.ownRank() {
			return false, err
		}
		if whole, err := r.fetch(ctx, b.Session); !errors.Is(err, errSessionOver) {
			return whole, err
		}
	}
}

// awaitBeacon returns the zero beacon if there is no standby.
func (r *replica) awaitBeacon(ctx context.Context) (first beacon, err error) {
	peers, err := r.node.Peers()
	if !slices.ContainsFunc(peers, func(p inspect.Peer) bool { return p.Addr == r.node.Addr().Mate() && p.Up }) {
		return first, err
	}
	waiting, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	err = hear(waiting, r, func(b beacon) error {
		first = b
		cancel()
		return nil
	})
	if waiting.Err() != nil {
		err = ctx.Err()
	}
	return first, err
}

// fetch follows a session the other way, for its snapshot alone.
func (r *replica) fetch(ctx context.Context, session uint64) (whole bool, err error) {
	parts, err := r.node.Listen(sessionService(session))
	if err != nil {
		return false, err
	}
	defer func() { _ = parts.Close() }()
	request, err := r.node.Connect(r.node.Addr().Mate(), sessionService(session))
	if err != nil {
		return false, err
	}
	defer r.closeLater(request)
	if err := request.Send(ctx, []byte{kindRecall}); err != nil {
		return false, err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stall := time.AfterFunc(maxStall, func() { fail(errSessionOver) })
	defer stall.Stop()
	f := &follower{replica: r}
	for m, err := range parts.Messages(ctx) {
		if err := f.take(m, err); err != nil {
			fail(err)
			break
		}
		if f.restored {
			return f.whole, parts.Ack(m)
		}
		stall.Reset(maxStall)
	}
	return false, context.Cause(ctx)
}

// handBack sends the state to an active that has asked for it in that term.
func (r *replica) handBack(ctx context.Context, session uint64, term uint32) (err error) {
	whole := r.wholeFor(term)
	r.wholeUntil = 0 // that active has promised nothing
	s := newSession(ctx, session)
	defer s.end()
	if s.records, err = r.node.Connect(r.node.Addr().Mate(), sessionService(session)); err != nil {
		return err
	}
	defer r.closeLater(s.records)
	if whole {
		s.ship([]byte{kindWhole})
	}
	if err := r.shipState(s, 0); err != nil {
		return err
	}
	s.flush() // if it fails, the active asks again
	return errSessionOver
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
