package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
)

// The active gives up a standby that sends no beacon for maxSilence, or keeps it
// waiting for maxStall.
const (
	maxSilence = time.Second
	maxStall   = 10 * time.Second
)

// A session is one standby's snapshot, and the records after it. Anything that
// goes wrong ends it for good.
type session struct {
	name    uint64
	ctx     context.Context
	end     context.CancelFunc
	records *midplane.Sender
	// dropped is closed once the service knows that the session has ended.
	dropped chan struct{}
}

func newSession(ctx context.Context, name uint64) *session {
	s := &session{name: name, dropped: make(chan struct{})}
	s.ctx, s.end = context.WithCancel(ctx)
	return s
}

// ship sends a message, unless the session is nil or has ended.
func (s *session) ship(message []byte) {
	if s == nil || s.ctx.Err() != nil || s.records.TrySend(message) == nil {
		return
	}
	defer time.AfterFunc(maxStall, s.end).Stop()
	if s.records.Send(s.ctx, message) != nil {
		s.end()
	}
}

// shipInParts sends bytes of any length, and then the message that says what they are.
func (s *session) shipInParts(whole, end []byte) {
	message := []byte{kindPart}
	for part := range slices.Chunk(whole, partSize) {
		message = append(message[:1], part...)
		s.ship(message)
	}
	s.ship(end)
}

func (s *session) shipRun(run []byte) {
	if len(run) > midplane.MaxMessage {
		s.shipInParts(run, []byte{kindLongRun})
	} else {
		s.ship(run)
	}
}

// flush reports whether the standby has applied all that was shipped.
func (s *session) flush() bool {
	defer time.AfterFunc(maxStall, s.end).Stop()
	if s.records.Flush(s.ctx) != nil {
		s.end()
	}
	return s.ctx.Err() == nil
}

// protect runs one session after another.
func (l *leader) protect(ctx context.Context) error {
	for {
		select {
		case s := <-l.greeted:
			if err := l.runSession(s); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *leader) runSession(s *session) (err error) {
	defer s.end()
	if s.records, err = l.node.Connect(l.node.Addr().Mate(), sessionService(s.name)); err != nil {
		return err
	}
	defer l.closeLater(s.records)
	if err := l.begin(s); err != nil {
		return err
	}
	if s.flush() {
		l.setProtector(s)
		<-s.ctx.Done()
		l.setProtector(nil)
	}
	if err := l.checkActive(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.session = nil
	close(s.dropped)
	return nil
}

// begin ships the state, and has every later record follow it.
func (l *leader) begin(s *session) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.session = s
	return l.shipState(s, l.id)
}

func (r *replica) shipState(s *session, leader uint64) error {
	var snapshot bytes.Buffer
	if err := r.service.Snapshot(&snapshot); err != nil {
		return fmt.Errorf("replica: snapshot: %w", err)
	}
	s.shipInParts(snapshot.Bytes(), r.marks.appendTo(binary.BigEndian.AppendUint64([]byte{kindEnd}, leader)))
	return nil
}

func (l *leader) setProtector(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.protector.Store(s)
	l.service.Protected(s != nil)
}
