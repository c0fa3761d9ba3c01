package driver

import (
	"runtime"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

const (
	// While callers turn the engine, the background goroutine only checks every
	// standbyTime that they still do.
	standbyTime = time.Millisecond
	// It lets callers be alarmSlack late before it does their work.
	alarmSlack = 100 * time.Microsecond
)

// A rest is how the background goroutine passes the time between its turns.
type rest uint8

const (
	working   rest = iota
	listening      // in the kernel, until a frame or the alarm
	napping        // in the kernel, until the alarm: a flood is coming in
	// standingBy is on the runtime's coarse timer. Callers need the processor that
	// a sleep in the kernel would hold, and their frames need wake nobody.
	standingBy
)

// background turns the engine whenever no caller does.
func (d *Driver) background() {
	p, sleeper := &d.pace, d.attachment.Sleeper
	defer d.standby.Stop()
	for {
		d.mu.Lock()
		if d.err != nil {
			d.mu.Unlock()
			return
		}
		p.rest, p.woke = working, false
		now := clock.Now()
		queued := d.turn(now, nil).Queued
		if d.handOff(queued) {
			continue
		}
		woke := p.woke
		if !woke && queued == 0 {
			d.chooseRest(now)
		}
		rest := p.rest
		d.mu.Unlock()

		d.engine.Kick()
		switch rest {
		case listening, napping:
			sleeper.Sleep(rest == listening)
		case standingBy:
			select {
			case <-d.standby.C:
			case <-d.recall:
			case <-d.stopped:
			}
		case working:
			if woke { // whoever it is should not have to wait for another thread
				runtime.Gosched()
			}
		}
	}
}

func (d *Driver) chooseRest(now time.Duration) {
	p := &d.pace
	alarm := time.Duration(p.deadline.Load())
	switch {
	case p.polling.Load() || p.handedOff.Load() || now-p.callerAt < replySpin && alarm-now > alarmSlack:
		p.rest, p.standbyUntil = standingBy, now+standbyTime
		d.standby.Reset(standbyTime)
		return
	case alarm <= now:
		return
	case p.bulk(now):
		p.rest, alarm = napping, min(alarm, now+bulkNap)
	default:
		p.rest = listening
	}
	if alarm != p.alarm {
		p.alarm = alarm
		d.attachment.Sleeper.SetAlarm(alarm - now)
	}
}

// moveAlarm follows a caller's turn. It brings the alarm forward if the engine
// is now due sooner, and puts it off if it is about to ring for nothing.
func (d *Driver) moveAlarm(now time.Duration) {
	p := &d.pace
	want := max(time.Duration(p.deadline.Load()), now) + alarmSlack
	switch {
	case d.err != nil || p.rest == working:
	case p.rest != standingBy:
		if want < p.alarm || p.rest == listening && p.alarm-now < alarmSlack && want-p.alarm > alarmSlack {
			p.alarm = want
			d.attachment.Sleeper.SetAlarm(want - now)
		}
	case want-now < 2*alarmSlack && !p.polling.Load() && now != p.callerAt && !p.handedOff.Load():
		d.recallBackground() // too soon for its timer, and this caller is leaving
	case p.standbyUntil-now < standbyTime/2 && now == p.callerAt:
		p.standbyUntil = now + standbyTime
		d.standby.Reset(standbyTime)
	}
}

// standDown leaves the engine to the background goroutine, before a caller parks.
func (d *Driver) standDown(now time.Duration) {
	p := &d.pace
	p.callerAt = 0
	switch {
	case d.err != nil || p.polling.Load() || p.handedOff.Load():
	case p.rest == standingBy:
		d.recallBackground()
	case p.rest == napping && !p.bulk(now):
		p.rest = working
		d.attachment.Sleeper.Wake()
	}
}

func (d *Driver) recallBackground() {
	d.pace.rest = working
	select {
	case d.recall <- struct{}{}:
	default:
	}
}
