package driver

import (
	"context"
	"runtime"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/engine"
)

const (
	// A waiter that has just sent something spins for long enough that a parked
	// peer can wake and answer. After that both spin, and neither parks.
	replySpin = 120 * time.Microsecond
	// Any other spins for long enough to follow a steady stream.
	plainSpin = 20 * time.Microsecond
	spinYield = 30 * time.Microsecond
)

func endBursts(e *engine.Engine) { e.Fast.EndBursts() }

// wait turns the engine until ready, for as long as that seems near. Then it parks.
func (d *Driver) wait(ctx context.Context, bell *backend.Bell, ready func() bool) error {
	p := &d.pace
	d.mu.Lock()
	start, spin := clock.Now(), plainSpin
	if start-time.Duration(p.sentAt.Swap(0)) < replySpin {
		spin = replySpin
	}
	p.callerAt = start
	if spin == replySpin && d.err == nil && !p.backSoon(start) {
		d.setAlarm(start+checkInterval, start) // now, so that the answer need not wait for the call
	}
	flood, nap := p.bulk(start) || p.handedOff.Load(), p.nap()
	if err := d.finish(start, endBursts); err != nil {
		return err
	}
	if ready() || flood && d.doze(ctx, nap, ready) || !flood && d.spin(start, start+spin, ready) {
		return nil
	}

	d.mu.Lock()
	d.leaveToBackground(clock.Now())
	d.mu.Unlock()
	if !bell.Wait(ctx, d.stopped, ready) {
		return d.interruption(ctx)
	}
	return nil
}

// doze turns the engine between short naps, for as long as a flood comes in or
// another goroutine is sending one. It reports whether ready came true.
func (d *Driver) doze(ctx context.Context, nap time.Duration, ready func() bool) bool {
	p := &d.pace
	if !p.polling.CompareAndSwap(false, true) {
		return false
	}
	defer p.polling.Store(false)
	for flood := true; flood && ctx.Err() == nil; {
		p.letOthersRun()
		clock.Nap(nap)
		d.mu.Lock()
		now := clock.Now()
		p.callerAt = now
		flood, nap = d.err == nil && (p.handedOff.Load() || d.engine.Readable()), p.nap()
		if d.finish(now, nil) != nil {
			return false
		}
		if ready() {
			return true
		}
	}
	return false
}

// spin polls the NICs until ready, or until a time.
func (d *Driver) spin(now, until time.Duration, ready func() bool) bool {
	p := &d.pace
	if !p.polling.CompareAndSwap(false, true) {
		return false
	}
	defer p.polling.Store(false)
	for yieldAt := now + spinYield; now < until; now = clock.Now() {
		if (now >= time.Duration(p.deadline.Load()) || d.readable()) && d.poll() != nil {
			return false
		}
		if ready() {
			return true
		}
		if now >= yieldAt {
			runtime.Gosched()
			yieldAt = now + spinYield
		}
	}
	return false
}

// poll is a spinner's turn. After a lone message it leaves the rest to the caller's
// next turn, or to the background goroutine, if that will soon be back.
func (d *Driver) poll() error {
	p := &d.pace
	d.mu.Lock()
	now := clock.Now()
	if d.err == nil && p.backSoon(now) && now < time.Duration(p.deadline.Load()) {
		d.engine.Begin(now)
		report, delivered := d.engine.Deliver()
		if d.note(report, now); delivered && d.err == nil {
			p.deadline.Store(int64(now))
			d.mu.Unlock()
			return nil
		}
	}
	return d.finish(now, nil)
}

// readable looks for frames a number of times, since that is cheaper than all else
// that a spinner does.
func (d *Driver) readable() bool {
	const looks = 16
	d.nics.RLock()
	defer d.nics.RUnlock()
	select {
	case <-d.stopped:
		return true // so that the turn fails
	default:
	}
	for range looks {
		if d.engine.Readable() {
			return true
		}
	}
	return false
}
