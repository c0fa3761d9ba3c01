package replica

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// roundTime is how long it should take to finish what has been begun. A planned
	// switchover waits for that.
	roundTime = 50 * time.Millisecond
	maxRound  = 1 << 16
)

// resize returns how many messages to begin at once, given how long the last
// round took, and whether it was held back by its size.
func resize(size int, took time.Duration, full bool) int {
	switch {
	case took > roundTime:
		return max(int(time.Duration(size)*roundTime/took), 1)
	case full && took < roundTime/2:
		return min(2*size, maxRound)
	}
	return size
}

// A window bounds the messages that the active has taken and not yet consumed. A
// message cannot be given back, so it takes no more than Handle and Apply have
// lately finished within roundTime.
type window struct {
	size, used atomic.Int64
	opened     chan struct{}
}

func newWindow() *window {
	w := &window{opened: make(chan struct{}, 1)}
	w.restart()
	return w
}

// restart forgets the pace, since another will apply.
func (w *window) restart() { w.size.Store(1) }

// room waits until some messages may be taken, and returns how many.
func (w *window) room(ctx context.Context) (int, error) {
	for {
		if free := w.size.Load() - w.used.Load(); free > 0 {
			return int(free), nil
		}
		select {
		case <-w.opened:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (w *window) taken(count int) { w.used.Add(int64(count)) }

// consumed says how long the first of the messages was in hand.
func (w *window) consumed(count int, took time.Duration) {
	size := w.size.Load()
	w.size.CompareAndSwap(size, int64(resize(int(size), took, w.used.Load() >= size))) // a restart wins
	w.used.Add(-int64(count))
	nudge(w.opened)
}
