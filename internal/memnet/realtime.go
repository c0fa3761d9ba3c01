package memnet

import (
	"context"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// Run advances a network on the real clock until ctx ends.
func (n *Network) Run(ctx context.Context) {
	due := make(chan struct{}, 1)
	n.mu.Lock()
	n.scheduled = func() { nudge(due) }
	n.mu.Unlock()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		if next := n.Advance(); next != control.Never {
			timer.Reset(next - n.now())
		}
		select {
		case <-due:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

// A Sleeper implements engine.Sleeper on the real clock. Its Interrupt is for
// the configuration of the NICs that it serves.
type Sleeper struct {
	woken, interrupted chan struct{}
	alarm              *time.Timer
}

// NewSleeper returns a sleeper with no alarm set.
func NewSleeper() *Sleeper {
	return &Sleeper{woken: make(chan struct{}, 1), interrupted: make(chan struct{}, 1), alarm: time.NewTimer(control.Never)}
}

// Sleep implements engine.Sleeper.
func (s *Sleeper) Sleep(onFrames bool) {
	interrupted := s.interrupted
	if !onFrames {
		interrupted = nil
	}
	select {
	case <-s.woken:
	case <-interrupted:
	case <-s.alarm.C:
	}
}

// SetAlarm implements engine.Sleeper.
func (s *Sleeper) SetAlarm(after time.Duration) { s.alarm.Reset(after) }

// Wake implements engine.Sleeper.
func (s *Sleeper) Wake() { nudge(s.woken) }

// Interrupt ends a Sleep that waits for frames.
func (s *Sleeper) Interrupt() { nudge(s.interrupted) }

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
