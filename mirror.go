package midplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/midplane-net/midplane/internal/control"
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
	// id, and stays in step with it until the next Reset.
	Synced(id uint64)
}

// Mirror keeps a table equal to that of a group's publisher, until ctx ends or
// something fails. The group must come from one logical node.
//
// At first, and whenever this member has missed messages, it gets a snapshot from
// the publisher's [SnapshotSource], and then the messages after exactly the last
// that the snapshot covers. It sets those aside meanwhile, up to 64 MiB, and
// fails with [ErrCannotCatchUp] past that. If the group has no source, the table
// starts empty, and missed messages end it with the [*GapError].
//
// A new publisher that resumes (see [WithResume]) needs no snapshot. Any other
// starts the table afresh.
func (n *Node) Mirror(ctx context.Context, group string, table Table) error {
	if err := n.awaitDaemon(ctx); err != nil {
		return err
	}
	live, err := n.openReceiver(control.ReceiverSpec{Name: group, Group: true, Eager: true, PID: os.Getpid()})
	if err != nil {
		return err
	}
	defer func() { _ = live.Close() }()
	ctx, fail := context.WithCancelCause(ctx)
	m := &mirror{node: n, table: table, fail: fail, stop: func() {}}
	defer func() { m.stop() }()
	fail(m.follow(ctx, live))
	return context.Cause(ctx)
}

type mirror struct {
	node  *Node
	table Table
	fail  func(error)
	// session is the gap that began the session that is followed.
	session GapError
	stop    func() // catching up

	// While behind, the table belongs to the goroutine that catches up, and
	// messages go to the backlog.
	mu      sync.Mutex
	behind  bool
	backlog backlog
	// The table has the messages below next. A snapshot can be ahead of the stream.
	next uint64
}

func (m *mirror) follow(ctx context.Context, live *Receiver) error {
	batch := make([]Message, mirrorBatch)
	for {
		n, err := live.Receive(ctx, batch)
		if gap, ok := errors.AsType[*GapError](err); ok {
			err = m.begin(ctx, gap)
		} else if err == nil {
			if err = m.take(batch[:n]); err == nil {
				err = live.Ack(batch[n-1])
			}
		}
		if err != nil {
			return err
		}
	}
}

// superseded recognises the last active, which may still be finishing its stream
// when the next has begun.
func (m *mirror) superseded(from Addr, term uint32) bool {
	return from.Mate() == m.session.From && term < m.session.term
}

func (m *mirror) take(messages []Message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range messages {
		switch message := &messages[i]; {
		case message.Stream != m.session.Stream:
			if !m.superseded(message.From, message.Term) {
				return fmt.Errorf("midplane: cannot mirror a group with two publishers at once, on %v and %v", message.From, m.session.From)
			}
		case m.behind:
			m.backlog.add(message)
		case message.ID >= m.next && !message.Request:
			if err := m.table.Apply(message.Data); err != nil {
				return err
			}
		}
	}
	return nil
}

// begin takes the gap, which may be empty, that begins each session. Whatever
// ended the last session may have ended a snapshot too, so that starts again.
func (m *mirror) begin(ctx context.Context, gap *GapError) error {
	if m.superseded(gap.From, gap.term) {
		return nil
	}
	m.stop()
	m.session = *gap
	switch {
	case gap.Last == 0 && gap.snapshots == 0: // a source may have state that was never sent
		m.behind, m.next = false, 1
		m.table.Reset()
		m.table.Synced(0)
	case gap.Last != 0 && gap.First > gap.Last && !m.behind && m.next <= gap.First:
		m.table.Synced(gap.Last)
	case gap.snapshots == 0:
		return gap
	default:
		m.behind, m.backlog = true, backlogFrom(gap.Last+1)
		m.startCatchingUp(ctx)
	}
	return nil
}
