package driver

import (
	"context"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/engine"
)

func endBursts(e *engine.Engine) { e.Fast.EndBursts() }

// wait turns the engine until ready, for as long as that seems near. Then it parks.
func (d *Driver) wait(ctx context.Context, bell *backend.Bell, ready func() bool) error {
	p := &d.pace
	d.mu.Lock()
	start := clock.Now()
	spin, _ := p.BeginWait(start)
	p.callerAt = start
	if spin == p.ReplySpin && d.err == nil && !p.backSoon(start) {
		d.setAlarm(start+checkInterval, start) // now, so that the answer need not wait for the call
	}
	flood, nap := p.bulk(start) || p.handedOff.Load(), p.nap()
	if err := d.finish(start, endBursts); err != nil {
		return err
	}
	if ready() || flood && d.doze(ctx, nap, ready) || !flood && p.Spin(start, spin, d.pollIfDue, ready) {
		return nil
	}

	d.mu.Lock()
	d.leaveToBackground(clock.Now())
	d.mu.Unlock()
	return bell.Wait(ctx, d.life, ready)
}

// doze turns the engine between short naps, for as long as a flood comes in or
// another goroutine is sending one. It reports whether ready came true.
func (d *Driver) doze(ctx context.Context, nap time.Duration, ready func() bool) bool {
	p := &d.pace
	if !p.Polling.CompareAndSwap(false, true) {
		return false
	}
	defer p.Polling.Store(false)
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

func (d *Driver) pollIfDue(now time.Duration) error {
	if now < time.Duration(d.pace.deadline.Load()) && !d.readable() {
		return nil
	}
	return d.poll()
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
	if d.life.Err() != nil {
		return true // so that the turn fails
	}
	for range looks {
		if d.engine.Readable() {
			return true
		}
	}
	return false
}
