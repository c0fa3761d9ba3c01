package fastpath

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// firstSeq is the lowest number that a stream may start at.
const firstSeq = 4

// A Sender is the sending end of a stream.
type Sender struct {
	path   *Path
	spec   control.SenderSpec
	notify func()
	lane   wire.Lane
	group  uint16         // its id, or zero
	route  *control.Route // to the target, unless a group

	// authority goes in each new frame. Once it is active the stream is bound to
	// the role, since the term with that counter.
	authority wire.Authority
	since     uint32
	order     tailOrder

	account    *memory.Account
	framer     framer
	replay     replay
	congestion congestion
	sent       wire.Seq // every frame before it has gone to the present members
	askedAt    wire.Seq // the last frame that asked for an ACK
	repairs    ring.Deque[wire.Seq]
	prompt     bool // the next run holds nothing back
	bursting   bool
	cutBytes   int           // in full frames, in this run
	collectAt  time.Duration // when to stop holding back a part of a frame, or zero

	members    []*member
	byAddr     map[wire.Addr]*member
	dismissing bool   // some member that was removed has yet to confirm it
	epoch      uint32 // the highest offered
	conn       connection
	resumption resumption
	// Messages below settled are consumed or written off. The application waits
	// for those below flush.
	settled, flush uint64

	started    bool          // by the first kick
	state      uint32        // as the application sees it
	err        error         // why it takes no more messages
	progressAt time.Duration // since it was shut

	timer  control.Timer
	due    time.Duration // the earliest that anything asked for in this run
	queued bool          // in path.runnable
}

// OpenSender starts a stream that reads queue. It calls notify when the
// queue's room or words have changed.
func (p *Path) OpenSender(spec control.SenderSpec, queue ring.Reader, notify func()) (*Sender, error) {
	to := p.destinationOf(&spec)
	if to.closing >= maxClosing {
		return nil, fmt.Errorf("%w: %d closed connections still wait for %q at %v", control.ErrLimit, to.closing, spec.Name, spec.Target)
	}
	if len(p.senders) >= control.MaxStreams && !p.abandonOldest() {
		return nil, fmt.Errorf("%w: a node sends at most %d streams", control.ErrLimit, control.MaxStreams)
	}
	if p.lastLane == math.MaxUint32 {
		return nil, fmt.Errorf("%w: every nonce lane is used; restart the node", control.ErrLimit)
	}
	p.lastLane++
	start := wire.Seq(max(p.Rand.Uint64(), firstSeq))
	s := &Sender{
		path: p, spec: spec, notify: notify, lane: p.lastLane,
		authority:  wire.Authority{Term: p.term},
		replay:     replay{pool: p.Pool, budget: p.sending, destination: to, base: start, received: start},
		congestion: newCongestion(start),
		sent:       start, askedAt: start,
		byAddr:     map[wire.Addr]*member{},
		settled:    1,
		resumption: resumption{recalling: spec.Resume},
	}
	s.account = p.sending.NewAccount(func(b *memory.Buffer) bool { return b != s.framer.intake && !s.order.held })
	s.framer = framer{queue: queue, account: s.account, owner: &s.replay.destination.Owner, now: &p.Now, scratch: p.scratch, nextID: 1}
	s.timer.Fire = s.wake
	if spec.Kind == inspect.Group {
		s.group = p.newGroupID()
		for _, addr := range spec.Members {
			s.name(addr, true)
		}
	} else {
		s.connect()
	}
	if p.role.HoldsTerm() {
		s.bind()
	}
	p.senders = append(p.senders, s)
	p.byLane[s.lane] = s
	s.publish()
	return s, nil
}

func (p *Path) destinationOf(spec *control.SenderSpec) *destination {
	for _, s := range p.senders {
		if spec.Kind == inspect.Connection && s.spec.Kind == spec.Kind && s.spec.Target == spec.Target && s.spec.Name == spec.Name {
			return s.replay.destination
		}
	}
	return new(destination)
}

func (p *Path) newGroupID() uint16 {
	for {
		p.lastGroup = p.lastGroup%wire.MaxGroupID + 1
		if !p.groupIDs[p.lastGroup] {
			p.groupIDs[p.lastGroup] = true
			return p.lastGroup
		}
	}
}

// A Tempo is how soon a kick follows the last.
type Tempo uint8

// The tempos.
const (
	Lone   Tempo = iota // nothing is to be held back
	Steady              // a burst may go on, but none begins
	Burst               // more is likely to follow, so a part of a frame may wait for it
)

// Kick says that the application has written to the queue, or waits on it.
func (s *Sender) Kick(tempo Tempo) {
	s.bursting, s.prompt = tempo == Burst || tempo == Steady && s.bursting, tempo == Lone
	if !s.started {
		s.started = true
		s.needLinks()
	}
	switch queue := &s.framer.queue; {
	case s.is(control.StateEnded) || !queue.Refresh():
	case s.queued:
		// It may be waiting for the NIC, and must not be kicked for every message meanwhile.
		queue.RingAt(queue.Len() + s.longestBell())
	case !s.bursting && queue.Len() <= s.path.Self.MTU:
		s.sendLone()
	}
	s.wake()
}

// sendLone seals a frame ahead of the turn's other work. Whatever else the stream
// had to do first would have queued it, unless the news of that is still unread.
func (s *Sender) sendLone() {
	p := s.path
	unhindered := !p.Backlogged() && p.Wire.Room() > 0 && !p.Wire.Readable()
	if unhindered && s.reliable() && s.is(control.StateOpen) && !s.suspended() && s.inOrder() && !s.framer.skipping {
		s.transmit(1)
	}
}

// Close takes no more messages, and ends the stream once those it has are settled.
func (s *Sender) Close() {
	if s.err == nil {
		s.shut(control.ErrClosed)
	}
}

// Release closes the stream and lets go of its queue. It goes on from a copy.
func (s *Sender) Release() {
	if s.Close(); s.is(control.StateEnded) {
		return
	}
	old := &s.framer.queue
	private := ring.Writer{Outbox: ring.NewOutbox(64 << bits.Len(uint(old.Len()/64)))}
	old.CopyTo(private.Bytes[:old.Len()])
	private.Advance(old.Len())
	private.Publish()
	private.Flush.Store(old.Flush.Load())
	s.framer.queue = ring.Reader{Outbox: private.Outbox}
	s.framer.queue.Shut()
}

const maxClosing = control.MaxStreams / 4

func (p *Path) abandonOldest() bool {
	i := slices.IndexFunc(p.senders, func(s *Sender) bool { return s.is(control.StateOverdue) && !s.is(control.StateEnded) })
	if i >= 0 {
		p.senders[i].end(p.senders[i].err)
	}
	return i >= 0
}

// Drain reports whether every closed stream has ended or is overdue. If so it
// ends those, and returns them.
func (p *Path) Drain() (abandoned []inspect.Stream, done bool) {
	if slices.ContainsFunc(p.senders, func(s *Sender) bool { return s.err != nil && !s.is(control.StateEnded) && p.Now < s.overdueAt() }) {
		return nil, false
	}
	for _, s := range p.senders {
		if s.err != nil && !s.is(control.StateEnded) {
			s.end(s.err)
			if !s.spec.Transient {
				abandoned = append(abandoned, s.Report())
			}
		}
	}
	return abandoned, true
}

func (s *Sender) overdueAt() time.Duration {
	at, stall := s.progressAt, s.spec.Stall
	if stall == control.Never {
		stall = control.DefaultStall
	}
	for _, m := range s.members {
		if m.state == joined && (s.group != 0 || m.reason != wire.ReasonBlackHole) {
			at = max(at, after(cmp.Or(m.waitingSince, s.progressAt), stall))
		}
	}
	return after(at, s.path.LinkTolerance)
}

func (s *Sender) checkOverdue() {
	at := s.overdueAt()
	if s.is(control.StateRetired) {
		at = s.progressAt + s.path.LinkTolerance
	}
	if s.state &^= control.StateOverdue; s.path.Now < at {
		s.dueBy(at)
	} else {
		s.state |= control.StateOverdue
	}
}

var errReceiverGone = fmt.Errorf("%w: the receiver has gone", control.ErrLost)

func (s *Sender) receiverGone() bool {
	m := s.conn.member
	return s.is(control.StateOverdue) || m.state != joined && (m.reason == wire.ReasonNoReceiver || m.reason == wire.ReasonRestarted)
}

// Err returns why the stream takes no more messages, or nil.
func (s *Sender) Err() error { return s.err }

// Ended reports whether the stream has finished, and let go of its queue.
func (s *Sender) Ended() bool { return s.is(control.StateEnded) }

func (s *Sender) shut(why error) {
	s.err, s.progressAt = why, s.path.Now
	s.replay.destination.closing++
	s.state |= control.StateShut
	s.framer.queue.Shut()
	if s.framer.queue.Len() > 0 {
		s.Kick(Lone)
	}
	s.wake()
}

func (s *Sender) is(state uint32) bool { return s.state&state != 0 }

// wake has the stream run in this turn or the next.
func (s *Sender) wake() {
	if !s.queued {
		s.queued = true
		*s.path.runnable[s.spec.Priority].Push() = s
	}
}

// dueBy has the stream run again no later than at.
func (s *Sender) dueBy(at time.Duration) { s.due = min(s.due, at) }

// retryNow cuts short every back-off, since something has changed.
func (s *Sender) retryNow() {
	for _, m := range s.members {
		m.retryNow()
	}
}

// run does all that the stream can do now, sending at most quantum frames.
func (s *Sender) run(quantum int) {
	s.due = control.Never
	if !s.is(control.StateEnded) {
		s.advance(quantum)
	}
	if s.is(control.StateEnded) {
		s.linger()
	}
	s.path.timers.Set(&s.timer, s.due)
}

func (s *Sender) advance(quantum int) {
	s.flush, s.cutBytes = s.framer.queue.Flush.Load(), 0
	s.settle()
	result := cutFull
	if s.started && !s.suspended() {
		if s.spec.Kind == inspect.Datagram {
			result = s.sendDatagrams(quantum)
		} else {
			result = s.serve(quantum)
		}
		s.settle()
	}
	if s.prompt = false; result != cutNoMemory {
		s.account.StopWaiting()
	}
	if s.err != nil {
		s.checkOverdue()
	}
	switch {
	case result == cutCorrupt || !s.framer.queue.Refresh():
		s.end(control.ErrCorrupt)
	case s.err != nil && s.framer.drained() && s.settled == s.framer.nextID:
		s.end(s.err)
	case s.spec.Transient && s.receiverGone():
		s.end(cmp.Or(s.err, errReceiverGone))
	default:
		s.setBell(result)
		s.publish()
	}
}

// serve runs a reliable stream.
func (s *Sender) serve(quantum int) outcome {
	inOrder := s.inOrder()
	if s.group == 0 {
		s.steer()
	}
	if inOrder {
		s.waiveAbsent()
	}
	s.resumeIfRecalled()
	result := cutFull
	if quantum = s.repair(quantum); inOrder && s.is(control.StateOpen) && !s.framer.skipping {
		result = s.transmit(quantum)
		s.framer.readAhead()
	}
	for _, m := range s.members {
		m.review(inOrder)
	}
	if s.dismissing {
		s.dismissUnnamed()
	}
	if s.group != 0 {
		s.passTurn()
		s.dropLaggards()
	}
	return result
}

// inOrder reports whether the streams that must come before this one have finished.
func (s *Sender) inOrder() bool { return s.mayFollowTails() && s.mayRecall() }

// suspended reports whether the stream is bound to a role that is in doubt.
func (s *Sender) suspended() bool {
	return s.authority.Active && !s.is(control.StateRetired) && s.path.Now >= s.path.Lease
}

// settle frees what every member has finished with.
func (s *Sender) settle() {
	received, consumed := s.replay.next(), s.framer.nextID
	if s.spec.Kind == inspect.Connection { // it keeps all for whichever member is next
		received, consumed = s.replay.base, s.settled
		if m := s.conn.member; m != nil {
			consumed = max(consumed, m.consumed)
			if m.state == joined {
				received = m.received
			} else if consumed > s.settled || m.state == absent {
				received = s.replay.consumedThrough(consumed)
			}
		}
	} else {
		for _, m := range s.members {
			if m.pinned {
				received, consumed = earlier(received, m.received), min(consumed, m.consumed)
			}
		}
	}
	if consumed > s.settled || s.replay.received.Before(received) {
		s.progressAt = s.path.Now
	}
	s.settled = max(s.settled, consumed)
	s.replay.trim(received, consumed)
	s.sent = later(s.sent, s.replay.base)
}

// publish tells the application what has changed.
func (s *Sender) publish() {
	state := s.state&^(control.StateComplete|control.StateLossy|control.StateUnread) | s.memberState()
	if state&control.StateComplete != 0 && !s.resumption.recalling && (s.started || s.group == 0) {
		state |= control.StateOpen
	}
	s.state = state
	queue := &s.framer.queue
	if queue.State.Load()&control.StateOpen == 0 {
		queue.Settled.Store(s.settled) // whoever sees it open must see where its ids begin
	}
	// The state goes first: whoever sees a message settled must see it lost.
	changed := queue.State.Load() != state || queue.Settled.Load() != s.settled
	if changed {
		queue.State.Store(state)
		queue.Settled.Store(s.settled)
	}
	if queue.Release() || changed {
		s.notify()
	}
}

// republish is publish for commands, which may come after the end.
func (s *Sender) republish() {
	if !s.is(control.StateEnded) {
		s.publish()
	}
}

// end writes off what is unconsumed, frees it, and lets go of the queue.
func (s *Sender) end(why error) {
	if s.err != nil {
		s.replay.destination.closing--
	}
	s.err = why
	s.framer.queue.Shut()
	s.framer.discard()
	for _, m := range s.members {
		m.finish()
	}
	s.framer.close()
	s.endBurst()
	s.replay.trim(s.replay.next(), math.MaxUint64)
	s.settled = s.framer.nextID
	s.state |= control.StateShut | control.StateEnded
	s.path.forgetTail(s)
	s.publish()
	s.framer.queue = ring.Reader{}
	s.wake()
}

// linger repeats an ended stream's last word until the members have heard it.
func (s *Sender) linger() {
	for _, m := range s.members {
		m.repeatEnd()
	}
	p := s.path
	if p.byLane[s.lane] == s && !slices.ContainsFunc(s.members, func(m *member) bool { return m.ending }) {
		p.senders = remove(p.senders, s)
		delete(p.byLane, s.lane)
		delete(p.groupIDs, s.group)
	}
}
