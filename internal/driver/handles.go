package driver

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/midplane-net/midplane/fastpath/receive"
	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// inboxSize is how many deliveries an application can take between turns.
const inboxSize = 256

type waiter struct {
	driver *Driver
	bell   backend.Bell
}

func (w *waiter) notify() { w.driver.pace.ring(&w.bell) }

func (w *waiter) Wake() { w.bell.Ring() }

func (w *waiter) Wait(ctx context.Context, ready func() bool) error {
	return w.driver.wait(ctx, &w.bell, ready)
}

type sender struct {
	waiter
	outbox ring.Outbox
	stream *send.Sender
}

// OpenSender implements [backend.Node].
func (d *Driver) OpenSender(_ context.Context, spec control.SenderSpec, writer backend.Writer) (backend.Sender, error) {
	s := &sender{driver: d, outbox: ring.NewOutbox(spec.QueueBytes)}
	writer.Begin(s.outbox, false)
	return s, d.Try(func(e *engine.Engine) (err error) {
		if s.stream, err = e.Fast.OpenSender(spec, ring.Reader{Outbox: s.outbox}, s.notify); err == nil {
			d.senders[s] = struct{}{}
		}
		return err
	})
}

func (s *sender) Kick() { s.driver.kick(s.stream) }

func (s *sender) Report() (report inspect.Stream, err error) {
	d := s.driver
	d.mu.Lock()
	defer d.mu.Unlock()
	return s.stream.Report(), cmp.Or(s.stream.Err(), d.err)
}

func (s *sender) ChangeMembers(add, remove []wire.Addr) error {
	return s.driver.Try(func(*engine.Engine) error { return s.stream.ChangeMembers(add, remove) })
}

func (s *sender) Forgive(addr wire.Addr, end uint64) error {
	return s.driver.Do(func(*engine.Engine) { s.stream.Forgive(addr, end) })
}

func (s *sender) Shut() {
	_ = s.driver.Do(func(*engine.Engine) { s.stream.Close() }) // Report has the error
}

func (s *sender) Close() {
	d := s.driver
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.senders, s)
}

// shutSenders has every later send fail, since nothing will read the queues.
func (d *Driver) shutSenders() {
	for s := range d.senders {
		s.outbox.State.Or(control.StateShut)
		(&ring.Reader{Outbox: s.outbox}).Shut()
	}
}

type receiver struct {
	waiter
	cursors ring.Cursors
	queue   *ring.Queue[control.Delivery]
	inbox   *receive.Receiver
}

// OpenReceiver implements [backend.Node].
func (d *Driver) OpenReceiver(_ context.Context, spec control.ReceiverSpec) (backend.Receiver, error) {
	r := &receiver{driver: d, queue: ring.NewQueue[control.Delivery](inboxSize)}
	return r, d.Try(func(e *engine.Engine) (err error) {
		if r.inbox, err = e.Fast.OpenReceiver(spec, &r.cursors, r.queue, r.notify); err == nil {
			d.users++
		}
		return err
	})
}

func (r *receiver) Inbox() backend.Inbox {
	return backend.Inbox{Cursors: &r.cursors, Source: r.queue, Lapsed: new(atomic.Bool), Poisons: r.driver.Poisons()}
}

func (r *receiver) Kick() { _ = r.driver.Do(nil) } // Wait reports a stopped node

func (r *receiver) Close() {
	_ = r.driver.Do(func(*engine.Engine) { r.inbox.Close() }) // a stopped node frees all at once
	_ = r.driver.release()
}
