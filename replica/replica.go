// Package replica runs a service on an active/standby pair so that each message
// takes effect exactly once, even across a crash.
//
// The active turns each message into a record of its effect, and passes that to
// the standby. A message counts as consumed only when the standby has applied
// its record, so after a takeover the new active has every record, and goes on
// at exactly the next message. Records are pipelined: nothing waits a round trip.
//
// With no standby the active goes on alone. A processor never serves from a state
// that may lack what was consumed then, unless its [Service.Recover] agrees.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
)

// A role that is cut short is played again after this, unless it has changed.
const replayPause = 100 * time.Millisecond

// A Service is the application's state on one processor. Its methods are never
// called at the same time. An error from any ends [Run]. None has a time limit: an
// active that has waited 10 s for its standby goes on alone until that has caught up.
type Service interface {
	// Handle applies a message on the active. It appends to record what Apply
	// needs to have the same effect, and returns that.
	Handle(message midplane.Message, record []byte) ([]byte, error)
	// Apply applies a record on the standby. It must not keep the bytes.
	Apply(record []byte) error

	// Snapshot writes the whole state, for a mate that has just appeared.
	// Messages wait meanwhile. Restore replaces the state with it.
	Snapshot(w io.Writer) error
	Restore(r io.Reader) error

	// Recover is called before this processor serves from a state that is not known
	// to be whole. The reason is [ErrNoState], as at the very first start, or
	// [ErrStale]. Rebuild or accept the state and return nil, or refuse to serve
	// with an error. Messages wait meanwhile.
	Recover(why error) error

	// Protected says, on the active, whether a standby has everything that has
	// been consumed. While none has, the active goes on, and a crash loses the
	// effect of what it consumes meanwhile.
	Protected(protected bool)
	// Missed reports messages that a sender gave up after its hold time.
	Missed(gap *midplane.GapError)
}

// Run serves the named service with s, in whichever role the node has, until
// ctx ends or something fails. Run it on both mates. A planned switchover
// fails while the standby does not have the state. A process that restarts on
// the active takes the state back from the standby.
func Run(ctx context.Context, node *midplane.Node, name string, s Service) error {
	return run(ctx, node, name, s, limits{lease: 2 * time.Second, stall: 10 * time.Second, backlog: 64 << 20})
}

type limits struct {
	// lease is how long an answer to a beacon binds the active. It outlasts a
	// takeover from one that hangs, at the default hang timeout.
	lease   time.Duration
	stall   time.Duration // that the active waits for a standby in lockstep
	backlog int           // bytes that it keeps for one that lags
}

// pause is how long the active waits for a lagging standby's next sign of progress.
func (l limits) pause() time.Duration { return l.stall / 10 }

func run(ctx context.Context, node *midplane.Node, name string, s Service, limits limits) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &replica{node: node, name: name, service: s, limits: limits, began: time.Now()}
	defer r.closing.Wait()
	unhook, err := node.OnSwitchover(midplane.SwitchoverHooks{Leaving: r.mayLeave})
	if err != nil {
		return err
	}
	defer unhook()

	var current midplane.RoleState
	stop := func() {}
	defer func() { stop() }()
	for state, err := range node.WatchRole(ctx) {
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if state.Role.HoldsTerm() { // while it is suspended, its handles wait
			state.Role = midplane.Active
		} else {
			state.Term = 0
		}
		if state == current {
			continue
		}
		current = state
		changed := r.now() // since stop waits for the service
		stop()
		switch state.Role {
		case midplane.Starting: // a new daemon may count terms afresh
			r.wholeUntil = 0
		case midplane.Standby: // which may yet take back a role that it has offered
			r.wholeUntil = min(r.wholeUntil, changed+limits.lease)
		default:
		}
		stop = r.start(ctx, fail, state, changed)
	}
	return nil
}

// A replica is what lasts across roles.
type replica struct {
	node    *midplane.Node
	name    string
	service Service
	limits  limits
	marks   marks
	closing sync.WaitGroup
	began   time.Time

	rank atomic.Uint64
	// servedFrom is when this process last began to serve.
	servedFrom time.Duration
	// Until wholeUntil, nothing is consumed in the state's term that it lacks.
	wholeUntil time.Duration
	// Until promisedUntil, a standby may believe that of its own.
	promisedUntil atomic.Int64
	protected     atomic.Bool // as the service was last told
	// step is the active's lockstep with its standby, until the service knows of its end.
	step atomic.Pointer[lockstep]
}

func (r *replica) now() time.Duration { return time.Since(r.began) }

// mayLeave fails a planned switchover that would lose state.
func (r *replica) mayLeave(context.Context) error {
	if step := r.step.Load(); !r.protected.Load() || !step.send([]byte{kindProbe}) || !step.flush() {
		return fmt.Errorf("the standby does not have the state of %q", r.name)
	}
	return nil
}

// closeLater closes a sender to a mate that may be dead, without waiting for it.
func (r *replica) closeLater(s *midplane.Sender) {
	r.closing.Go(func() { _ = s.Close() }) // nothing unconfirmed was consumed
}

// start plays a role until stop, which waits for it to finish.
func (r *replica) start(ctx context.Context, fail func(error), state midplane.RoleState, began time.Duration) (stop func()) {
	play := r.follow
	if state.Role == midplane.Active {
		play = func(ctx context.Context) error { return r.lead(ctx, state.Term, began) }
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			_, err := r.node.Status() // opening a handle would wait for a daemon that is away, and ignore ctx
			if err == nil {
				err = play(ctx)
			}
			if errors.Is(err, midplane.ErrDaemonRestarted) {
				r.wholeUntil = 0
			} else if !interrupted(ctx, err) && !errors.Is(err, midplane.ErrNotActive) {
				fail(err)
			}
			_ = sleep(ctx, replayPause)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// beaconService has a hash of the name, which may be as long as a name can be.
func (r *replica) beaconService() string {
	hash := fnv.New64a()
	hash.Write([]byte(r.name))
	return fmt.Sprintf("midplane/replica/beacon/%016x", hash.Sum64())
}

// interrupted reports whether err says no more than that ctx has ended.
func interrupted(ctx context.Context, err error) bool {
	return ctx.Err() != nil && errors.Is(err, ctx.Err())
}

// reason returns err, or else why ctx has interrupted the work. An error of the
// service may have left the state in pieces, so nothing that came first hides it.
func reason(ctx context.Context, err error) error {
	if interrupted(ctx, err) {
		return context.Cause(ctx)
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// nudge wakes whoever waits on c, now or next.
func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
