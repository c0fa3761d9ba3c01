package ipc

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
)

// burstGap tells a burst from a lone message: the caller came straight back.
const burstGap = 10 * time.Microsecond

var timing = backend.Timing{
	BurstKicks: 1,
	ReplySpin:  250 * time.Microsecond, // long enough that two daemons and a peer, all parked, can wake and answer
	PlainSpin:  5 * time.Microsecond,
	Yield:      20 * time.Microsecond,
}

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
	p, start := w.proxy.Load(), clock.Now()
	spin, sent := p.pacer.BeginWait(start)
	if sent {
		p.kick(endBursts)
	}
	if ready() || p.pacer.Spin(start, spin, yieldToDaemon, ready) {
		return nil
	}
	parked := func() bool {
		p := w.proxy.Load()
		p.signals.parked.set(p.slot())
		return ready()
	}
	if err := w.bell.Wait(ctx, w.ctx, parked); err != nil && !ready() {
		return err
	}
	return nil
}

func yieldToDaemon(time.Duration) error {
	yield()
	return nil
}
