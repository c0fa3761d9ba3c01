package slowpath

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A planned switchover, from left to right:
//
//	active   asking --------------> finishing -> leaving -> handing ------------> standby
//	            begin \         / answer   \ switch     ready \      ack /
//	standby            settling -> waiting --------------------> arriving -> active
//	                                                                          \ restore
//
// Each side first stops delivering what is addressed to its role, and passes
// its exact marks to the other. Nobody waits for a flush, or two nodes that
// switch at once would deadlock.
type phase uint8

const (
	idle       phase = iota
	requesting       // the standby has asked the active to begin
	asking           // the active has sent begin
	consenting       // the standby asks its applications whether they are ready
	finishing        // it waits for the messages in hand
	leaving          // its applications run their tasks
	handing          // it is standby, and has sent ready
	settling         // the standby waits for the messages in hand
	waiting          // it has answered, and waits for ready
	arriving         // its applications run their tasks
)

// switchoverRetryLimit keeps a lost frame from adding much to the outage.
const switchoverRetryLimit = 8 * time.Millisecond

type switchover struct {
	*Path
	phase phase
	id    uint64
	until time.Duration
	retry control.Retry
	done  func(error) // of the caller, if it is on this processor
	next  func(error) // of one that waits for this attempt to end

	marks    []wire.Mark // to pass on
	nextPage uint16      // of the mate's
	acked    bool

	// Any attempt but the present one is refused. The last has a reason.
	refused uint64
	reason  string
}

// Switchover starts to swap the roles of this processor and its mate. It calls
// done once that has worked or failed.
func (p *Path) Switchover(done func(error)) {
	s, mate, role := &p.switchover, p.mate(), p.Self.Status.Role
	var why string
	switch {
	case s.phase == handing && s.done == nil && s.next == nil:
		s.next = done // the mate, which asked for the last one, may already have its answer
		return
	case s.phase != idle:
		why = "another is under way"
	case role != wire.Active && role != wire.Standby:
		why = fmt.Sprintf("this processor is %v", role)
	case mate == nil || !mate.Linked:
		why = fmt.Sprintf("the mate, %v, is not up", p.Addr.Mate())
	case role == wire.Active:
		s.done = done
		s.start(asking, p.nonce())
		return
	default:
		s.done = done
		s.start(requesting, p.nonce())
		return
	}
	done(fmt.Errorf("%w: %s", control.ErrSwitchover, why))
}

func (s *switchover) start(first phase, id uint64) {
	s.id, s.nextPage, s.acked = id, 0, false
	s.enter(first)
}

func (s *switchover) enter(next phase) {
	s.phase, s.retry, s.until = next, control.Retry{}, s.Now+s.SwitchoverTimeout
	switch next {
	case asking:
		s.until += s.LinkTolerance / 4 // a standby that refuses in time gives the better reason
	case waiting:
		s.until += s.SwitchoverTimeout + s.LinkTolerance/4
	case handing:
		s.until = control.Never
	default:
	}
	status := s.Self.Status
	status.Switching = next >= finishing
	s.election.change(status, "")
}

func (s *switchover) arriving() bool { return s.phase == arriving }

func (s *switchover) signalled(signal *wire.Signal) {
	role, ours := s.Self.Status.Role, s.phase != idle && signal.ID == s.id
	switch {
	case signal.Kind == wire.SignalRefuse:
		if ours {
			s.refusedByMate(signal.Reason)
		}
	case signal.Kind == wire.SignalReadyAck:
		s.acked = s.acked || ours
	case ours && signal.Kind == wire.SignalBegin && s.phase == requesting:
		s.settle(s.id)
	case ours:
		if s.phase == waiting {
			s.sendMarks()
		}
	case signal.ID == s.refused:
		s.refuse(signal.ID, s.reason)
	case signal.Kind == wire.SignalBegin && role == wire.Standby && s.phase != handing && s.phase != arriving:
		s.settle(signal.ID) // the active has given up any earlier attempt
	case s.phase != idle:
		s.refuse(signal.ID, "another is under way")
	case signal.Kind == wire.SignalRequest && role == wire.Active:
		s.start(asking, signal.ID)
	default:
		s.refuse(signal.ID, fmt.Sprintf("%v is %v", s.Addr, role))
	}
}

func (s *switchover) settle(id uint64) {
	s.start(consenting, id)
	s.Fast.Quiesce(false)
	s.runHooks(consenting, control.Consenting, func() {
		s.enter(settling)
		s.Fast.Quiesce(true)
	})
}

// page takes a page of the mate's marks: its answer to begin, or its ready.
func (s *switchover) page(h *wire.Handover) {
	ours := s.phase != idle && h.ID == s.id
	switch {
	case ours && (h.Ready && s.phase == waiting || !h.Ready && s.phase == asking):
		if h.Page != s.nextPage {
			return
		}
		s.Fast.Inherit(h.Marks)
		if s.nextPage++; s.nextPage < h.Pages {
			return
		}
		if h.Ready {
			s.arrive()
		} else {
			s.finish()
		}
	case !h.Ready || h.Page != 0:
	case ours:
		s.signal(s.mate(), wire.SignalReadyAck, s.id)
	case s.Self.Status.Role.HoldsTerm():
		s.signal(s.mate(), wire.SignalRoleUpdate, 0)
	case h.ID == s.refused:
		s.refuse(h.ID, s.reason)
	default:
		s.refuse(h.ID, "the standby knows of no such attempt")
	}
}

func (s *switchover) finish() {
	s.enter(finishing)
	s.signalAll(wire.SignalSwitch, 0, func(peer *control.Peer) bool { return peer.Linked })
	s.Fast.Quiesce(true)
}

func (s *switchover) arrive() {
	s.signal(s.mate(), wire.SignalReadyAck, s.id)
	s.runHooks(arriving, control.Arriving, func() {
		s.phase = idle
		s.election.activate(s.mateTails(), "planned switchover")
		s.conclude(nil)
	})
}

// mateTails returns what to vouch for, whichever way the attempt ends: the mate
// may still be finishing streams from this switchover, or from an earlier one.
func (s *switchover) mateTails() uint32 {
	if mate := s.mate(); mate.Linked {
		return mate.Status.Tails
	}
	return 0
}

// runHooks enters a phase that ends, with next, when the applications are done.
func (s *switchover) runHooks(during phase, stage control.HookStage, next func()) {
	s.enter(during)
	id := s.id
	done := func(err error) {
		switch {
		case s.id != id || s.phase != during:
		case err != nil && during == consenting:
			s.fail(fmt.Sprintf("%v is not ready: %v", s.Addr, err))
		case err != nil:
			s.fail(fmt.Sprintf("an application on %v failed its task: %v", s.Addr, err))
		default:
			next()
		}
	}
	if !s.Host.RunHooks(stage, s.SwitchoverTimeout, done) {
		next()
	}
}

// handOver becomes standby. From here on only the mate's refusal, or an
// ordinary takeover, makes this processor active again. It serves nothing as
// standby until it knows the outcome, since a refusal passes no marks.
func (s *switchover) handOver() {
	s.marks = s.Fast.Marks()
	s.Fast.Retire()
	s.enter(handing)
	s.election.standBy("planned switchover")
}

func (s *switchover) run() {
	if next := s.next; next != nil && s.phase == idle {
		s.next = nil
		s.Switchover(next)
	}
	switch {
	case s.phase == idle:
		return
	case s.Now >= s.until:
		s.fail(s.lateness())
		return
	case s.phase == finishing && s.Fast.Quiet():
		s.runHooks(leaving, control.Leaving, s.handOver)
	case s.phase == settling && s.Fast.Quiet():
		s.marks = s.Fast.Marks()
		s.enter(waiting)
		s.sendMarks()
	}
	if !s.repeats() || !s.retry.Due(s.Now, firstRetry, s.retryLimit()) {
		return
	}
	switch s.phase {
	case requesting:
		s.signal(s.mate(), wire.SignalRequest, s.id)
	case asking:
		s.signal(s.mate(), wire.SignalBegin, s.id)
	default:
		s.sendMarks()
	}
}

func (s *switchover) repeats() bool {
	return s.phase == requesting || s.phase == asking || s.phase == handing
}

// retryLimit is long once ready is acknowledged: it then only covers a lost outcome.
func (s *switchover) retryLimit() time.Duration {
	if s.acked {
		return s.Tick()
	}
	return switchoverRetryLimit
}

func (s *switchover) deadline() time.Duration {
	switch {
	case s.phase == idle && s.next != nil:
		return s.Now
	case s.phase == idle:
		return control.Never
	case s.repeats():
		return min(s.until, s.retry.At)
	}
	return s.until
}

func (s *switchover) lateness() string {
	switch s.phase {
	case requesting, asking:
		return fmt.Sprintf("no answer from %v", s.Addr.Mate())
	case finishing, settling:
		return fmt.Sprintf("an application on %v did not finish the message in hand", s.Addr)
	case waiting:
		return fmt.Sprintf("%v was not ready in time", s.Addr.Mate())
	default:
		return fmt.Sprintf("an application on %v did not finish its task in time", s.Addr)
	}
}

func (s *switchover) sendMarks() {
	pages := slices.Collect(slices.Chunk(s.marks, wire.MarksPerPage))
	if len(pages) == 0 || s.acked {
		pages = [][]wire.Mark{nil}
	}
	for i, marks := range pages {
		s.Wire.Send(s.mate(), &wire.Handover{
			ID: s.id, Ready: s.phase == handing, Status: s.Self.Status,
			Page: uint16(i), Pages: uint16(len(pages)), Marks: marks,
		})
	}
}

func (s *switchover) refuse(id uint64, why string) { s.signalWhy(s.mate(), wire.SignalRefuse, id, why) }

func (s *switchover) refusedByMate(why string) {
	if s.phase == handing {
		s.abandon(why)
		s.election.activate(s.mateTails(), why)
	} else {
		s.stop(why)
	}
}

// fail gives up on this side, and binds it never to complete the attempt.
func (s *switchover) fail(why string) {
	s.refuse(s.id, why)
	s.stop(why)
}

// stop gives up, and has peers come back to this processor if it had stopped them.
func (s *switchover) stop(why string) {
	parked := s.phase == finishing || s.phase == leaving
	s.abandon(why)
	if parked {
		s.election.announce()
	}
}

// abandon ends any attempt, because the roles are being settled some other way.
func (s *switchover) abandon(why string) {
	if s.phase != idle {
		s.event(inspect.SwitchoverFailed, s.Self, why)
		s.refused, s.reason = s.id, why
		s.conclude(fmt.Errorf("%w: %s", control.ErrSwitchover, why))
	}
}

// overtaken is told that the mate has taken a higher term than any known before.
func (s *switchover) overtaken() {
	switch s.phase {
	case handing:
		s.refused, s.reason = s.id, "it is over"
		s.conclude(nil)
	case arriving:
		s.fail("the active took its role back")
	default:
	}
}

func (s *switchover) conclude(err error) {
	s.enter(idle)
	s.marks = nil
	s.Fast.Quiesce(false)
	if done := s.done; done != nil {
		s.done = nil
		done(err)
	}
}
