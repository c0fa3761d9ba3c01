package midplane

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
	"github.com/midplane-net/midplane/wire"
)

const mirrorBatch = 256

// A Table is the state that a group's messages build, as one member has it. Its
// methods are never called at the same time.
type Table interface {
	// Reset empties the table.
	Reset()
	// Apply applies a message, or an item of a snapshot. It must not keep the
	// bytes. An error ends [Node.Mirror].
	Apply(message []byte) error
	// Synced says that the table is the publisher's as of the message with that
	// id, and stays in step with it until the next Reset. It may be said again.
	Synced(id uint64)
}

// Mirror keeps a table equal to that of a group's publisher, until ctx ends or
// something fails.
//
// At first, and whenever this member has missed messages, it gets a snapshot from
// the publisher's [SnapshotSource], and then the messages after exactly the last
// that the snapshot covers. It sets those aside meanwhile, up to 64 MiB, and
// fails with [ErrCannotCatchUp] past that. If the group has no source, the table
// starts empty with its first message, and missed messages end it with the [*GapError].
//
// It follows one publisher, and after that one the next on the same processor or
// on its logical node's active. One that resumes (see [WithResume]) needs no
// snapshot. Any other starts the table afresh. Requests and other senders change
// nothing, and a sender that is ignored is logged by [slog.Default]. A publisher
// with snapshots displaces one without. The other way round, that must resume.
func (n *Node) Mirror(ctx context.Context, group string, table Table) error {
	live, err := n.openReceiver(ctx, control.ReceiverSpec{Name: group, Group: true, Eager: true, Ends: true})
	if err != nil {
		return err
	}
	n.untrack(live) // or closing the node would free the messages that the table is applying
	defer func() { _ = live.Close() }()
	m := &mirror{node: n, live: live, stopFetch: func() {}}
	m.Table, m.Random = table, rand.Uint64
	m.Ignored = func(from Addr) {
		slog.WarnContext(ctx, "midplane: a mirror ignores a sender that is not its publisher", "group", group, "from", from)
	}
	m.Tell = func(r *snapshot.Request) {
		m.fetching.Go(func() { _ = m.request(m.ctx, r) }) // if it fails, a loss stays reported
	}
	m.ctx, m.fail = context.WithCancelCause(ctx)
	err = m.follow()
	if missed, ok := errors.AsType[*snapshot.MissedError](err); ok {
		err = gapError(&missed.Envelope)
	}
	m.fail(err)
	m.Close()
	m.fetching.Wait()
	return context.Cause(m.ctx)
}

// A mirror reads the group in its caller's goroutine, and each snapshot in others,
// so that a slow table holds up neither the group nor a request.
type mirror struct {
	snapshot.Mirror
	node     *Node
	live     *Receiver
	ctx      context.Context
	fail     func(error)
	fetching sync.WaitGroup

	mu        sync.Mutex
	taken     Message // the group's last item
	fetch     *snapshot.Fetch
	stopFetch func()
}

func (m *mirror) follow() (err error) {
	batch := make([]Message, mirrorBatch)
	for due := control.Never; err == nil; {
		var last Message
		if last, err = m.take(batch, due); err == nil {
			due, err = m.Review(clock.Now())
		}
		if err == nil {
			m.reconcile(&last)
		}
	}
	return err
}

// take hands on the group's next items, if they come by then, and returns the last.
func (m *mirror) take(batch []Message, by time.Duration) (last Message, err error) {
	ctx, cancel := m.ctx, func() {}
	if by != control.Never {
		ctx, cancel = context.WithTimeout(ctx, by-clock.Now())
	}
	defer cancel()
	n, err := m.live.Receive(ctx, batch)
	switch {
	case IsNotice(err):
		notice, place := m.live.lastNotice()
		if place.inboxID != m.taken.inboxID { // of a new daemon
			m.Interrupt(clock.Now())
		}
		return place, m.Notice(&notice, clock.Now())
	case errors.Is(err, context.DeadlineExceeded):
		return m.taken, m.ctx.Err()
	case err != nil:
		return last, err
	}
	return batch[n-1], m.Receive(func(yield func(*snapshot.Message) bool) {
		var next snapshot.Message
		for i := range batch[:n] {
			from := &batch[i]
			next = snapshot.Message{Stream: from.Stream, ID: from.ID, Request: from.Request, Data: from.Data}
			if next.Authority = (wire.Authority{Active: from.Role == Active, Term: from.Term}); !yield(&next) {
				return
			}
		}
	})
}

// lastNotice returns all of the notice that Receive has just returned, and what to Ack.
func (r *Receiver) lastNotice() (control.Envelope, Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.consumer.Envelope, Message{From: r.consumer.From, position: r.consumer.Position(), inboxID: r.inboxID}
}

// reconcile does what the state calls for. The group's reader says how far it has come.
func (m *mirror) reconcile(taken *Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if taken != nil {
		m.taken = *taken
	}
	state, fetch := m.State()
	if state != snapshot.Asking && m.ctx.Err() == nil {
		_ = m.live.Ack(m.taken) // if it is closed, its reader finds that
	}
	if fetch == m.fetch {
		return
	}
	m.stopFetch()
	if m.fetch = fetch; fetch != nil {
		ctx, stop := context.WithCancel(m.ctx)
		m.stopFetch = stop
		m.fetching.Go(func() {
			if err := m.load(ctx, fetch); errors.Is(err, ErrDaemonRestarted) {
				fetch.Retry()
			} else if err != nil && ctx.Err() == nil {
				m.fail(err)
			}
			m.reconcile(nil)
		})
	}
}

// load returns nil once the fetch is over.
func (m *mirror) load(ctx context.Context, f *snapshot.Fetch) error {
	parts, err := m.node.ListenContext(ctx, f.Service())
	if err != nil {
		return err
	}
	defer func() { _ = parts.Close() }()
	m.fetching.Go(func() { m.ask(ctx, f) })
	for part, err := range parts.Messages(ctx) {
		if _, gap := errors.AsType[*GapError](err); err != nil && !gap {
			return err
		}
		switch step, err := f.Receive(part.Stream, part.ID, part.Data); step {
		case snapshot.More:
		case snapshot.Whole:
			return parts.Ack(part)
		case snapshot.Void:
			return err
		}
	}
	return nil
}

func (m *mirror) ask(ctx context.Context, f *snapshot.Fetch) {
	for again := true; again && f.Wanted(); {
		wait := f.Asked(m.request(ctx, f.Request) == nil)
		m.reconcile(nil)
		again = clock.Sleep(ctx, wait)
	}
}

func (m *mirror) request(ctx context.Context, r *snapshot.Request) error {
	conn, err := m.node.openSender(ctx, r.Connection)
	if err != nil {
		return err
	}
	defer conn.closeLater()
	ctx, cancel := context.WithTimeout(ctx, snapshot.Absence)
	defer cancel()
	return cmp.Or(conn.Send(ctx, r.Message), conn.Flush(ctx))
}
