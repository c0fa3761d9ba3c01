package midplane

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// Flush waits until every receiver's application has consumed everything sent
// so far. Otherwise it returns a [*DeliveryError] that names those that have not.
// A loss is reported by every Flush until it is passed to Forgive.
//
// For datagrams, it waits only until they have left, and reports those that could not.
func (s *Sender) Flush(ctx context.Context) error {
	if s.snapshots != nil && !s.is(control.StateShut) { // even with no message, its members are due the state
		if err := s.awaitOpen(ctx); err != nil {
			return err
		}
	}
	last := s.lastID()
	if !s.settled(last) {
		s.askFlush(last)
		s.backend.Kick()
		err := s.backend.Wait(ctx, func() bool { return s.settled(last) || s.abandoned() })
		if !s.settled(last) {
			return s.shortfall(last, cmp.Or(err, ErrLost))
		}
	}
	if s.snapshots != nil {
		if err := s.snapshots.await(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(s.losses(last), s.stateless())
}

// stateless names the members that are absent from a group with snapshots, until it
// has sent a message whose loss would.
func (s *Sender) stateless() error {
	if s.snapshots == nil || !s.is(control.StateOpen) || s.is(control.StateShut) || s.hasSent() {
		return nil
	}
	report := s.Stream()
	if absent := slices.DeleteFunc(report.Members, func(m inspect.Member) bool { return m.Joined || m.Awaited || m.Returning }); len(absent) > 0 {
		return notJoined(report.Name, absent, ErrLost)
	}
	return nil
}

func (s *Sender) settled(id uint64) bool {
	return s.unsettled() > id && !s.is(control.StateUnread) || s.is(control.StateEnded)
}

// abandoned reports whether Close has stopped waiting for the stream.
func (s *Sender) abandoned() bool { return s.life.Err() != nil && s.is(control.StateOverdue) }

func (s *Sender) askFlush(last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.producer.Flush.Store(max(s.producer.Flush.Load(), last+1))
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

// Close ends the stream. It first waits for what was sent to be consumed, and
// returns what Flush would. A second call returns nil.
//
// It waits for a receiver that is there until that has consumed nothing for the
// stall time, and for one that is not for the link tolerance. It then names who is
// behind, with [ErrLost]. After a planned switchover it waits only for the link
// tolerance without progress, and says [ErrNotActive]. Either way those messages
// may still arrive: the node goes on for the hold time, unless it is closed.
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
	defer s.spread.close()
	absent := s.stateless()
	s.askFlush(s.lastID())
	s.backend.Shut()
	s.endLife()
	// A stream of the node's own does not hold up whatever follows a switchover.
	done := control.StateEnded | control.StateOverdue
	if s.quiet {
		done |= control.StateRetired
	}
	err := s.backend.Wait(context.Background(), func() bool { return s.is(done) })
	if s.snapshots != nil {
		err = cmp.Or(err, s.snapshots.close())
	}
	switch last := s.lastID(); {
	case s.is(control.StateEnded) || s.unsettled() > last:
		if lost := s.losses(last); lost != nil || s.snapshots == nil {
			return lost
		}
		return cmp.Or(err, absent)
	case s.is(control.StateRetired):
		return s.shortfall(last, cmp.Or(err, ErrNotActive))
	default:
		return s.shortfall(last, cmp.Or(err, ErrLost))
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
		if m.Consumed < last && (m.Joined || m.Returning || report.Kind != inspect.Group) {
			behind = append(behind, Shortfall{Addr: m.Addr, First: m.Consumed + 1, Last: last, Reason: cmp.Or(m.Reason, report.Blocked, "not yet")})
		}
	}
	if len(behind) == 0 {
		return cause
	}
	return &DeliveryError{Name: report.Name, Receivers: behind, Err: cause}
}

// awaitOpen starts a group, and waits until its members have joined.
func (s *Sender) awaitOpen(ctx context.Context) error {
	if s.is(control.StateOpen) {
		return nil
	}
	s.backend.Kick()
	err := s.backend.Wait(ctx, func() bool { return s.is(control.StateOpen | control.StateShut) })
	switch {
	case s.is(control.StateShut):
		return s.whyShut()
	case err == nil:
		return nil
	}
	report := s.Stream()
	return notJoined(report.Name, slices.DeleteFunc(report.Members, func(m inspect.Member) bool { return !m.Awaited }), err)
}

// notJoined explains a wait that was cut short by naming who is missing.
func notJoined(group string, missing []inspect.Member, cause error) error {
	if len(missing) == 0 {
		return cause
	}
	err := &DeliveryError{Name: group, Err: cause}
	for _, m := range missing {
		err.Receivers = append(err.Receivers, Shortfall{Addr: m.Addr, Reason: m.Reason})
	}
	return err
}
