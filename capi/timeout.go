//go:build cgo

package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A timeout is a context whose clock starts when something first waits on it. So
// a call that need not wait costs no timer, and succeeds even with a limit of 0.
type timeout struct {
	context.Context
	limit time.Duration

	once    sync.Once
	started atomic.Bool // the next two are set
	timed   context.Context
	cancel  context.CancelFunc
}

// within returns the context of one call. A negative limit is none.
func (l lifetime) within(milliseconds int) (context.Context, context.CancelFunc) {
	if milliseconds < 0 {
		return l.ctx, func() {}
	}
	t := &timeout{Context: l.ctx, limit: time.Duration(milliseconds) * time.Millisecond}
	return t, func() {
		if t.started.Load() {
			t.cancel()
		}
	}
}

func (t *timeout) Done() <-chan struct{} {
	t.once.Do(func() {
		t.timed, t.cancel = context.WithTimeout(t.Context, t.limit)
		t.started.Store(true)
	})
	return t.timed.Done()
}

func (t *timeout) Err() error {
	if t.started.Load() {
		return t.timed.Err()
	}
	return t.Context.Err()
}
