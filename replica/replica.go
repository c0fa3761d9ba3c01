// Package replica runs a service on an active/standby pair so that each message
// takes effect exactly once, even across a crash.
//
// The active turns each message into a record of its effect, and passes that to
// the standby. A message counts as consumed only when the standby has applied
// its record, so after a takeover the new active has every record, and goes on
// at exactly the next message. Records are pipelined: nothing waits a round trip.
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

	// Snapshot writes the whole state, for a standby that has just appeared.
	// Messages wait until it has been sent. Restore replaces the state with it.
	Snapshot(w io.Writer) error
	Restore(r io.Reader) error

	// Protected says, on the active, whether a standby has everything that has
	// been consumed. While none has, the active goes on, and a crash loses the
	// effect of what it consumes meanwhile.
	Protected(protected bool)
	// Missed reports messages that a sender gave up after its hold time.
	Missed(gap *midplane.GapError)
}

// Run serves the named service with s, in whichever role the node has, until
// ctx ends or something fails. Run it on both mates. A planned switchover
// fails while the standby does not have the state.
func Run(ctx context.Context, node *midplane.Node, name string, s Service) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &replica{node: node, name: name, service: s}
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
			state = midplane.RoleState{Role: midplane.Standby}
		}
		if state == current {
			continue
		}
		current = state
		stop()
		stop = r.start(ctx, fail, state.Role)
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
func (r *replica) start(ctx context.Context, fail func(error), role midplane.Role) (stop func()) {
	play := r.follow
	if role == midplane.Active {
		play = r.lead
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			err := play(ctx)
			if ctx.Err() == nil && !errors.Is(err, midplane.ErrNotActive) && !errors.Is(err, midplane.ErrDaemonRestarted) {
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
