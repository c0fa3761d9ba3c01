package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
)

// A resource is what the daemon keeps for one handle, declaration or capture.
type resource struct {
	number     uint64
	quota      quota
	queueBytes int
	release    func()

	handle  inspect.Handle // of a sender or a receiver
	stream  *send.Sender
	capture backend.Capture
	// draining is set, under the engine's lock, from a sender's release until its
	// stream has ended. It is charged for until then.
	draining bool
}

// acquire has open fill in a new resource, and keeps it unless that fails.
func (s *serverConn) acquire(res *resource, open func() ([]*os.File, error)) (result, error) {
	if err := s.usage.charge(res); err != nil {
		return result{}, err
	}
	at := endBursts + 1
	for s.bySlot[at] != nil {
		at++
	}
	s.opened++
	res.number = s.opened*slots + uint64(at)
	files, err := open()
	if err != nil {
		s.usage.refund(res)
		return result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bySlot[at] = res
	return result{handle: res.number, files: files}, nil
}

// find returns a resource of that kind, or of any if none is given.
func (s *serverConn) find(number uint64, kind ...quota) (*resource, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if res := s.bySlot[slotOf(number)]; res != nil && res.number == number && (kind == nil || slices.Contains(kind, res.quota)) {
		return res, nil
	}
	return nil, control.ErrClosed
}

func (s *serverConn) release(res *resource) {
	s.mu.Lock()
	delete(s.bySlot, slotOf(res.number))
	s.mu.Unlock()
	if res.release(); res.stream == nil {
		s.usage.refund(res)
	}
}

func (s *serverConn) releaseAll() {
	for _, res := range s.bySlot {
		s.release(res)
	}
}

func (s *serverConn) appendHandles(handles []inspect.Handle) []inspect.Handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, res := range slices.SortedFunc(maps.Values(s.bySlot), func(a, b *resource) int { return cmp.Compare(a.number, b.number) }) {
		if res.handle.Name != "" && !control.Unobserved(res.handle.Name) {
			handles = append(handles, res.handle)
		}
	}
	return handles
}

// share makes a region, and has open give it to the engine.
func (s *serverConn) share(size int, open func(*engine.Engine, *region) error) ([]*os.File, error) {
	memory, file, err := newRegion(size)
	if err != nil {
		return nil, err
	}
	if err := s.node.Try(func(e *engine.Engine) error { return open(e, memory) }); err != nil {
		memory.detach(nil)
		_ = file.Close()
		return nil, err
	}
	return []*os.File{file}, nil
}

func openSender(_ context.Context, s *serverConn, r *request) (result, error) {
	spec := r.Sender
	spec.Name, spec.PID = string(r.Name), s.pid
	if err := spec.Check(); err != nil {
		return result{}, err
	}
	if r.Preface < 0 || r.Preface > maxQueueBytes {
		return result{}, fmt.Errorf("%w: a backlog of %d bytes", control.ErrLimit, r.Preface)
	}
	parts := layout{spec.QueueBytes, r.Preface}
	res := &resource{quota: senderQuota, queueBytes: parts.ring + parts.preface, handle: inspect.Handle{Name: spec.Name, Kind: spec.Kind, Outgoing: true}}
	notify := func() {
		if res.stream != nil && errors.Is(res.stream.Err(), control.ErrCorrupt) {
			s.dismiss(brokeRules)
		}
		s.wake(slotOf(res.number))
		s.refundIfDrained(res)
	}
	return s.acquire(res, func() ([]*os.File, error) {
		return s.share(parts.size(), func(e *engine.Engine, memory *region) (err error) {
			if res.release = func() { s.drain(res, memory) }; spec.Durable {
				res.stream, err = e.Fast.OpenDurable(spec, parts.reader(memory), notify, parts.checkpoints(memory), r.Revival)
			} else {
				res.stream, err = e.Fast.OpenSender(spec, parts.reader(memory), notify)
			}
			return err
		})
	})
}

// drain leaves a stream to finish by itself. It lets go of the shared queue, so
// nothing hangs on StateEnded, which a client could forge.
func (s *serverConn) drain(res *resource, memory *region) {
	_ = s.node.Do(func(*engine.Engine) { // a stopped node reads nothing more
		if s.stopping() {
			res.stream.Suspend()
		} else {
			res.stream.Release()
		}
		res.draining = true
		s.refundIfDrained(res)
	})
	memory.detach(nil)
}

// stopping reports whether it is the daemon that goes, and not the client.
func (s *serverConn) stopping() bool {
	return s.listener.ctx.Err() != nil && s.ctx.Err() != nil && !s.dismissed.Load()
}

func (s *serverConn) refundIfDrained(res *resource) {
	if res.draining && res.stream.Ended() {
		res.draining = false
		s.usage.refund(res)
	}
}

func openReceiver(_ context.Context, s *serverConn, r *request) (result, error) {
	spec := r.ReceiverSpec
	spec.Name, spec.PID = string(r.Name), s.pid
	if err := spec.Check(); err != nil {
		return result{}, err
	}
	res := &resource{quota: receiverQuota, handle: inspect.Handle{Name: spec.Name, Kind: inspect.Connection}}
	if spec.Group {
		res.handle.Kind = inspect.Group
	}
	wake := func() { s.wake(slotOf(res.number)) }
	return s.acquire(res, func() ([]*os.File, error) {
		return s.share(inboxSize, func(e *engine.Engine, memory *region) error {
			shared := memory.inbox()
			receiver, err := e.Fast.OpenReceiver(spec, &shared.cursors, newSink(shared, wake, func() { s.dismiss(brokeRules) }), wake)
			res.release = func() {
				// This goes first, so that the application is shown nothing that the
				// engine will count as unseen.
				shared.lapsed.Store(true)
				end := receiver.Close
				if s.stopping() {
					end = receiver.Suspend
				}
				_ = s.node.Do(func(*engine.Engine) { end() }) // a stopped node frees all at once
				memory.detach(nil)
			}
			return err
		})
	})
}

func openCapture(_ context.Context, s *serverConn, _ *request) (result, error) {
	res := &resource{quota: captureQuota}
	return s.acquire(res, func() (_ []*os.File, err error) {
		res.capture, err = s.node.Capture()
		res.release = func() { res.capture.Close() }
		return nil, err
	})
}

func addHook(_ context.Context, s *serverConn, r *request) (result, error) {
	res := &resource{quota: hookQuota}
	return s.acquire(res, func() (_ []*os.File, err error) {
		res.release, err = s.node.AddHook(func(ctx context.Context, stage control.HookStage) error {
			return s.runHook(ctx, task{Hook: r.Number, Stage: stage})
		})
		return nil, err
	})
}

func (s *serverConn) runHook(ctx context.Context, t task) error {
	number, done := s.tasks.add()
	defer s.tasks.answer(number, nil)
	deadline, _ := ctx.Deadline()
	t.Number, t.Deadline = number, clock.Now()+time.Until(deadline)
	s.send(ctx, &reply{Task: &t})
	select {
	case err := <-done:
		return err
	case <-s.ctx.Done(): // its hooks go with it
		return nil
	case <-ctx.Done():
		return fmt.Errorf("process %d: %w", s.pid, ctx.Err())
	}
}
