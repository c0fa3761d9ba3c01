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
// called at the same time. An error from any ends [Run].
type Service interface {
	// Handle applies a message on the active. It appends to record what Apply
	// needs to have the same effect, and returns that.
	Handle(message midplane.Message, record []byte) ([]byte, error)
	// Apply applies a record on the standby. It must not keep the bytes.
	Apply(record []byte) error

	// Snapshot writes the whole state, for a mate that has just appeared.
	// Messages wait until it has been sent. Restore replaces the state with it.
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
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &replica{node: node, name: name, service: s, began: time.Now()}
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
		stop()
		switch state.Role {
		case midplane.Starting: // a new daemon may count terms afresh
			r.wholeUntil = 0
		case midplane.Standby: // which may yet take back a role that it has offered
			r.wholeUntil = min(r.wholeUntil, r.now()+lease)
		default:
		}
		stop = r.start(ctx, fail, state)
	}
	return nil
}

// A replica is what lasts across roles.
type replica struct {
	node    *midplane.Node
	name    string
	service Service
	marks   marks
	closing sync.WaitGroup
	began   time.Time

	rank atomic.Uint64
	// Until wholeUntil, nothing is consumed in the state's term that it lacks.
	wholeUntil time.Duration
	// Until promisedUntil, a standby may believe that of its own.
	promisedUntil atomic.Int64
	// protector is the session whose standby has the state, if there is one.
	protector atomic.Pointer[session]
}

// mayLeave fails a planned switchover that would lose state.
func (r *replica) mayLeave(ctx context.Context) error {
	s := r.protector.Load()
	if s == nil || s.records.Send(ctx, []byte{kindProbe}) != nil || !s.flush() {
		return fmt.Errorf("the standby does not have the state of %q", r.name)
	}
	return nil
}

// closeLater closes a sender to a mate that may be dead, without waiting for it.
func (r *replica) closeLater(s *midplane.Sender) {
	r.closing.Go(func() { _ = s.Close() }) // nothing unconfirmed was consumed
}

// start plays a role until stop, which waits for it to finish.
func (r *replica) start(ctx context.Context, fail func(error), state midplane.RoleState) (stop func()) {
	play := r.follow
	if state.Role == midplane.Active {
		play = func(ctx context.Context) error { return r.lead(ctx, state.Term) }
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
			} else if ctx.Err() == nil && !errors.Is(err, midplane.ErrNotActive) {
				fail(err)
			}
			select {
			case <-time.After(replayPause):
			case <-ctx.Done():
			}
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

func sessionService(name uint64) string { return fmt.Sprintf("midplane/replica/session/%016x", name) }
