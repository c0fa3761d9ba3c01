package ipc

import (
	"context"
	"math"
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

// A sender ends with its daemon. The next could only begin another stream, whose
// receivers would be told of no gap, and in another term if not another role.
type sender struct {
	waiter
	client *Client
	outbox ring.Outbox
	shut   atomic.Bool

	mu    sync.Mutex
	spec  control.SenderSpec // with the members as they are now
	final *inspect.Stream    // once the daemon is no longer asked
}

// OpenSender implements [backend.Node].
func (c *Client) OpenSender(spec control.SenderSpec) (backend.Sender, error) {
	s := &sender{client: c, spec: spec}
	s.init()
	return s, c.register(s, func(cc *clientConn) error {
		p, err := cc.open(request{Call: "open-sender", Sender: spec, Name: []byte(spec.Name)}, outboxWords+spec.QueueBytes)
		if err == nil {
			s.outbox = p.memory.outbox(spec.QueueBytes)
			s.attach(p)
		}
		return err
	})
}

func (s *sender) Outbox() ring.Outbox { return s.outbox }

// Kick is called for each message until the daemon has looked, so all but the
// first must cost next to nothing.
func (s *sender) Kick() {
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

// askOrEnd makes a call, and ends the sender if that fails.
func (s *sender) askOrEnd(r request) {
	if err := s.ask(r, nil); err != nil {
		s.lose(err)
	}
}

// ask makes a call. If it fails because the connection has, the sender has ended by
// the time that it returns.
func (s *sender) ask(r request, value any) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	p := s.proxy.Load()
	err := p.ask(r, value)
	if err != nil && p.ctx.Err() != nil {
		s.lose(context.Cause(p.ctx))
	}
	return err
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
	case err != nil:
		return s.assumeWorst(err), err
	}
	return report.Stream, report.Shut.err()
}

// assumeWorst is the report when the daemon cannot give one: each receiver may
// have missed all that is not known to be consumed.
func (s *sender) assumeWorst(cause error) inspect.Stream {
	settled := max(s.outbox.Settled.Load(), 1)
	first := settled
	if s.outbox.State.Load()&control.StateLossy != 0 { // only the daemon knew which
		first = 1
	}
	report := inspect.Stream{
		Name: s.spec.Name, Kind: s.spec.Kind, Outgoing: true, From: s.client.addr, To: s.spec.Target, PID: s.spec.PID,
		Sent: settled - 1, Members: []inspect.Member{},
	}
	receivers := s.spec.Members
	if s.spec.Kind == inspect.Connection {
		receivers = []wire.Addr{s.spec.Target}
	}
	for _, addr := range receivers {
		report.Members = append(report.Members, inspect.Member{
			Addr: addr, Reason: reason(cause), Sent: math.MaxUint64, Received: first - 1, Consumed: first - 1,
			LostFirst: first, LostLast: math.MaxUint64, LostReason: reason(cause),
		})
	}
	return report
}

func (s *sender) ChangeMembers(add, remove []wire.Addr) error {
	if err := s.ask(request{Call: "change-members", Add: add, Remove: remove}, nil); err != nil {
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
	if !addr.Valid() { // no receiver has it, and it cannot be written in a request
		addr = 0
	}
	err := s.ask(request{Call: "forgive", Addr: addr, Number: end}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.final == nil {
		return err
	}
	for i := range s.final.Members {
		if m := &s.final.Members[i]; m.Addr == addr && m.LostFirst != 0 {
			if m.LostFirst = max(m.LostFirst, end); m.LostFirst > m.LostLast {
				m.LostFirst, m.LostLast, m.LostReason = 0, 0, ""
			}
		}
	}
	return nil
}

func (s *sender) Shut() {
	s.shut.Store(true)
	s.askOrEnd(request{Call: "shut"})
}

func (s *sender) Close() {
	s.client.registrations.Delete(s)
	// One that has not ended goes on in the daemon, with nobody to tell.
	ended := s.outbox.State.Load()&control.StateEnded != 0
	report, why := s.Report()
	if ended {
		s.finish(why, &report)
	} else {
		s.lose(why)
	}
	s.proxy.Load().close()
}

func (s *sender) lose(cause error) { s.finish(cause, nil) }

func (s *sender) restore(*clientConn) {}

// finish does to the outbox what the engine does when a stream ends.
func (s *sender) finish(cause error, report *inspect.Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.final != nil {
		return
	}
	if cause == nil {
		cause = control.ErrClosed
	}
	if s.final = report; report == nil {
		s.final = new(s.assumeWorst(cause))
	}
	settled, state := s.final.Sent+1, s.outbox.State.Load()|control.StateShut|control.StateEnded|control.StateLossy
	shut := func(memory *region) {
		queue := memory.reader(s.spec.QueueBytes)
		queue.Shut()
		queue.State.Store(state)
		queue.Settled.Store(settled)
	}
	if memory := s.proxy.Load().memory; !memory.detach(shut) {
		shut(memory)
	}
	s.end(cause)
}
