package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/midplane-net/midplane"
)

const (
	batchSize = 1024
	// A run of records is sent once it has this many bytes.
	runSize = 8 << 10
)

// A leader is the active's part. Three goroutines share it: serve handles
// messages, confirm consumes them once the standby has their records, and greet
// starts sessions.
type leader struct {
	*replica
	inbox   *midplane.Receiver
	handled chan struct{} // nudges confirm

	mu      sync.Mutex
	session *session // nil while there is no standby
	last    midplane.Message
	run     []byte
	record  []byte
}

// A session is one standby's snapshot, and the records after it.
type session struct {
	name      uint64
	records   *midplane.Sender
	protected bool
}

func (r *replica) lead(ctx context.Context) error {
	l := &leader{replica: r, handled: make(chan struct{}, 1)}
	r.service.Protected(false)
	beacons, err := r.node.Listen(r.channel("beacon"))
	if err != nil {
		return err
	}
	defer beacons.Close()
	if l.inbox, err = r.node.Listen(r.name); err != nil {
		return err
	}
	defer l.inbox.Close() // which leaves what is unconfirmed to the next active

	unhook, err := r.node.OnSwitchover(midplane.SwitchoverHooks{Leaving: l.mayLeave})
	if err != nil {
		return err
	}
	defer unhook()

	ctx, fail := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { fail(l.confirm(ctx)) })
	helpers.Go(func() { fail(l.greet(ctx, beacons)) })
	fail(l.serve(ctx))
	helpers.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropSession()
	return context.Cause(ctx)
}

// mayLeave fails a planned switchover that would lose state.
func (l *leader) mayLeave(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil || !l.session.protected {
		return fmt.Errorf("the standby does not have the state of %q", l.name)
	}
	return nil
}

func (l *leader) serve(ctx context.Context) error {
	batch := make([]midplane.Message, batchSize)
	for {
		n, err := l.inbox.Receive(ctx, batch)
		l.mu.Lock()
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			l.service.Missed(gap)
			err = nil
		} else if err == nil {
			err = l.handle(ctx, batch[:n])
		}
		l.mu.Unlock()
		if err != nil {
			return err
		}
		l.nudge()
	}
}

func (l *leader) nudge() {
	select {
	case l.handled <- struct{}{}:
	default:
	}
}

func (l *leader) handle(ctx context.Context, batch []midplane.Message) error {
	for rest := batch; len(rest) > 0; {
		n, err := l.handleRun(rest)
		if err == nil && len(l.run) > runHeaderSize {
			err = l.ship(ctx, l.run)
		}
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	l.last = batch[len(batch)-1]
	return nil
}

// handleRun handles some messages of one stream, and leaves their records in run.
func (l *leader) handleRun(messages []midplane.Message) (n int, err error) {
	stream := messages[0].Stream
	last := l.marks.last(stream)
	l.run = append(l.run[:0], make([]byte, runHeaderSize)...)
	for ; n < len(messages) && messages[n].Stream == stream && len(l.run) < runSize; n++ {
		m := &messages[n]
		if m.ID <= last && !m.Datagram {
			continue
		}
		m.Repeat = false
		if l.record, err = l.service.Handle(*m, l.record[:0]); err != nil {
			break
		}
		l.run, last = append(binary.AppendUvarint(l.run, uint64(len(l.record))), l.record...), m.ID
	}
	l.marks.set(stream, last)
	l.run[0] = kindRecords
	binary.BigEndian.PutUint64(l.run[1:], stream)
	binary.BigEndian.PutUint64(l.run[9:], last)
	return n, err
}

// ship sends a message to the standby, if there is one and it keeps up.
func (l *leader) ship(ctx context.Context, message []byte) error {
	if l.session == nil || l.session.records.TrySend(message) == nil {
		return nil
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return l.judge(ctx, l.session, l.session.records.Send(patient, message))
}

// judge goes on without a standby that has failed, and returns any other error.
func (l *leader) judge(ctx context.Context, s *session, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil || errors.Is(err, midplane.ErrNotActive) || errors.Is(err, midplane.ErrTooLarge):
		return err
	}
	// Silence may also mean that the mate has taken over, and then nothing more
	// may be consumed here.
	status, err := l.node.Status()
	if err != nil {
		return err
	}
	if status.Role == midplane.Standby {
		return midplane.ErrNotActive
	}
	if l.session == s {
		l.dropSession()
	}
	return nil
}

func (l *leader) dropSession() {
	if s := l.session; s != nil {
		l.session = nil
		l.closeLater(s.records)
		if s.protected {
			l.service.Protected(false)
		}
	}
}

func (l *leader) confirm(ctx context.Context) error {
	for {
		select {
		case <-l.handled:
		case <-ctx.Done():
			return ctx.Err()
		}
		l.mu.Lock()
		s, last := l.session, l.last
		l.mu.Unlock()
		if s != nil {
			if confirmed, err := l.await(ctx, s); err != nil {
				return err
			} else if !confirmed {
				l.nudge() // there may be another standby to wait for
				continue
			}
		}
		if err := l.inbox.Ack(last); err != nil {
			return err
		}
	}
}

// await reports whether the standby has applied all that was sent to it.
func (l *leader) await(ctx context.Context, s *session) (bool, error) {
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := s.records.Flush(patient)
	if err == nil && s.protected { // only this goroutine sets it
		return true, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.session == s {
		s.protected = true
		l.service.Protected(true)
	}
	return err == nil, l.judge(ctx, s, err)
}

// greet starts a session for each standby whose beacon names a new one.
func (l *leader) greet(ctx context.Context, beacons *midplane.Receiver) error {
	for beacon, err := range beacons.Messages(ctx) {
		if err != nil {
			return err
		}
		if len(beacon.Data) != 8 || beacon.From != l.node.Addr().Mate() {
			continue
		}
		l.mu.Lock()
		if name := binary.BigEndian.Uint64(beacon.Data); l.session == nil || l.session.name != name {
			err = l.begin(ctx, name)
		}
		l.mu.Unlock()
		if err != nil {
			return err
		}
		l.nudge()
	}
	return nil
}

func (l *leader) begin(ctx context.Context, name uint64) error {
	l.dropSession()
	var snapshot bytes.Buffer
	if err := l.service.Snapshot(&snapshot); err != nil {
		return fmt.Errorf("replica: snapshot: %w", err)
	}
	records, err := l.node.Connect(l.node.Addr().Mate(), l.channel("records"))
	if err != nil {
		return err
	}
	l.session = &session{name: name, records: records}
	err = l.ship(ctx, binary.BigEndian.AppendUint64([]byte{kindBegin}, name))
	for part := range slices.Chunk(snapshot.Bytes(), partSize) {
		if err == nil {
			l.run = append(append(l.run[:0], kindPart), part...)
			err = l.ship(ctx, l.run)
		}
	}
	if err != nil {
		return err
	}
	return l.ship(ctx, l.marks.appendTo([]byte{kindEnd}))
}
