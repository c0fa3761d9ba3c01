package driver

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/fastpath"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
)

const (
	// A kick is part of a burst if it comes sooner after the last than sending a
	// frame took, within these bounds: one frame for each message would not keep up.
	minBurstGap = time.Microsecond
	maxBurstGap = 20 * time.Microsecond

	// A caller leaves a batch of handOffFrames to the background goroutine to send,
	// if there is a core for it, and goes on sealing. When it is ahead, it tops up
	// the NIC's queue every refillNap.
	handOffFrames = 16
	refillNap     = 50 * time.Microsecond

	// A waiter that has just sent something spins for long enough that a parked
	// peer can wake and answer. After that both spin, and neither parks.
	replySpin = 120 * time.Microsecond
	plainSpin = 5 * time.Microsecond
	spinYield = 20 * time.Microsecond

	// Waking for each frame of a flood costs its sender dearly. After bulkFrames
	// in a row a node looks every bulkNap instead.
	bulkFrames = 32
	bulkNap    = 200 * time.Microsecond
	// While callers turn the engine, the background goroutine only checks every
	// callerNap that they still do. It lets them be alarmSlack late.
	callerNap  = time.Millisecond
	alarmSlack = 100 * time.Microsecond
)

// pace is what decides who turns the engine, and when. Fields that are not
// atomic are under the driver's lock.
type pace struct {
	deadline atomic.Int64 // the engine's
	sentAt   atomic.Int64 // when a caller's last kick returned; zero after a wait
	sendTime atomic.Int64 // what a caller's last lone frame took to send
	spinning atomic.Bool  // some caller is
	// handedOff is set until the background goroutine has sent the callers' frames.
	handedOff atomic.Bool
	spareCore bool

	callerAt time.Duration // of the last turn by a caller that did not then park
	bulkAt   time.Duration // of the last bulk frame
	streak   int           // of bulk frames

	unsent  int  // frames that callers have handed off since its last turn
	woke    bool // this turn has made a goroutine runnable
	asleep  bool // the background goroutine
	napping bool // it will not wake for frames
	alarm   time.Duration
}

func (p *pace) ring(bell *backend.Bell) { p.woke = bell.Ring() || p.woke }

func (p *pace) bulk(now time.Duration) bool { return p.streak >= bulkFrames && now-p.bulkAt < bulkNap }

func (p *pace) note(report engine.Report, now time.Duration) {
	if report.Bulk > 0 {
		if now-p.bulkAt > 4*bulkNap {
			p.streak = 0
		}
		p.streak, p.bulkAt = p.streak+report.Bulk, now
	}
}

// turn must be called under the lock, on a node that has not stopped.
func (d *Driver) turn(now time.Duration, command func(*engine.Engine)) engine.Report {
	d.engine.Begin(now)
	if command != nil {
		command(d.engine)
	}
	report := d.engine.Finish()
	d.pace.note(report, now)
	d.pace.deadline.Store(int64(d.engine.Deadline()))
	return report
}

// Do runs command, which may be nil, under the lock and within a turn. It
// fails, without running it, if the node has stopped.
func (d *Driver) Do(command func(*engine.Engine)) error {
	d.mu.Lock()
	return d.finish(command)
}

// finish is a caller's turn. It releases the lock, which must be held.
func (d *Driver) finish(command func(*engine.Engine)) error {
	if err := d.err; err != nil {
		d.mu.Unlock()
		return err
	}
	now := clock.Now()
	report := d.turn(now, command)
	if p := &d.pace; p.handedOff.Load() || report.Queued >= handOffFrames && p.spareCore {
		p.unsent += report.Queued
		if p.handedOff.Store(true); p.asleep {
			p.asleep = false
			d.attachment.Sleeper.Wake()
		}
		d.mu.Unlock()
		return nil
	}
	alarm := d.moveAlarm(now)
	if report.Queued == 0 && alarm == 0 {
		d.mu.Unlock()
		return nil
	}
	d.nics.RLock()
	defer d.nics.RUnlock()
	if alarm != 0 { // under the lock, so that alarms are set in order
		d.attachment.Sleeper.SetAlarm(alarm - now)
	}
	d.mu.Unlock()
	d.engine.Kick()
	if report.Queued == 1 {
		d.pace.sendTime.Store(int64(clock.Now() - now))
	}
	return nil
}

// moveAlarm returns when the background goroutine should now wake, or zero if
// the alarm will do as it is.
func (d *Driver) moveAlarm(now time.Duration) time.Duration {
	p := &d.pace
	if !p.asleep {
		return 0
	}
	want := time.Duration(p.deadline.Load())
	if p.napping {
		want = min(want, now+p.nap(now))
	}
	want = max(want, now) + alarmSlack
	if want >= p.alarm && (p.alarm-now > alarmSlack || want-p.alarm < alarmSlack) {
		return 0
	}
	p.alarm = want
	return want
}

func (p *pace) nap(now time.Duration) time.Duration {
	if p.bulk(now) {
		return bulkNap
	}
	return callerNap
}

// kick is a caller's turn after it has written to a stream's queue.
func (d *Driver) kick(stream *fastpath.Sender) {
	gap := min(max(time.Duration(d.pace.sendTime.Load()), minBurstGap), maxBurstGap)
	burst := clock.Now()-time.Duration(d.pace.sentAt.Load()) < gap
	d.mu.Lock()
	if !burst {
		d.pace.streak = 0 // what comes next may be an answer
	}
	_ = d.finish(func(*engine.Engine) { stream.Kick(burst) }) // Wait reports a stopped node
	d.pace.sentAt.Store(int64(clock.Now()))
}

func endBursts(e *engine.Engine) { e.Fast.EndBursts() }

// wait turns the engine until ready, spins briefly, and then parks.
func (d *Driver) wait(ctx context.Context, bell *backend.Bell, ready func() bool) error {
	p := &d.pace
	start := clock.Now()
	spin := plainSpin
	if start-time.Duration(p.sentAt.Swap(0)) < replySpin {
		spin = replySpin
	}
	d.mu.Lock()
	if p.callerAt = start; p.bulk(start) {
		spin = 0
	}
	if err := d.finish(endBursts); err != nil {
		return err
	}
	if ready() || d.refill(ctx, ready) || spin > 0 && d.spin(start, start+spin, ready) {
		return nil
	}

	d.standDown(start)
	if !bell.Wait(ctx, d.stopped, ready) {
		return d.interruption(ctx)
	}
	return nil
}

// standDown leaves the engine to the background goroutine, before a caller parks.
func (d *Driver) standDown(now time.Duration) {
	p := &d.pace
	d.mu.Lock()
	defer d.mu.Unlock()
	p.callerAt = 0
	if p.asleep && p.napping && !p.bulk(now) && !p.spinning.Load() && d.err == nil {
		p.napping = false
		d.attachment.Sleeper.Wake()
	}
}

// refill turns the engine now and then while the background goroutine is busy
// sending, and reports whether ready came true meanwhile.
func (d *Driver) refill(ctx context.Context, ready func() bool) bool {
	p := &d.pace
	if !p.handedOff.Load() || !p.spinning.CompareAndSwap(false, true) {
		return false
	}
	defer p.spinning.Store(false)
	for p.handedOff.Load() && ctx.Err() == nil {
		clock.Nap(refillNap)
		if d.Do(nil) != nil {
			return false
		}
		if ready() {
			return true
		}
	}
	return false
}

// spin polls the NICs until ready, or until a time. One spinner serves all.
func (d *Driver) spin(now, until time.Duration, ready func() bool) bool {
	p := &d.pace
	if !p.spinning.CompareAndSwap(false, true) {
		return false
	}
	defer p.spinning.Store(false)
	for yieldAt := now + spinYield; now < until; now = clock.Now() {
		if (now >= time.Duration(p.deadline.Load()) || d.readable()) && d.Do(nil) != nil {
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

func (d *Driver) readable() bool {
	d.nics.RLock()
	defer d.nics.RUnlock()
	select {
	case <-d.stopped:
		return true // so that the turn fails
	default:
		return d.engine.Readable()
	}
}

// background turns the engine whenever no caller does.
func (d *Driver) background() {
	p, sleeper := &d.pace, d.attachment.Sleeper
	for {
		d.mu.Lock()
		if d.err != nil {
			d.mu.Unlock()
			return
		}
		p.asleep, p.woke = false, false
		now := clock.Now()
		report := d.turn(now, nil)
		queued := p.unsent + report.Queued
		p.unsent = 0
		p.handedOff.Store(queued >= handOffFrames && p.spareCore)
		if woke := p.woke; woke || queued > 0 {
			d.mu.Unlock()
			d.engine.Kick()
			if woke { // whoever it is should not have to wait for another thread
				runtime.Gosched()
			}
			continue
		}

		p.napping = p.bulk(now) || now-p.callerAt < replySpin || p.spinning.Load()
		alarm := time.Duration(p.deadline.Load())
		if p.napping {
			alarm = min(alarm, now+p.nap(now))
		}
		if alarm <= now {
			d.mu.Unlock()
			continue
		}
		if alarm != p.alarm && alarm != control.Never {
			p.alarm = alarm
			sleeper.SetAlarm(alarm - now)
		}
		onFrames := !p.napping
		p.asleep = true
		d.mu.Unlock()
		d.engine.Kick()
		sleeper.Sleep(onFrames)
	}
}
