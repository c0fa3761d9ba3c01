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

	"github.com/midplane-net/midplane/fastpath"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/ring"
)

// A holding is what the daemon keeps for one handle, declaration or capture.
type holding struct {
	number     uint64
	quota      quota
	queueBytes int
	release    func()

	handle  inspect.Handle // of a sender or a receiver
	stream  *fastpath.Sender
	capture backend.Capture
	// draining is set, under the engine's lock, from a sender's release until its
	// stream has ended. It is charged for until then.
	draining bool
}

// holdings change only in the goroutine that reads requests, under the
// session's lock.
type holdings struct {
	bySlot map[slot]*holding
	opened uint64
}

// hold has open fill in a new holding, and keeps it unless that fails.
func (s *session) hold(h *holding, open func() ([]*os.File, error)) (result, error) {
	if err := s.account.charge(h); err != nil {
		return result{}, err
	}
	at := endBursts + 1
	for s.bySlot[at] != nil {
		at++
	}
	s.opened++
	h.number = s.opened*slots + uint64(at)
	files, err := open()
	if err != nil {
		s.account.refund(h)
		return result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bySlot[at] = h
	return result{handle: h.number, files: files}, nil
}

// find returns a holding of that kind, or of any if none is given.
func (s *session) find(number uint64, kind ...quota) (*holding, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.bySlot[slotOf(number)]; h != nil && h.number == number && (kind == nil || slices.Contains(kind, h.quota)) {
		return h, nil
	}
	return nil, control.ErrClosed
}

func (s *session) release(h *holding) {
	s.mu.Lock()
	delete(s.bySlot, slotOf(h.number))
	s.mu.Unlock()
	if h.release(); h.stream == nil {
		s.account.refund(h)
	}
}

func (s *session) releaseAll() {
	for _, h := range s.bySlot {
		s.release(h)
	}
}

func (s *session) appendHandles(handles []inspect.Handle) []inspect.Handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range slices.SortedFunc(maps.Values(s.bySlot), func(a, b *holding) int { return cmp.Compare(a.number, b.number) }) {
		if h.handle.Name != "" {
			handles = append(handles, h.handle)
		}
	}
	return handles
}

// inTurn runs f in a turn, and returns its error or the node's.
func (s *session) inTurn(f func(*engine.Engine) error) (refusal error) {
	err := s.node.Do(func(e *engine.Engine) { refusal = f(e) })
	return cmp.Or(err, refusal)
}

// share makes a region, and has open give it to the engine.
func (s *session) share(size int, open func(*engine.Engine, *region) error) ([]*os.File, error) {
	memory, file, err := newRegion(size)
	if err != nil {
		return nil, err
	}
	if err := s.inTurn(func(e *engine.Engine) error { return open(e, memory) }); err != nil {
		memory.detach(nil)
		_ = file.Close()
		return nil, err
	}
	return []*os.File{file}, nil
}

func openSender(_ context.Context, s *session, r *request) (result, error) {
	spec := r.Sender
	spec.Name, spec.PID = string(r.Name), s.pid
	if err := spec.Check(); err != nil {
		return result{}, err
	}
	h := &holding{quota: senderQuota, queueBytes: spec.QueueBytes, handle: inspect.Handle{Name: spec.Name, Kind: spec.Kind, Outgoing: true}}
	notify := func() {
		if h.stream != nil && errors.Is(h.stream.Err(), control.ErrCorrupt) {
			s.dismiss(brokeRules)
		}
		s.wake(slotOf(h.number))
		s.refundIfDrained(h)
	}
	return s.hold(h, func() ([]*os.File, error) {
		return s.share(outboxWords+spec.QueueBytes, func(e *engine.Engine, memory *region) (err error) {
			h.release = func() { s.drain(h, memory) }
			h.stream, err = e.Fast.OpenSender(spec, ring.Reader{Outbox: memory.outbox(spec.QueueBytes), Shared: true}, notify)
			return err
		})
	})
}

// drain shuts a stream and leaves it to finish by itself, from a private copy
// of its queue. So nothing hangs on StateEnded, which a client could forge.
func (s *session) drain(h *holding, memory *region) {
	queued := false
	_ = s.node.Do(func(*engine.Engine) { // a stopped node reads nothing more
		h.stream.Close()
		queued, h.draining = h.stream.Report().QueuedBytes > 0, true
		s.refundIfDrained(h)
	})
	memory.detach(func(private *region) {
		if queued {
			copy(private.outbox(h.queueBytes).Bytes, memory.outbox(h.queueBytes).Bytes)
		}
	})
}

func (s *session) refundIfDrained(h *holding) {
	if h.draining && h.stream.Ended() {
		h.draining = false
		s.account.refund(h)
	}
}

func openReceiver(_ context.Context, s *session, r *request) (result, error) {
	spec := control.ReceiverSpec{Name: string(r.Name), Group: r.Group, Eager: r.Eager, PID: s.pid}
	if err := spec.Check(); err != nil {
		return result{}, err
	}
	h := &holding{quota: receiverQuota, handle: inspect.Handle{Name: spec.Name, Kind: inspect.Connection}}
	if spec.Group {
		h.handle.Kind = inspect.Group
	}
	wake := func() { s.wake(slotOf(h.number)) }
	return s.hold(h, func() ([]*os.File, error) {
		return s.share(inboxSize, func(e *engine.Engine, memory *region) error {
			shared := memory.inbox()
			receiver, err := e.Fast.OpenReceiver(spec, &shared.cursors, newSink(shared, wake, func() { s.dismiss(brokeRules) }), wake)
			h.release = func() {
				// This goes first, so that the application is shown nothing that the
				// engine will count as unseen.
				shared.lapsed.Store(true)
				_ = s.node.Do(func(*engine.Engine) { receiver.Close() }) // a stopped node frees all at once
				memory.detach(nil)
			}
			return err
		})
	})
}

func openCapture(_ context.Context, s *session, _ *request) (result, error) {
	h := &holding{quota: captureQuota}
	return s.hold(h, func() (_ []*os.File, err error) {
		h.capture, err = s.node.Capture()
		h.release = func() { h.capture.Close() }
		return nil, err
	})
}

func addHook(_ context.Context, s *session, r *request) (result, error) {
	h := &holding{quota: hookQuota}
	return s.hold(h, func() (_ []*os.File, err error) {
		h.release, err = s.node.AddHook(func(ctx context.Context, stage control.HookStage) error {
			return s.runHook(ctx, task{Hook: r.Number, Stage: stage})
		})
		return nil, err
	})
}

func (s *session) runHook(ctx context.Context, t task) error {
	done := make(chan error, 1)
	s.mu.Lock()
	s.lastTask++
	t.Number, s.tasks[s.lastTask] = s.lastTask, done
	s.mu.Unlock()
	defer s.finishTask(t.Number, nil)

	deadline, _ := ctx.Deadline()
	t.Deadline = clock.Now() + time.Until(deadline)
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

func (s *session) finishTask(number uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done := s.tasks[number]; done != nil {
		done <- err
		delete(s.tasks, number)
	}
}
