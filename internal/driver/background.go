package driver

import (
	"runtime"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

const (
	// While callers turn the engine, the background goroutine only checks every
	// checkInterval that they still do.
	checkInterval = time.Millisecond
	// It lets callers be alarmSlack late before it does their work.
	alarmSlack = 100 * time.Microsecond
)

// A rest is how the background goroutine passes the time between its turns.
type rest uint8

const (
	working   rest = iota
	listening      // in the kernel, until a frame or the alarm
	napping        // in the kernel, until the alarm: a flood is coming in
	// deferring is on the runtime's coarse timer, which callers can put off without
	// a system call. Their frames need wake nobody.
	deferring
)

// background turns the engine whenever no caller does.
func (d *Driver) background() {
	p, sleeper := &d.pace, d.attachment.Sleeper
	defer d.checkTimer.Stop()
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
		case deferring:
			select {
			case <-d.checkTimer.C:
			case <-d.recall:
			case <-d.life.Done():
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
	case p.Polling.Load() || p.handedOff.Load() || now-p.callerAt < p.ReplySpin && alarm-now > alarmSlack:
		d.deferToCallers(now)
		return
	case alarm <= now:
		return
	case p.bulk(now):
		p.rest, alarm = napping, min(alarm, now+p.nap())
	default:
		p.rest = listening
	}
	if alarm != p.alarm {
		d.setAlarm(alarm, now)
	}
}

// backSoon reports whether the background goroutine will have a turn within checkInterval.
func (p *pace) backSoon(now time.Duration) bool {
	return p.rest == working || p.rest == deferring || p.alarm <= now+checkInterval
}

// setAlarm is the only writer of pace.alarm, which is trusted to spare system calls.
func (d *Driver) setAlarm(at, now time.Duration) {
	d.pace.alarm = at
	d.attachment.Sleeper.SetAlarm(at - now)
}

func (d *Driver) deferToCallers(now time.Duration) {
	d.pace.rest, d.pace.checkAt = deferring, now+checkInterval
	d.checkTimer.Reset(checkInterval)
}

// moveAlarm follows a caller's turn. It brings the alarm forward if the engine
// is now due sooner, and puts it off if it is about to ring for nothing.
func (d *Driver) moveAlarm(now time.Duration) {
	p := &d.pace
	want := max(time.Duration(p.deadline.Load()), now) + alarmSlack
	switch {
	case d.err != nil || p.rest == working:
	case p.rest != deferring:
		if want < p.alarm || p.rest == listening && p.alarm-now < alarmSlack && want-p.alarm > alarmSlack {
			d.setAlarm(want, now)
		}
	case want-now < 2*alarmSlack && !p.Polling.Load() && now != p.callerAt && !p.handedOff.Load():
		d.recallBackground() // too soon for its timer, and this caller is leaving
	case p.checkAt-now < checkInterval/2 && now == p.callerAt:
		d.deferToCallers(now)
	}
}

// leaveToBackground leaves the engine to the background goroutine, before a caller parks.
func (d *Driver) leaveToBackground(now time.Duration) {
	p := &d.pace
	p.callerAt = 0
	switch {
	case d.err != nil || p.Polling.Load() || p.handedOff.Load():
	case p.rest == deferring:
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
