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
	proxy atomic.Pointer[proxy]
	bell  backend.Bell
	ctx   context.Context // its cause is why the handle is of no more use
	end   context.CancelCauseFunc
}

func (w *waiter) init() { w.ctx, w.end = context.WithCancelCause(context.Background()) }

// attach has the waiter kick, and be woken, through a new proxy.
func (w *waiter) attach(p *proxy) {
	p.mu.Lock()
	p.waiters[p.slot()] = w
	p.mu.Unlock()
	w.proxy.Store(p)
}

func (w *waiter) Wake() { w.bell.Ring() }

func (cc *clientConn) kick(at slot) { cc.signals.kicks.post(at, cc.bell) }

// wait ends the client's bursts, spins briefly, and then parks.
func (w *waiter) wait(ctx context.Context, ready func() bool) error {
	p, start, spin := w.proxy.Load(), clock.Now(), plainSpin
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
		p := w.proxy.Load()
		p.signals.parked.set(p.slot())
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
func (cc *clientConn) spin(now, until time.Duration, ready func() bool) bool {
	if !cc.spinning.CompareAndSwap(false, true) {
		return false
	}
	defer cc.spinning.Store(false)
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
