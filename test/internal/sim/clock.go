package sim

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// A clock is virtual time, and what is planned in it.
type clock struct {
	now     time.Duration
	timers  control.Timers
	wakeUps uint64 // that have been planned
}

// An alarm calls ring when its time comes.
type alarm struct {
	ring  func()
	timer control.Timer
}

// Now returns the virtual time.
func (c *clock) Now() time.Duration { return c.now }

// After plans a call.
func (c *clock) After(wait time.Duration, do func()) { c.ringBy(&alarm{ring: do}, c.now+wait) }

// ringBy has an alarm ring at that time, unless it is set to ring sooner.
func (c *clock) ringBy(a *alarm, at time.Duration) {
	if a.timer.Fire = a.ring; at < c.timers.At(&a.timer) {
		c.wakeUps++
		c.timers.Set(&a.timer, at)
	}
}

func (c *clock) cancel(a *alarm) { c.timers.Set(&a.timer, control.Never) }
