package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
)

// The active goes on without a standby that sends no beacon for maxSilence, or
// keeps it waiting for maxStall.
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

// ship sends a message, unless the session is nil or has ended. It fails only if
// no standby could take the message.
func (s *session) ship(message []byte) error {
	if s == nil || s.ctx.Err() != nil || s.records.TrySend(message) == nil {
		return nil
	}
	defer time.AfterFunc(maxStall, s.end).Stop()
	err := s.records.Send(s.ctx, message)
	if err != nil {
		s.end()
	}
	if errors.Is(err, midplane.ErrTooLarge) {
		return fmt.Errorf("replica: record: %w", err)
	}
	return nil
}

// flush reports whether the standby has applied all that was shipped.
func (s *session) flush() bool {
	defer time.AfterFunc(maxStall, s.end).Stop()
	if s.records.Flush(s.ctx) != nil {
		s.end()
	}
	return s.ctx.Err() == nil
}

// greet starts a session for each new name in a beacon, and keeps it alive. It
// never waits for the service.
func (l *leader) greet(ctx context.Context, beacons *midplane.Receiver) error {
	s := &session{ctx: ctx, end: func() {}}
	silence := time.AfterFunc(maxSilence, s.end)
	defer func() { silence.Stop() }()
	for beacon, err := range beacons.Messages(ctx) {
		if err != nil {
			return err
		}
		if len(beacon.Data) != 8 || beacon.From != l.node.Addr().Mate() {
			continue
		}
		switch name := binary.BigEndian.Uint64(beacon.Data); {
		case name != s.name:
			silence.Stop()
			s.end()
			s = &session{name: name, dropped: make(chan struct{})}
			s.ctx, s.end = context.WithCancel(ctx)
			silence = time.AfterFunc(maxSilence, s.end)
			select {
			case <-l.greeted: // it has just been ended
			default:
			}
			l.greeted <- s
		case s.ctx.Err() == nil:
			silence.Reset(maxSilence)
		default:
			if err := l.dismiss(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// dismiss tells a standby to ask for a new session. One that is stuck does not
// hear that, and so costs no snapshot until it is well again.
func (l *leader) dismiss(name uint64) error {
	dismissal, err := l.node.Datagrams(l.node.Addr().Mate(), sessionService(name))
	if err == nil {
		_ = dismissal.TrySend(nil) // its next beacon brings another
		l.closeLater(dismissal)
	}
	return err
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
	// Silence may also mean that the mate has taken over, and then nothing more
	// may be consumed here.
	if status, err := l.node.Status(); err != nil {
		return err
	} else if !status.Role.HoldsTerm() {
		return midplane.ErrNotActive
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
	var snapshot bytes.Buffer
	if err := l.service.Snapshot(&snapshot); err != nil {
		return fmt.Errorf("replica: snapshot: %w", err)
	}
	l.session = s
	message := []byte{kindPart}
	for part := range slices.Chunk(snapshot.Bytes(), partSize) {
		message = append(message[:1], part...)
		if err := s.ship(message); err != nil {
			return err
		}
	}
	return s.ship(l.marks.appendTo([]byte{kindEnd}))
}

func (l *leader) setProtector(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.protector.Store(s)
	l.service.Protected(s != nil)
}
