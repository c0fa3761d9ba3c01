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
	"github.com/midplane-net/midplane/internal/handle"
)

// reportEvery is how many entries a receiver gets through before it kicks the
// daemon unasked, to keep its senders' windows open.
const reportEvery = 64

// A receiver gets a new inbox from each daemon. The application moves to the
// newest when it next looks for a message.
type receiver struct {
	waiter
	client *Client
	spec   control.ReceiverSpec

	// The cursors as they were at the last kick.
	consumed, popped atomic.Uint32

	changing  sync.Mutex // held while the daemon opens or closes it
	mu        sync.Mutex
	inUse     *region // by the application; the proxy's is the same, or newer
	bookmarks *handle.Bookmarks
	unread    []control.Envelope // in inboxes that came and went unused
}

// OpenReceiver implements [backend.Node].
func (c *Client) OpenReceiver(ctx context.Context, spec control.ReceiverSpec) (backend.Receiver, error) {
	spec.Returns = true
	r := &receiver{client: c, spec: spec, bookmarks: handle.NewBookmarks(spec, clock.Now)}
	r.init()
	return r, c.register(ctx, r, r.open)
}

func (r *receiver) open(ctx context.Context, cc *clientConn) error {
	p, err := cc.open(ctx, request{Call: "open-receiver", Name: []byte(r.spec.Name), ReceiverSpec: r.spec}, inboxSize)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.proxy.Load(); old == nil {
		r.use(p.memory, 0)
	} else if old.memory != r.inUse {
		r.unread = append(r.unread, old.memory.inbox().unread()...)
		old.memory.detach(nil)
	}
	r.attach(p)
	return nil
}

func (r *receiver) use(memory *region, taken uint32) {
	shared := memory.inbox()
	r.bookmarks.Read(&source{shared: shared, kick: r.Kick}, &shared.cursors, taken, r.unread)
	r.inUse, r.unread = memory, nil
}

func (r *receiver) Inbox() backend.Inbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.inUse.inbox()
	return backend.Inbox{Cursors: &shared.cursors, Source: r.bookmarks, Lapsed: &shared.lapsed, Renew: r.renew, Poisons: r.proxy.Load().Poisons}
}

// renew moves on from a lapsed inbox to the newest.
func (r *receiver) renew(taken uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.proxy.Load()
	old, newest := r.inUse, p.memory
	if old == newest {
		return false
	}
	r.unread = append(old.inbox().unread(), r.unread...)
	r.bookmarks.Tolerance = p.LinkTolerance
	r.use(newest, taken)
	time.AfterFunc(p.LinkTolerance, r.Wake)
	// Messages that the application has not acknowledged stay valid.
	old.detach(func(private *region) { copy(private.inbox().inPlace[:], old.inbox().inPlace[:]) })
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
	if err := r.open(context.Background(), cc); err != nil && cc.ctx.Err() == nil {
		r.end(fmt.Errorf("%w, and %q could not be opened again: %w", control.ErrDaemonRestarted, r.spec.Name, err))
	}
	r.Wake()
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
