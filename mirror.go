package midplane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

const (
	// mirrorBacklog bounds the bytes of messages that are set aside during a snapshot.
	mirrorBacklog = 64 << 20
	mirrorBatch   = 256
	// A request for a snapshot holds the group up for at most requestPatience. It
	// is made again if the snapshot does not move for snapshotPatience.
	requestPatience  = time.Second
	snapshotPatience = 3 * snapshotStall
)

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
// Whenever this member has missed messages, because it started late, restarted
// or was dropped, it gets a snapshot from the publisher's [SnapshotSource], and
// then the messages after exactly the last that the snapshot covers. It sets
// those aside meanwhile, up to 64 MiB, and fails with [ErrCannotCatchUp] past
// that. If the group has no source, it fails with the [*GapError].
//
// A new publisher that resumes (see [WithResume]) needs no snapshot. Any other
// starts the table from nothing.
func (n *Node) Mirror(ctx context.Context, group string, table Table) error {
	live, err := n.openReceiver(control.ReceiverSpec{Name: group, Group: true, Eager: true, PID: os.Getpid()})
	if err != nil {
		return err
	}
	defer live.Close()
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
	// The stream followed, and how to stop catching up with it.
	stream uint64
	stop   func()

	// While behind, the table belongs to the goroutine that catches up, and
	// messages go to the backlog.
	mu      sync.Mutex
	behind  bool
	backlog backlog
	// The table has the messages below next. A snapshot can be ahead of the stream.
	next uint64
}

// A backlog is consecutive messages, each behind its length.
type backlog struct {
	first, end uint64
	bytes      []byte
	overflowed bool // messages before first were thrown away
}

func (b *backlog) add(m *Message) {
	if len(b.bytes)+len(m.Data) > mirrorBacklog {
		*b = backlog{first: m.ID, bytes: b.bytes[:0], overflowed: true}
	}
	length := uint64(len(m.Data)) << 1
	if m.Request {
		length |= 1
	}
	b.bytes, b.end = append(binary.AppendUvarint(b.bytes, length), m.Data...), m.ID+1
}

func (m *mirror) follow(ctx context.Context, live *Receiver) error {
	batch := make([]Message, mirrorBatch)
	for {
		n, err := live.Receive(ctx, batch)
		if gap, ok := errors.AsType[*GapError](err); ok {
			err = m.restart(ctx, gap)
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

func (m *mirror) take(messages []Message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range messages {
		switch message := &messages[i]; {
		case message.Stream != m.stream:
			return fmt.Errorf("midplane: cannot mirror a group that has two publishers at once; one is on %v", message.From)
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

// restart takes the gap, which may be empty, that begins each session.
func (m *mirror) restart(ctx context.Context, gap *GapError) error {
	m.mu.Lock()
	same, behind := gap.Stream == m.stream, m.behind
	if same && behind && gap.First <= gap.Last {
		m.backlog = backlog{first: gap.Last + 1, end: gap.Last + 1} // the snapshot may yet cover the gap
	}
	m.mu.Unlock()
	if same && behind {
		return nil
	}

	m.stop()
	m.stream = gap.Stream
	switch {
	case gap.Last == 0:
		m.behind, m.next = false, 1
		m.table.Reset()
		m.table.Synced(0)
	case gap.First > gap.Last && !m.behind && m.next <= gap.First:
		m.table.Synced(gap.Last)
	case gap.snapshots == 0:
		return gap
	default:
		m.behind, m.backlog = true, backlog{first: gap.Last + 1, end: gap.Last + 1}
		m.startCatchingUp(ctx, gap)
	}
	return nil
}

// startCatchingUp returns once the publisher knows, or seems not to be there.
func (m *mirror) startCatchingUp(ctx context.Context, gap *GapError) {
	ctx, cancel := context.WithCancel(ctx)
	asked, done := make(chan struct{}), make(chan struct{})
	m.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		signal := sync.OnceFunc(func() { close(asked) })
		defer signal()
		err := errRetry
		for errors.Is(err, errRetry) && ctx.Err() == nil {
			err = m.catchUp(ctx, gap, signal)
		}
		if err != nil && ctx.Err() == nil {
			m.fail(err)
		}
	}()
	<-asked
}

var errRetry = errors.New("the snapshot must be taken again")

func (m *mirror) catchUp(ctx context.Context, gap *GapError, asked func()) error {
	token := rand.Uint64()
	snapshot, err := m.node.Listen(snapshotService(token))
	if err != nil {
		return err
	}
	defer snapshot.Close()
	err = m.request(ctx, gap, token)
	if asked(); err != nil {
		return err
	}

	var covered uint64
	batch := make([]Message, mirrorBatch)
	for {
		patient, cancel := context.WithTimeout(ctx, snapshotPatience)
		n, err := snapshot.Receive(patient, batch)
		cancel()
		if _, lost := errors.AsType[*GapError](err); lost || errors.Is(err, context.DeadlineExceeded) {
			return errRetry
		} else if err != nil {
			return err
		}
		for _, message := range batch[:n] {
			switch data := message.Data; {
			case len(data) == 9 && data[0] == snapshotHeader:
				covered = binary.BigEndian.Uint64(data[1:])
				m.table.Reset()
			case len(data) > 0 && data[0] == snapshotItem:
				if err := m.table.Apply(data[1:]); err != nil {
					return err
				}
			default:
				if err := m.drain(covered + 1); err != nil {
					return err
				}
				return snapshot.Ack(message)
			}
		}
		if err := snapshot.Ack(batch[n-1]); err != nil {
			return err
		}
	}
}

func (m *mirror) request(ctx context.Context, gap *GapError, token uint64) error {
	conn, err := m.node.connectQuietly(gap.From, snapshotService(gap.snapshots), WithPriority(Elevated))
	if err != nil {
		return err
	}
	defer m.node.spawn(func() { _ = conn.Close() })
	patient, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	if conn.Send(patient, binary.BigEndian.AppendUint64(nil, token)) != nil || conn.Flush(patient) != nil {
		<-patient.Done()
		return errRetry
	}
	return nil
}

// drain applies the backlog from the message with id next on, until the live
// stream has reached that far and nothing is left.
func (m *mirror) drain(next uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.backlog.bytes) > 0 || m.backlog.first > next {
		taken := m.backlog
		switch {
		case taken.first > next && taken.overflowed:
			return ErrCannotCatchUp
		case taken.first > next:
			return errRetry
		}
		m.backlog = backlog{first: taken.end, end: taken.end}
		m.mu.Unlock()
		err := taken.applyFrom(next, m.table)
		m.mu.Lock()
		if next = max(next, taken.end); err != nil {
			return err
		}
	}
	m.behind, m.next = false, next
	m.table.Synced(next - 1)
	return nil
}

func (b *backlog) applyFrom(next uint64, table Table) error {
	for id, rest := b.first, b.bytes; len(rest) > 0; id++ {
		length, prefix := binary.Uvarint(rest)
		message := rest[prefix:][:length>>1]
		if rest = rest[prefix+len(message):]; id >= next && length&1 == 0 {
			if err := table.Apply(message); err != nil {
				return err
			}
		}
	}
	return nil
}
