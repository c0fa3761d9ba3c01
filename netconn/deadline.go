package netconn

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A deadline is a context that can be given another time, also while it is waited for.
type deadline struct {
	parent  context.Context
	current atomic.Pointer[context.Context]

	mu     sync.Mutex
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func newDeadline(parent context.Context) *deadline {
	d := &deadline{parent: parent}
	d.renew()
	return d
}

func (d *deadline) renew() {
	ctx, cancel := context.WithCancelCause(d.parent)
	d.current.Store(&ctx)
	d.cancel = cancel
}

// context ends at the deadline, or with the parent.
func (d *deadline) context() context.Context { return *d.current.Load() }

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil && !d.timer.Stop() {
		d.cancel(os.ErrDeadlineExceeded) // as the timer is about to
	}
	if d.timer = nil; d.context().Err() != nil {
		d.renew()
	}
	switch wait, cancel := time.Until(t), d.cancel; {
	case t.IsZero() || d.parent.Err() != nil:
	case wait <= 0:
		cancel(os.ErrDeadlineExceeded)
	default:
		d.timer = time.AfterFunc(wait, func() { cancel(os.ErrDeadlineExceeded) })
	}
}
