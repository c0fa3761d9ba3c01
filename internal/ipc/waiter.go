package ipc

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
)

const (
	// burstGap tells a burst from a lone message: the caller came straight back.
	burstGap = 10 * time.Microsecond
	// A waiter that has just sent something spins for long enough that two daemons
	// and a peer, all parked, can wake and answer.
	replySpin = 250 * time.Microsecond
	plainSpin = 5 * time.Microsecond
	spinYield = 20 * time.Microsecond
)

// A waiter is what a client's senders and receivers have in common.
type waiter struct {
	place atomic.Pointer[place]
	bell  backend.Bell
	ctx   context.Context // its cause is why the handle is of no more use
	end   context.CancelCauseFunc
}

func (w *waiter) init() { w.ctx, w.end = context.WithCancelCause(context.Background()) }

// moveTo has the waiter kick, and be woken, in a new place.
func (w *waiter) moveTo(p *place) {
	p.mu.Lock()
	p.waiters[p.slot()] = w
	p.mu.Unlock()
	w.place.Store(p)
}

func (w *waiter) Wake() { w.bell.Ring() }

func (l *link) kick(at slot) { l.board.kicks.post(at, l.bell) }

// wait ends the client's bursts, spins briefly, and then parks.
func (w *waiter) wait(ctx context.Context, ready func() bool) error {
	p, start, spin := w.place.Load(), clock.Now(), plainSpin
	if sentAt := time.Duration(p.sentAt.Swap(0)); sentAt != 0 {
		p.kick(endBursts)
		if start-sentAt < replySpin {
			spin = replySpin
		}
	}
	if ready() || p.spin(start, start+spin, ready) {
		return nil
	}
	parked := func() bool {
		p := w.place.Load()
		p.board.parked.set(p.slot())
		return ready()
	}
	switch {
	case w.bell.Wait(ctx, w.ctx.Done(), parked), ready():
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return context.Cause(w.ctx)
}

// spin polls until ready, or until a time. One goroutine at a time may.
func (l *link) spin(now, until time.Duration, ready func() bool) bool {
	if !l.spinning.CompareAndSwap(false, true) {
		return false
	}
	defer l.spinning.Store(false)
	for yieldAt := now + spinYield; now < until; now = clock.Now() {
		if yield(); ready() {
			return true
		}
		if now >= yieldAt {
			runtime.Gosched()
			yieldAt = now + spinYield
		}
	}
	return false
}
