package backend

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

// A Pacer follows the kicks and waits of one process. It tells a burst from lone
// messages, and has a waiter spin while what it waits for is likely to be near.
type Pacer struct {
	Timing
	// Polling is set while some waiter polls, since one serves all.
	Polling atomic.Bool

	sentAt     atomic.Int64
	closeKicks atomic.Int32 // in a row, up to BurstKicks
}

// Timing is what differs with the distance to the engine.
type Timing struct {
	// A burst begins when BurstKicks in a row each closely follow the last.
	BurstKicks int32
	// A waiter spins for ReplySpin if it has just sent something, and otherwise for
	// PlainSpin. It lets other goroutines run after each Yield.
	ReplySpin, PlainSpin, Yield time.Duration
}

// Kicked notes when a sender's kick has returned.
func (p *Pacer) Kicked(now time.Duration) { p.sentAt.Store(int64(now)) }

// SentAt returns when the last kick returned, or zero after a wait.
func (p *Pacer) SentAt() time.Duration { return time.Duration(p.sentAt.Load()) }

// Burst judges a kick, which is close if it follows the last by less than gap.
func (p *Pacer) Burst(now, gap time.Duration) bool {
	before, kicks := p.closeKicks.Load(), int32(0)
	if now-p.SentAt() < gap {
		kicks = min(before+1, p.BurstKicks)
	}
	if kicks != before { // a store costs far more than a load
		p.closeKicks.Store(kicks)
	}
	return kicks == p.BurstKicks
}

// BeginWait returns how long to spin, and whether anything was sent since the last wait.
func (p *Pacer) BeginWait(now time.Duration) (spin time.Duration, sent bool) {
	sentAt := time.Duration(p.sentAt.Swap(0))
	if now-sentAt < p.ReplySpin {
		return p.ReplySpin, true
	}
	return p.PlainSpin, sentAt != 0
}

// Spin calls poll until ready, for at most spin from now, and reports whether ready
// came true. It gives up if poll fails, or if another waiter is polling.
func (p *Pacer) Spin(now, spin time.Duration, poll func(now time.Duration) error, ready func() bool) bool {
	if !p.Polling.CompareAndSwap(false, true) {
		return false
	}
	defer p.Polling.Store(false)
	for until, yieldAt := now+spin, now+p.Yield; now < until && poll(now) == nil; now = clock.Now() {
		if ready() {
			return true
		}
		if now >= yieldAt {
			runtime.Gosched()
			yieldAt = now + p.Yield
		}
	}
	return false
}
