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
	"time"

	"github.com/midplane-net/midplane"
)

// patience is how long the active waits for a standby that makes no progress,
// before it goes on without it.
const patience = time.Second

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
		// The watch is about to say that the role has changed.
		if err := play(ctx); !errors.Is(err, context.Canceled) && !errors.Is(err, midplane.ErrNotActive) {
			fail(err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// channel returns the name of a service by which the mates talk.
func (r *replica) channel(purpose string) string {
	hash := fnv.New64a()
	hash.Write([]byte(r.name))
	return fmt.Sprintf("midplane/replica/%s/%016x", purpose, hash.Sum64())
}
