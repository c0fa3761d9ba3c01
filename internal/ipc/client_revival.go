package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// When its daemon goes, a sender's application goes on writing to the outbox until that is
// full. The next daemon is given the last one's checkpoint, and an outbox that begins with
// every message that is not settled.

func (s *sender) lose(cause error) { s.loseProxy(s.proxy.Load(), cause) }

// loseProxy has the sender wait for the next daemon, if that could take it up.
func (s *sender) loseProxy(p *proxy, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.final != nil || p != s.proxy.Load() {
		return
	}
	if err := s.objection(cause); err != nil {
		s.finishLocked(err, nil)
	} else if s.lostAt == 0 {
		s.lostAt = clock.Now()
		s.planToGiveUp()
	}
}

// objection returns why a stream cannot outlive a connection that has ended for that cause.
func (s *sender) objection(cause error) error {
	state := s.outbox().State.Load()
	switch point, _ := s.layout.checkpoints(s.proxy.Load().memory).Load(); {
	case !errors.Is(cause, control.ErrDaemonRestarted):
		return cause
	case point.Deposed:
		return fmt.Errorf("%w, and %w", cause, control.ErrNotActive)
	case state&control.StateEnded != 0, state&control.StateShut != 0 && !s.shut.Load():
		return cause
	case point.Unable != 0:
		return fmt.Errorf("%w, and %v would not know the stream again: upgrade it (%w)", cause, point.Unable, errors.ErrUnsupported)
	}
	return nil
}

// planToGiveUp sets the timer that ends a sender whose daemon does not come back.
func (s *sender) planToGiveUp() {
	if s.giveUp != nil {
		s.giveUp.Stop()
	}
	if s.lostAt == 0 || s.final != nil {
		return
	}
	patience, lostAt := s.spec.Hold, s.lostAt
	if s.shut.Load() {
		patience = min(patience, Patience)
		if backlog, _ := s.writer.Backlog(s.outbox().Settled.Load()); backlog == 0 || s.spec.Transient {
			patience = min(patience, 2*s.proxy.Load().LinkTolerance) // only to tell its receivers of the end
		}
	}
	s.giveUp = time.AfterFunc(control.After(lostAt, patience)-clock.Now(), func() {
		s.changing.Lock()
		defer s.changing.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lostAt == lostAt {
			s.finishLocked(fmt.Errorf("%w, and was not back within %v", control.ErrDaemonRestarted, patience), nil)
		}
	})
}

// revival returns all that the last daemon has left of the stream.
func (s *sender) revival() *control.Revival {
	from := &control.Revival{First: max(s.outbox().Settled.Load(), 1)}
	from.Checkpoint, from.Members = s.layout.checkpoints(s.proxy.Load().memory).Load()
	for i, m := range from.Members {
		from.Members[i].Lost.First = max(m.Lost.First, min(s.forgiven[m.Addr], from.First))
	}
	return from
}

func (s *sender) restore(cc *clientConn) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.lose(control.ErrDaemonRestarted); s.ctx.Err() != nil {
		return
	}
	if err := s.moveTo(cc); err != nil {
		if cc.ctx.Err() == nil {
			s.finish(fmt.Errorf("%w, and the next could not go on: %w", control.ErrDaemonRestarted, err), nil)
		}
		return
	}
	if s.kicked.Load() {
		s.Kick()
	}
	if s.shut.Load() {
		s.askOrEnd(request{Call: "shut"})
	}
	s.Wake()
}

func (s *sender) moveTo(cc *clientConn) error {
	s.mu.Lock()
	r := request{Call: "open-sender", Sender: s.spec, Name: []byte(s.spec.Name)}
	from := s.revival()
	if s.outbox().State.Load()&control.StateOpen != 0 { // or else nothing has been written
		r.Revival = from
		r.Preface, from.End = s.writer.Backlog(from.First)
	}
	s.mu.Unlock()

	parts := layout{s.spec.QueueBytes, r.Preface}
	p, err := cc.open(context.Background(), r, parts.size())
	if err != nil {
		return err
	}
	if !s.adopt(p, parts, from.First) {
		defer p.memory.detach(nil)
		defer p.close()
		var report senderReport
		err := p.ask(request{Call: "report"}, &report)
		return cmp.Or(err, report.Shut.err(), control.ErrClosed)
	}
	return nil
}

// adopt has the application write to the proxy's outbox, unless the stream has ended.
func (s *sender) adopt(p *proxy, parts layout, first uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.final != nil {
		return false
	}
	moved, claimed := s.writer.Move(parts.outbox(p.memory), first)
	if !moved {
		return false
	}
	s.stale, s.layout, s.lostAt = append(s.stale, s.proxy.Load().memory), parts, 0
	if s.attach(p); !claimed {
		s.dropStale()
	}
	clear(s.forgiven)
	s.planToGiveUp()
	return true
}

// dropStale leaves their words as they were, for whoever is just reading them.
func (s *sender) dropStale() {
	for _, old := range s.stale {
		old.detach(func(private *region) { copy(private.bytes[:outboxWords], old.bytes) })
	}
	s.stale = nil
}

// lastKnown is the report when no daemon can give one. With lost set, each receiver may
// have missed all that is not known to be consumed.
func (s *sender) lastKnown(cause error, lost bool) inspect.Stream {
	from, why := s.revival(), reason(cause)
	report := inspect.Stream{
		Name: s.spec.Name, Kind: s.spec.Kind, Outgoing: true, From: s.client.addr, To: s.spec.Target, PID: s.spec.PID,
		Sent: from.First - 1, Blocked: why, Members: []inspect.Member{},
	}
	if before := from.Resumed; before.Stream != 0 {
		report.Resumed = inspect.Ending{From: before.From, Term: before.Term, Stream: before.Stream, Last: before.End - 1}
	}
	for _, standing := range from.Members {
		m := inspect.Member{Addr: standing.Addr, Reason: why, Sent: math.MaxUint64, Received: report.Sent, Consumed: report.Sent}
		span, due := standing.Lost, standing.Due || standing.Kept || s.spec.Kind != inspect.Group
		if m.Returning, m.LostReason = due && !lost, standing.Reason.String(); due && lost {
			if span.Empty() {
				m.LostReason = why
			}
			span = span.Union(wire.Span{First: from.First, End: math.MaxUint64})
		}
		if m.LostFirst, m.LostLast = span.First, span.End-1; span.Empty() {
			m.LostFirst, m.LostLast, m.LostReason = 0, 0, ""
		}
		report.Members = append(report.Members, m)
	}
	for _, addr := range s.spec.Members {
		if !slices.ContainsFunc(from.Members, func(m control.Standing) bool { return m.Addr == addr || m.Addr.Node() == addr }) {
			report.Members = append(report.Members, inspect.Member{Addr: addr, Reason: why, Awaited: true})
		}
	}
	return report
}
