package ipc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A sender outlives its daemon: see client_revival.go.
type sender struct {
	waiter
	client       *Client
	writer       backend.Writer
	shut, kicked atomic.Bool

	changing sync.Mutex // held while the daemon is told of a change, or the stream moves

	mu       sync.Mutex
	spec     control.SenderSpec // with the members as they are now
	layout   layout             // of the proxy's memory
	forgiven map[wire.Addr]uint64
	stale    []*region     // of earlier daemons, which a claim may still point into
	lostAt   time.Duration // when the daemon went, or zero while there is one
	giveUp   *time.Timer
	final    *inspect.Stream // once no daemon is asked any more
}

// OpenSender implements [backend.Node].
func (c *Client) OpenSender(ctx context.Context, spec control.SenderSpec, writer backend.Writer) (backend.Sender, error) {
	spec.Durable = true
	s := &sender{client: c, writer: writer, spec: spec, layout: layout{ring: spec.QueueBytes}, forgiven: map[wire.Addr]uint64{}}
	s.init()
	return s, c.register(ctx, s, func(ctx context.Context, cc *clientConn) error {
		p, err := cc.open(ctx, request{Call: "open-sender", Sender: spec, Name: []byte(spec.Name)}, s.layout.size())
		if err == nil {
			writer.Begin(s.layout.outbox(p.memory), true)
			s.attach(p)
		}
		return err
	})
}

// Kick is called for each message until the daemon has looked, so all but the
// first must cost next to nothing.
func (s *sender) Kick() {
	if !s.kicked.Load() {
		s.kicked.Store(true)
	}
	p := s.proxy.Load()
	if p.signals.kicks.slots.has(p.slot()) && p.pacer.SentAt() != 0 {
		p.signals.bursts.set(p.slot())
		return
	}
	if p.pacer.Burst(clock.Now(), burstGap) {
		p.signals.bursts.set(p.slot())
	} else {
		p.signals.bursts.take(p.slot())
	}
	p.kick(p.slot())
	p.pacer.Kicked(clock.Now())
}

// Wait keeps an eye on the daemon once the sender is shut, because closing has
// no context to end it.
func (s *sender) Wait(ctx context.Context, ready func() bool) error {
	for s.shut.Load() && s.ctx.Err() == nil && ctx.Err() == nil {
		awhile, cancel := context.WithTimeout(ctx, time.Second)
		err := s.wait(awhile, ready)
		if cancel(); err == nil {
			return nil
		}
		s.askOrEnd(request{Call: "report"})
	}
	return s.wait(ctx, ready)
}

// askOrEnd makes a call, and ends the sender if a daemon that is there fails it.
func (s *sender) askOrEnd(r request) {
	if err := s.ask(r, nil); err != nil && !errors.Is(err, errAway) {
		s.finish(err, nil)
	}
}

// errAway says that a call will have to be made of the next daemon.
var errAway = errors.New("this card's daemon is away")

// ask makes a call. If it fails because the connection has, the sender has ended by
// the time that it returns, or else is waiting for the next.
func (s *sender) ask(r request, value any) error {
	p := s.proxy.Load()
	if s.ctx.Err() == nil && p.ctx.Err() == nil {
		if err := p.ask(r, value); err == nil || p.ctx.Err() == nil {
			return err
		}
	}
	s.loseProxy(p, context.Cause(p.ctx))
	return cmp.Or(context.Cause(s.ctx), errAway)
}

func (s *sender) Report() (inspect.Stream, error) {
	var report senderReport
	err := s.ask(request{Call: "report"}, &report)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.final != nil:
		report.Stream = *s.final
		report.Stream.Members = slices.Clone(s.final.Members)
		return report.Stream, context.Cause(s.ctx)
	case errors.Is(err, errAway):
		return s.lastKnown(err, false), nil
	case err != nil:
		return s.lastKnown(err, true), err
	}
	return report.Stream, report.Shut.err()
}

func (s *sender) ChangeMembers(add, remove []wire.Addr) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.ask(request{Call: "change-members", Add: add, Remove: remove}, nil); err != nil && !errors.Is(err, errAway) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	members := slices.DeleteFunc(slices.Concat(s.spec.Members, add), func(addr wire.Addr) bool { return slices.Contains(remove, addr) })
	slices.Sort(members)
	s.spec.Members = slices.Compact(members)
	return nil
}

func (s *sender) Forgive(addr wire.Addr, end uint64) error {
	if !addr.Valid() && addr != wire.Any { // no receiver has it, and it cannot be written in a request
		addr = 0
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	err := s.ask(request{Call: "forgive", Addr: addr, Number: end}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.final != nil:
		for i := range s.final.Members {
			if m := &s.final.Members[i]; m.Addr == addr && m.LostFirst != 0 {
				if m.LostFirst = max(m.LostFirst, end); m.LostFirst > m.LostLast {
					m.LostFirst, m.LostLast, m.LostReason = 0, 0, ""
				}
			}
		}
	case errors.Is(err, errAway):
		if s.spec.Kind != inspect.Group {
			addr = s.spec.Target
		}
		s.forgiven[addr] = max(s.forgiven[addr], end)
	default:
		return err
	}
	return nil
}

func (s *sender) Shut() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.shut.Store(true)
	s.askOrEnd(request{Call: "shut"})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.planToGiveUp()
}

func (s *sender) Close() {
	s.client.registrations.Delete(s)
	s.changing.Lock()
	defer s.changing.Unlock()
	// One that has not ended goes on in the daemon, with nobody to tell.
	ended := s.outbox().State.Load()&control.StateEnded != 0
	if report, why := s.Report(); ended {
		s.finish(why, &report)
	} else {
		s.finish(why, nil)
	}
	s.proxy.Load().close()
}

// outbox must be called under one of the locks.
func (s *sender) outbox() ring.Outbox { return s.layout.outbox(s.proxy.Load().memory) }

func (s *sender) finish(cause error, report *inspect.Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishLocked(cause, report)
}

// finishLocked does to the outbox what the engine does when a stream ends.
func (s *sender) finishLocked(cause error, report *inspect.Stream) {
	if s.final != nil {
		return
	}
	cause = cmp.Or(cause, control.ErrClosed)
	if s.final = report; report == nil {
		s.final = new(s.lastKnown(cause, true))
	}
	settled, state := s.final.Sent+1, s.outbox().State.Load()|control.StateShut|control.StateEnded|control.StateLossy
	shut := func(memory *region) {
		queue := s.layout.reader(memory)
		queue.Shut()
		queue.State.Store(state)
		queue.Settled.Store(settled)
	}
	if memory := s.proxy.Load().memory; !memory.detach(shut) {
		shut(memory)
	}
	s.dropStale()
	s.end(cause)
	s.planToGiveUp()
}
