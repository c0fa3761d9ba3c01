//go:build cgo

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// A feed is a source of items that can also be waited for through a descriptor.
//
// The descriptor is readable unless a lookout, a goroutine that starts when the
// caller has found the feed empty, is still waiting for the next item. So a busy
// feed makes no system call, and one without a descriptor has no goroutine.
type feed[T any] struct {
	lifetime
	fetch func(ctx context.Context, batch []T) (int, error)

	mu      sync.Mutex // held through each call on the handle
	fd      int        // an eventfd, or -1 until it is asked for
	lookout chan sighting[T]
	looking sync.WaitGroup // the lookout's goroutine
}

type sighting[T any] struct {
	items []T
	err   error
}

func newFeed[T any](fetch func(context.Context, []T) (int, error)) *feed[T] {
	return &feed[T]{lifetime: newLifetime(), fetch: fetch, fd: -1}
}

// use runs a call that needs the feed to itself.
func (f *feed[T]) use(call func() (int, error)) (int, error) {
	alone := f.mu.TryLock()
	if alone {
		defer f.mu.Unlock()
	}
	switch {
	case f.ctx.Err() != nil:
		return 0, errStale
	case !alone:
		return 0, invalid("another thread is using the handle")
	}
	return call()
}

func (f *feed[T]) descriptor() (int, error) {
	if f.fd < 0 {
		fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return 0, fmt.Errorf("make a descriptor: %w", err)
		}
		f.fd = fd
	}
	return f.fd, nil
}

// next fills as much of batch as it can, once there is an item.
func (f *feed[T]) next(batch []T, timeoutMS int) (int, error) {
	ctx, done := f.within(timeoutMS)
	defer done()
	if f.lookout != nil {
		s, err := await(ctx, f.lookout)
		if err != nil {
			return 0, err
		}
		f.lookout = nil
		return copy(batch, s.items), s.err
	}
	n, err := f.fetch(ctx, batch)
	if f.fd >= 0 && errors.Is(err, context.DeadlineExceeded) {
		f.postLookout()
	}
	return n, err
}

// Reading and writing the eventfd cannot fail: it is open, and far from full.
func (f *feed[T]) postLookout() {
	f.looking.Wait() // or the last one's write could land after this read
	_, _ = unix.Read(f.fd, make([]byte, 8))
	lookout := make(chan sighting[T], 1)
	f.lookout = lookout
	f.looking.Go(func() {
		items := make([]T, 1)
		n, err := f.fetch(f.ctx, items)
		lookout <- sighting[T]{items[:n], err} // first, so that whoever is woken finds it
		_, _ = unix.Write(f.fd, binary.NativeEndian.AppendUint64(nil, 1))
	})
}

// stop returns when nothing uses the feed, and nothing will.
func (f *feed[T]) stop() error {
	f.end()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.looking.Wait(); f.fd < 0 {
		return nil
	}
	return unix.Close(f.fd)
}

// await prefers an item that is ready to a context that has ended.
func await[T any](ctx context.Context, items <-chan T) (item T, err error) {
	select {
	case item = <-items:
		return item, nil
	default:
	}
	select {
	case item = <-items:
		return item, nil
	case <-ctx.Done():
		return item, ctx.Err()
	}
}
