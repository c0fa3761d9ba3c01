package ipc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// reportEvery is how many entries a receiver gets through before it kicks the
// daemon unasked, to keep its senders' windows open.
const reportEvery = 64

// rejoinTime is how long a subscriber gives its streams to reach a new daemon. One
// that does says exactly what was missed, which spares a vaguer gap before that.
const rejoinTime = time.Second

// A receiver gets a new inbox from each daemon. The application moves to the
// newest when it next looks for a message.
type receiver struct {
	waiter
	client *Client
	spec   control.ReceiverSpec

	// The cursors as they were at the last kick.
	consumed, popped atomic.Uint32

	changing sync.Mutex // held while the daemon opens or closes it
	mu       sync.Mutex
	inUse    *region // by the application; the proxy's is the same, or newer
	source   *source // of inUse

	// These are for a subscriber that is not eager, which must be told of gaps.
	progress *progress
	unread   []control.Envelope // in inboxes that came and went unused
	rejoinBy time.Duration
	gaps     *gaps // that are being told
}

// OpenReceiver implements [backend.Node].
func (c *Client) OpenReceiver(spec control.ReceiverSpec) (backend.Receiver, error) {
	r := &receiver{client: c, spec: spec}
	if spec.Group && !spec.Eager {
		r.spec.Ends, r.progress = true, &progress{streams: map[uint64]*mark{}}
	}
	r.init()
	return r, c.register(r, r.open)
}

func (r *receiver) open(cc *clientConn) error {
	p, err := cc.open(request{Call: "open-receiver", Name: []byte(r.spec.Name), ReceiverSpec: r.spec}, inboxSize)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.proxy.Load(); old == nil {
		r.use(p.memory)
	} else if old.memory != r.inUse {
		r.unread = append(r.unread, old.memory.inbox().unread()...)
		old.memory.detach(nil)
	}
	r.rejoinBy = clock.Now() + rejoinTime
	r.attach(p)
	return nil
}

func (r *receiver) use(memory *region) {
	r.inUse, r.source = memory, &source{shared: memory.inbox(), kick: r.Kick, progress: r.progress}
}

func (r *receiver) Inbox() backend.Inbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gaps != nil {
		return backend.Inbox{Cursors: new(ring.Cursors), Source: r.gaps, Lapsed: &r.gaps.lapsed, Renew: r.renew}
	}
	shared := r.inUse.inbox()
	return backend.Inbox{Cursors: &shared.cursors, Source: r.source, Lapsed: &shared.lapsed, Renew: r.renew, Poisons: r.proxy.Load().Poisons}
}

// renew moves on from a lapsed inbox: to the gaps that its loss has made, if any,
// and from those to the newest.
func (r *receiver) renew() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, newest := r.inUse.inbox(), r.proxy.Load().memory
	switch {
	case r.gaps != nil:
		r.gaps = nil
		return true
	case r.inUse == newest:
		return false
	case r.progress == nil:
	case newest.inbox().pushed.Load() == 0 && clock.Now() < r.rejoinBy:
		return false
	default:
		r.progress.lose(r.source.position-old.cursors.Consumed(), append(old.unread(), r.unread...))
		if owed := r.progress.settle(newest.inbox()); len(owed) > 0 {
			r.gaps = &gaps{left: owed, wake: r.Wake}
		}
	}
	// Messages that the application has not acknowledged stay valid.
	r.inUse.detach(func(private *region) { copy(private.inbox().inPlace[:], old.inPlace[:]) })
	r.use(newest)
	r.unread = nil
	return true
}

func (r *receiver) Kick() {
	p := r.proxy.Load()
	shared := p.memory.inbox()
	r.consumed.Store(shared.cursors.Consumed())
	r.popped.Store(shared.popped.Load())
	p.kick(p.slot())
}

func (r *receiver) Wait(ctx context.Context, ready func() bool) error {
	return r.wait(ctx, func() bool {
		done := ready() // first, since it consumes what was revoked
		shared := r.proxy.Load().memory.inbox()
		urgent := shared.cursors.State.Load()&control.StateUrgent != 0
		if shared.cursors.Consumed() != r.consumed.Load() && (urgent || shared.popped.Load()-r.popped.Load() >= reportEvery) {
			r.Kick()
		}
		return done
	})
}

func (r *receiver) lose(cause error) {
	r.proxy.Load().memory.inbox().lapsed.Store(true)
	if !errors.Is(cause, control.ErrDaemonRestarted) {
		r.end(cause)
	}
}

func (r *receiver) restore(cc *clientConn) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	if err := r.open(cc); err != nil && cc.ctx.Err() == nil {
		r.end(fmt.Errorf("%w, and %q could not be opened again: %w", control.ErrDaemonRestarted, r.spec.Name, err))
	}
	r.Wake()
	time.AfterFunc(rejoinTime, r.Wake)
}

func (r *receiver) Close() {
	r.client.registrations.Delete(r)
	r.end(control.ErrClosed)
	r.changing.Lock()
	defer r.changing.Unlock()
	p := r.proxy.Load()
	p.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.memory.detach(nil); r.inUse != p.memory {
		r.inUse.detach(nil)
	}
}
