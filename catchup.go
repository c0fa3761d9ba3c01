package midplane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// maxBacklog bounds the bytes of messages that are set aside during a snapshot.
	maxBacklog = 64 << 20
	// A request for a snapshot holds the group up for at most requestPatience. It
	// is made again if the snapshot does not move for snapshotPatience.
	requestPatience  = time.Second
	snapshotPatience = 3 * snapshotStall
)

var errRetry = errors.New("the snapshot must be taken again")

// startCatchingUp returns once the publisher knows, or seems not to be there.
func (m *mirror) startCatchingUp(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	m.stop = func() {
		cancel()
		running.Wait()
	}
	asked := make(chan struct{})
	signal := sync.OnceFunc(func() { close(asked) })
	running.Go(func() {
		defer signal()
		err := errRetry
		for ctx.Err() == nil && (errors.Is(err, errRetry) || errors.Is(err, ErrDaemonRestarted)) {
			err = m.catchUp(ctx, signal)
		}
		if err != nil && ctx.Err() == nil {
			m.fail(err)
		}
	})
	<-asked
}

func (m *mirror) catchUp(ctx context.Context, asked func()) error {
	if err := m.node.awaitDaemon(ctx); err != nil {
		return err
	}
	token := rand.Uint64()
	snapshot, err := m.node.Listen(snapshotService(token))
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	err = m.request(ctx, token)
	if asked(); err != nil {
		return err
	}
	covered, end, err := m.load(ctx, snapshot)
	if err != nil {
		return err
	}
	if err := m.drain(ctx, covered+1); err != nil {
		return err
	}
	return snapshot.Ack(end)
}

func (m *mirror) request(ctx context.Context, token uint64) error {
	conn, err := m.node.connectQuietly(m.session.From, snapshotService(m.session.snapshots), WithPriority(Elevated))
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

// load fills the table. It returns the id of the last message that the snapshot
// covers, and the snapshot's end, unconsumed.
func (m *mirror) load(ctx context.Context, snapshot *Receiver) (covered uint64, end Message, err error) {
	batch := make([]Message, mirrorBatch)
	for due := uint64(1); err == nil; {
		patient, cancel := context.WithTimeout(ctx, snapshotPatience)
		n, interrupted := snapshot.Receive(patient, batch)
		if cancel(); interrupted != nil { // if the node has ended, the next try says so
			return 0, end, errRetry
		}
		for _, message := range batch[:n] {
			switch data := message.Data; {
			case message.ID != due || len(data) == 0: // a new daemon repeats some
				err = errRetry
			case data[0] == snapshotItem:
				err = m.table.Apply(data[1:])
			case data[0] == snapshotHeader && len(data) == 9:
				covered = binary.BigEndian.Uint64(data[1:])
				m.table.Reset()
			case data[0] == snapshotEnd:
				return covered, message, nil
			default:
				err = fmt.Errorf("midplane: %v cannot send a snapshot: %s", message.From, data[1:])
			}
			if due++; err != nil {
				return 0, end, err
			}
		}
		err = snapshot.Ack(batch[n-1])
	}
	return 0, end, err
}

// drain applies the backlog from the message with id next on, and hands the
// table back to the live stream once nothing is left.
func (m *mirror) drain(ctx context.Context, next uint64) error {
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
		m.backlog = backlogFrom(taken.end)
		m.mu.Unlock()
		err := taken.applyFrom(ctx, next, m.table)
		m.mu.Lock()
		if next = max(next, taken.end); err != nil {
			return err
		}
	}
	m.behind, m.next = false, next
	m.table.Synced(next - 1)
	return nil
}

// A backlog is the messages from first up to end. Each is behind a varint: twice
// its length, and one more for a request, which is not for the table.
type backlog struct {
	first, end uint64
	bytes      []byte
	overflowed bool // messages before first were thrown away
}

func backlogFrom(id uint64) backlog { return backlog{first: id, end: id} }

// add starts afresh when the backlog is full, since the snapshot may yet cover
// what is in it.
func (b *backlog) add(m *Message) {
	if len(b.bytes)+len(m.Data) > maxBacklog {
		*b = backlog{first: m.ID, bytes: b.bytes[:0], overflowed: true}
	}
	prefix := uint64(len(m.Data)) << 1
	if m.Request {
		prefix |= 1
	}
	b.bytes, b.end = append(binary.AppendUvarint(b.bytes, prefix), m.Data...), m.ID+1
}

func (b *backlog) applyFrom(ctx context.Context, next uint64, table Table) (err error) {
	for id, rest := b.first, b.bytes; len(rest) > 0 && err == nil; id++ {
		prefix, size := binary.Uvarint(rest)
		message := rest[size:][:prefix>>1]
		rest = rest[size+len(message):]
		if err = ctx.Err(); err == nil && id >= next && prefix&1 == 0 {
			err = table.Apply(message)
		}
	}
	return err
}
