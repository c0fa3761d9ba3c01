package midplane

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// Flush waits until every receiver's application has consumed everything sent
// so far. Otherwise it returns a [*DeliveryError] that names those that have not.
// A loss is reported by every Flush until it is passed to Forgive.
//
// For datagrams, it waits only until they have left, or been dropped for want of
// anyone at the address.
func (s *Sender) Flush(ctx context.Context) error {
	last := s.lastID()
	if !s.settled(last) {
		s.askFlush(last)
		s.backend.Kick()
		if err := s.backend.Wait(ctx, func() bool { return s.settled(last) }); err != nil {
			return s.shortfall(last, err)
		}
	}
	if s.snapshots != nil {
		if err := s.snapshots.await(ctx); err != nil {
			return err
		}
	}
	return s.losses(last)
}

func (s *Sender) settled(id uint64) bool {
	return s.words.Settled.Load() > id || s.is(control.StateEnded)
}

func (s *Sender) askFlush(last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.words.Flush.Store(max(s.words.Flush.Load(), last+1))
}

// Forgive says that the application has dealt with the losses in an error from
// Flush, perhaps by sending the lost state again. Later flushes leave them out.
func (s *Sender) Forgive(lost *DeliveryError) error {
	for _, r := range lost.Receivers {
		if r.Lost {
			if err := s.backend.Forgive(r.Addr, r.Last+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// Stream describes the stream: how far each receiver has come, and what holds
// it up.
func (s *Sender) Stream() inspect.Stream {
	report, _ := s.backend.Report() // why it is shut is for Send to say
	return report
}

// Close ends the stream and frees what it holds. It first waits for what was
// sent to be consumed, for as long as that makes progress within each link
// tolerance, and returns what Flush would. A second call returns nil.
//
// After a planned switchover it waits for a second without progress, and then
// names who is behind, with [ErrNotActive]. The node goes on delivering to them;
// [Node.Close] waits for that.
func (s *Sender) Close() (err error) {
	s.closing.Do(func() { err = s.close() })
	if s.quiet {
		return nil
	}
	return err
}

func (s *Sender) close() error {
	defer s.node.untrack(s)
	defer s.backend.Close()
	s.askFlush(s.lastID())
	s.backend.Shut()
	close(s.closed)
	err := s.backend.Wait(context.Background(), func() bool { return s.is(control.StateEnded | control.StateRetired) })
	if err == nil && !s.quiet {
		err = s.awaitTail()
	}
	if s.snapshots != nil {
		if err := s.snapshots.close(); err != nil {
			return errors.Join(err, s.losses(s.lastID()))
		}
	}
	if last := s.lastID(); err == nil || s.words.Settled.Load() > last {
		return s.losses(last)
	}
	return err
}

// tailPatience bounds a wait that the stream does not: a switchover's tail keeps
// its whole hold or stall time.
const tailPatience = time.Second

// awaitTail waits for a stream that has outlived its role, while it makes progress.
func (s *Sender) awaitTail() error {
	for last := s.lastID(); ; {
		settled := s.words.Settled.Load()
		if settled > last || s.is(control.StateEnded) {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), tailPatience)
		err := s.backend.Wait(ctx, func() bool { return s.words.Settled.Load() != settled || s.is(control.StateEnded) })
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			return s.shortfall(last, ErrNotActive)
		} else if err != nil {
			return err
		}
	}
}

// losses returns the messages up to last that were given up, if there are any.
func (s *Sender) losses(last uint64) error {
	if !s.is(control.StateLossy) {
		return nil
	}
	report, why := s.backend.Report()
	lost := &DeliveryError{Name: report.Name, Receivers: lostBy(report, last), Err: ErrLost}
	switch {
	case len(lost.Receivers) == 0:
		return nil
	case why != nil && !errors.Is(why, ErrClosed):
		lost.Err = causedLossError{why}
	}
	return lost
}

// A causedLossError is both ErrLost and what ended the stream.
type causedLossError struct{ error }

func (c causedLossError) Unwrap() []error { return []error{ErrLost, c.error} }

func lostBy(report inspect.Stream, last uint64) (lost []Shortfall) {
	for _, m := range report.Members {
		if m.LostFirst != 0 && m.LostFirst <= last {
			lost = append(lost, Shortfall{Addr: m.Addr, First: m.LostFirst, Last: min(m.LostLast, last), Lost: true, Reason: m.LostReason})
		}
	}
	return lost
}

// shortfall explains a wait that was cut short by naming who is behind.
func (s *Sender) shortfall(last uint64, cause error) error {
	report := s.Stream()
	behind := lostBy(report, last)
	for _, m := range report.Members {
		if m.Consumed < last && (m.Joined || report.Kind != inspect.Group) {
			behind = append(behind, Shortfall{Addr: m.Addr, First: m.Consumed + 1, Last: last, Reason: cmp.Or(m.Reason, report.Blocked, "not yet")})
		}
	}
	if len(behind) == 0 {
		return cause
	}
	return &DeliveryError{Name: report.Name, Receivers: behind, Err: cause}
}

// awaitMembers waits for a state that a group's members bring about.
func (s *Sender) awaitMembers(ctx context.Context, state uint32) error {
	err := s.backend.Wait(ctx, func() bool { return s.is(state | control.StateShut) })
	switch {
	case s.is(control.StateShut):
		return s.whyShut()
	case err == nil:
		return nil
	}
	report := s.Stream()
	missing := &DeliveryError{Name: report.Name, Err: err}
	for _, m := range report.Members {
		if m.Awaited {
			missing.Receivers = append(missing.Receivers, Shortfall{Addr: m.Addr, Reason: m.Reason})
		}
	}
	if len(missing.Receivers) == 0 {
		return err
	}
	return missing
}
