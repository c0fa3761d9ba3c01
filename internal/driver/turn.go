package driver

import (
	"cmp"
	"runtime"
	"time"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/engine"
)

// handOffFrames in one turn are worth a goroutine of their own to send, if there
// is a core for it. The caller goes on sealing meanwhile.
const handOffFrames = 16

// turn must be called under the lock, on a node that has not stopped.
func (d *Driver) turn(now time.Duration, command func(*engine.Engine)) engine.Report {
	d.engine.Begin(now)
	if command != nil {
		command(d.engine)
	}
	report := d.engine.Finish()
	d.note(report, now)
	d.pace.deadline.Store(int64(d.engine.Deadline()))
	return report
}

// note follows whatever takes frames in, since one may have made the node fail.
func (d *Driver) note(report engine.Report, now time.Duration) {
	if d.err != nil {
		d.shutSenders()
	}
	d.pace.note(report, now)
}

// Do runs command, which may be nil, under the lock and within a turn. It
// fails, without running it, if the node has stopped.
func (d *Driver) Do(command func(*engine.Engine)) error {
	d.mu.Lock()
	return d.finish(clock.Now(), command)
}

// Try is Do for a command that may refuse.
func (d *Driver) Try(command func(*engine.Engine) error) error {
	refusal, err := query(d, command)
	return cmp.Or(err, refusal)
}

// finish is a caller's turn. It releases the lock, which must have been held
// since before now was read.
func (d *Driver) finish(now time.Duration, command func(*engine.Engine)) error {
	if err := d.err; err != nil {
		d.mu.Unlock()
		return err
	}
	queued := d.turn(now, command).Queued
	if d.handOff(queued) {
		return nil
	}
	d.moveAlarm(now)
	if queued == 0 {
		d.mu.Unlock()
		return nil
	}
	d.send(queued, now)
	return nil
}

// send releases the lock, and has the NICs send the frames of a turn that began at now.
func (d *Driver) send(frames int, now time.Duration) {
	d.nics.RLock()
	defer d.nics.RUnlock()
	d.mu.Unlock()
	d.engine.Kick()
	if frames == 1 {
		d.pace.sendTime.Store(int64(clock.Now() - now))
	}
}

// kick is a caller's turn after it has written to a stream's queue.
func (d *Driver) kick(stream *send.Sender) {
	d.mu.Lock()
	now := clock.Now()
	tempo := d.pace.tempo(now, stream.Gathering())
	_ = d.finishKicks(now, tempo != send.Burst, func(*engine.Engine) { stream.Kick(tempo) }) // Wait reports a stopped node
	d.pace.Kicked(clock.Now())
}

// finishKicks is finish for kicks. A lone message leaves before the rest of the turn.
func (d *Driver) finishKicks(now time.Duration, lone bool, kicks func(*engine.Engine)) error {
	if !lone || d.err != nil {
		return d.finish(now, kicks)
	}
	d.pace.streak = 0 // what comes next may be an answer
	d.engine.Begin(now)
	kicks(d.engine)
	if queued := d.engine.Submit(); queued > 0 {
		d.send(queued, now)
		d.mu.Lock()
		now = clock.Now()
	}
	return d.finish(now, nil)
}

// handOff leaves a large batch to a goroutine of its own, and likewise any frames
// queued while that one is sending. If so it releases the lock.
func (d *Driver) handOff(queued int) bool {
	p := &d.pace
	switch {
	case p.handedOff.Load() && queued > 0:
		p.unsent += queued
		d.mu.Unlock()
	case p.spareCore && queued >= handOffFrames:
		p.handedOff.Store(true)
		d.running.Add(1)
		go d.sendBatches()
		d.mu.Unlock()
		// The kernel has found this thread a core that is free. Yielding leaves it
		// to the sending, which is the limit, and moves the caller to another.
		runtime.Gosched()
	default:
		return false
	}
	return true
}

func (d *Driver) sendBatches() {
	defer d.running.Done()
	p := &d.pace
	for {
		d.engine.Kick()
		d.mu.Lock()
		now := clock.Now()
		if d.err == nil {
			p.unsent += d.turn(now, nil).Queued
		}
		if d.err != nil || p.unsent == 0 {
			p.handedOff.Store(false)
			d.leaveToBackground(now)
			d.moveAlarm(now)
			d.mu.Unlock()
			return
		}
		p.unsent = 0
		d.mu.Unlock()
	}
}
