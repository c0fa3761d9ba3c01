package backend

import (
	"cmp"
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

// Wait returns nil once ready is true. If the caller's ctx ends first it returns
// its error, and if the life of what is waited for does, the cause of that.
func (b *Bell) Wait(ctx, life context.Context, ready func() bool) error {
	wakeup := b.enter()
	defer b.leave(wakeup)

	for !ready() {
		select {
		case <-wakeup:
		case <-ctx.Done():
			return ctx.Err()
		case <-life.Done():
			return cmp.Or(ctx.Err(), context.Cause(life))
		}
	}
	return nil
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
