package backend

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A Bell wakes the goroutines that wait for a condition. It costs one load
// while there are none, and no allocation when there are.
type Bell struct {
	waiting       atomic.Int32
	mu            sync.Mutex
	parked, spare []chan struct{}
}

// Ring has every waiter check its condition, and reports whether there was any.
func (b *Bell) Ring() bool {
	if b.waiting.Load() == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, wakeup := range b.parked {
		select {
		case wakeup <- struct{}{}:
		default:
		}
	}
	return true
}

// Wait returns true once ready does, or false if ctx or stop ends first.
func (b *Bell) Wait(ctx context.Context, stop <-chan struct{}, ready func() bool) bool {
	wakeup := b.enter()
	defer b.leave(wakeup)

	for !ready() {
		select {
		case <-wakeup:
		case <-ctx.Done():
			return false
		case <-stop:
			return false
		}
	}
	return true
}

func (b *Bell) enter() (wakeup chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := len(b.spare) - 1; last >= 0 {
		wakeup, b.spare = b.spare[last], b.spare[:last] // a leftover signal costs one more check
	} else {
		wakeup = make(chan struct{}, 1)
	}
	b.parked = append(b.parked, wakeup)
	b.waiting.Add(1)
	return wakeup
}

func (b *Bell) leave(wakeup chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.parked, wakeup)
	b.parked, b.spare = slices.Delete(b.parked, i, i+1), append(b.spare, wakeup)
	b.waiting.Add(-1)
}
