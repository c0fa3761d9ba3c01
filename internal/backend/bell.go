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
	waiting atomic.Int32
	mu      sync.Mutex
	parked  []chan struct{}
}

var wakeups = sync.Pool{New: func() any { return make(chan struct{}, 1) }}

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
	wakeup := wakeups.Get().(chan struct{})
	b.mu.Lock()
	b.parked = append(b.parked, wakeup)
	b.waiting.Add(1)
	b.mu.Unlock()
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

func (b *Bell) leave(wakeup chan struct{}) {
	b.mu.Lock()
	i := slices.Index(b.parked, wakeup)
	b.parked = slices.Delete(b.parked, i, i+1)
	b.waiting.Add(-1)
	b.mu.Unlock()
	wakeups.Put(wakeup) // a leftover signal costs its next user one more check
}
