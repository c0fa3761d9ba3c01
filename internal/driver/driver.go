// Package driver gives an engine a clock and goroutines.
//
// There is one engine and one lock. Whichever caller sends or waits turns it,
// so that a message needs no task switch on its way. One background goroutine
// turns it when nobody else does, and is the only one that waits for frames in
// the kernel. Application code never runs under the lock.
package driver

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/wire"
)

// A Transport connects a node to a chassis.
type Transport interface {
	Attach(settings *control.Settings) (*Attachment, error)
}

// An Attachment is a node's planes.
type Attachment struct {
	Planes  []engine.Plane
	Sleeper engine.Sleeper
	// Describe adds to a status what only the transport knows.
	Describe func(status *inspect.Status)
	Close    func() error
	// Faults, unless nil, says why a plane has no carrier, where it is not the cable.
	Faults <-chan error
	// Poison asks that consumed messages be overwritten.
	Poison bool
}

// Goodbye is said several times, since nobody will be there to say it again.
const (
	goodbyes   = 5
	goodbyeGap = 200 * time.Microsecond
)

// A Driver runs one node in this process. It implements [backend.Node].
type Driver struct {
	addr       wire.Addr
	attachment *Attachment
	life       context.Context // ends when err is set
	end        context.CancelCauseFunc
	running    sync.WaitGroup
	// nics is read-locked by calls to the NICs outside mu, so that they are not
	// closed meanwhile.
	nics sync.RWMutex
	pace pace
	// The background goroutine waits on these while it defers to callers.
	checkTimer *time.Timer
	recall     chan struct{}

	mu     sync.Mutex
	engine *engine.Engine
	err    error // why the node has stopped
	// users counts the node itself and its open receivers, whose messages lie in
	// the NICs' memory. The last one frees it.
	users    int
	senders  map[*sender]struct{}
	events   eventLog
	names    revisions
	hooks    []*backend.Hook
	captures []*capture
}

// Open starts a node. It returns once the node has a role, or has gone without
// one for a while, as it does without a carrier.
func Open(settings control.Settings, transport Transport) (*Driver, error) {
	attachment, err := transport.Attach(&settings)
	if err != nil {
		return nil, err
	}
	d := &Driver{addr: settings.Addr, attachment: attachment, senders: map[*sender]struct{}{}, users: 1}
	d.checkTimer, d.recall = time.NewTimer(control.Never), make(chan struct{}, 1)
	d.life, d.end = context.WithCancelCause(context.Background())
	d.pace.Timing, d.pace.spareCore = timing, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) > 1
	d.names.latest = rand.Uint64()>>12 + 2 // so that no client takes the next daemon's for the last's
	var seed [32]byte
	cryptorand.Read(seed[:])
	if d.engine, err = engine.New(settings, attachment.Planes, (*host)(d), rand.New(rand.NewChaCha8(seed)), clock.Now()); err != nil {
		_ = attachment.Close() // the first error is the one that matters
		return nil, err
	}
	d.running.Go(d.background)
	if attachment.Faults != nil {
		d.running.Go(d.reportFaults)
	}

	ctx, cancel := context.WithTimeout(context.Background(), 3*max(settings.LinkTolerance, settings.HangTimeout))
	defer cancel()
	_ = d.events.bell.Wait(ctx, d.life, func() bool { // a node may go without a role
		status, _ := d.Status()
		return status.Role != wire.Starting
	})
	if err := context.Cause(d.life); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// Life ends once the node has stopped, and its cause is why.
func (d *Driver) Life() context.Context { return d.life }

// stop must be called under the lock.
func (d *Driver) stop(err error) {
	if d.err == nil {
		d.err = err
		d.end(err)
		d.attachment.Sleeper.Wake()
	}
}

// Close implements [backend.Node].
func (d *Driver) Close() error {
	lost := d.drain()
	for range goodbyes {
		if d.Do(func(e *engine.Engine) { e.SayGoodbye() }) != nil {
			break
		}
		time.Sleep(goodbyeGap)
	}
	d.mu.Lock()
	d.stop(control.ErrClosed)
	d.mu.Unlock()
	d.running.Wait()
	return errors.Join(lost, d.release())
}

// drain waits for the streams that have outlived their handles, until each has
// ended or is overdue, and names what is then lost.
func (d *Driver) drain() error {
	var abandoned []inspect.Stream
	for done := false; d.Do(func(e *engine.Engine) { abandoned, done = e.Fast.Drain() }) == nil && !done; {
		time.Sleep(time.Millisecond)
	}
	var lost error
	for _, s := range abandoned {
		for _, m := range s.Members {
			if m.LostFirst != 0 {
				lost = errors.Join(lost, fmt.Errorf("%w: %q: %v has not consumed message %d", control.ErrLost, s.Name, m.Addr, m.LostFirst))
			}
		}
	}
	return lost
}

func (d *Driver) release() error {
	d.mu.Lock()
	d.users--
	last := d.users == 0
	d.mu.Unlock()
	if !last {
		return nil
	}
	d.nics.Lock()
	defer d.nics.Unlock()
	return d.attachment.Close()
}

// query returns what f makes of the engine.
func query[T any](d *Driver, f func(*engine.Engine) T) (result T, err error) {
	err = d.Do(func(e *engine.Engine) { result = f(e) })
	return result, err
}

// Status implements [backend.Node].
func (d *Driver) Status() (inspect.Status, error) {
	return query(d, func(e *engine.Engine) inspect.Status {
		status := e.Status()
		status.LastEvent, status.Time = d.events.last, time.Now()
		d.attachment.Describe(&status)
		return status
	})
}

// Peers implements [backend.Node].
func (d *Driver) Peers() ([]inspect.Peer, error) {
	return query(d, func(e *engine.Engine) []inspect.Peer { return e.Slow.DescribePeers() })
}

// Streams implements [backend.Node].
func (d *Driver) Streams() ([]inspect.Stream, error) {
	return query(d, func(e *engine.Engine) []inspect.Stream {
		e.Fast.Collect()
		return slices.DeleteFunc(e.Fast.Streams(), func(s inspect.Stream) bool { return control.Unobserved(s.Name) })
	})
}

// SetRole implements [backend.Node].
func (d *Driver) SetRole(role wire.Role) error {
	return d.Try(func(e *engine.Engine) error { return e.Slow.SetRole(role) })
}

// SetKeys implements [backend.Node].
func (d *Driver) SetKeys(keys []wire.Key) error {
	return d.Do(func(e *engine.Engine) { e.SetKeys(keys) })
}

// Switchover implements [backend.Node].
func (d *Driver) Switchover(ctx context.Context) error {
	outcome := make(chan error, 1)
	if err := d.Do(func(e *engine.Engine) { e.Slow.Switchover(func(err error) { outcome <- err }) }); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-d.life.Done():
		return context.Cause(d.life)
	}
}
