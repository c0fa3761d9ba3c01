package send

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// firstSeq is the lowest number that a stream may start at.
const firstSeq = 4

// An owner is what a kind of stream adds to a Sender: who it is for, and what
// becomes of the messages that they miss. It is called per run, never per message.
type owner interface {
	// serve does what the stream can do now, sending at most quantum frames.
	serve(quantum int) outcome
	// sendOne sends one frame, if nothing of the owner's must come first.
	sendOne()
	// needed returns the first frame, and the first message, that must be kept.
	needed() (wire.Seq, uint64)
	// review brings the losses up to date, and returns the owner's bits of the state word.
	review() uint32
	// finish writes off what is unconsumed, and tells the receivers.
	finish()
	peerChanged(peer *control.Peer)
	// checkpoint adds what the stream's next life must know, and revive takes it up.
	checkpoint(point *control.Checkpoint)
	standings([]control.Standing) []control.Standing
	revive(from *control.Revival)
	// lossAt returns what the receiver at addr may have missed, or nil.
	lossAt(addr wire.Addr) *loss
	describe(report *inspect.Stream)
}

// A Sender is the sending end of a stream.
type Sender struct {
	side    *Side
	spec    control.SenderSpec
	notify  func()
	lane    wire.Lane
	owner   owner
	groupID uint16         // of a group
	route   *control.Route // to the target of any other stream

	life
	lineage
	binding
	burst
	started bool   // by the first kick
	relist  bool   // the directory may have changed for its name
	state   uint32 // as the application sees it

	framer     framer
	replay     replay
	congestion congestion
	sent       wire.Seq // every frame before it has gone to the present members
	askedAt    wire.Seq // the last frame that asked for an ACK
	repairs    ring.Deque[wire.Seq]
	// Messages below settled are consumed or written off. The application waits
	// for those below flush.
	settled, flush uint64

	members []*member
	byAddr  map[wire.Addr]*member
	epoch   uint32 // the highest offered

	timer  control.Timer
	due    time.Duration // the earliest that anything asked for in this run
	queued bool          // in side.runnable
}

// OpenSender starts a stream that reads queue. It calls notify when the
// queue's room or words have changed.
func (side *Side) OpenSender(spec control.SenderSpec, queue ring.Reader, notify func()) (*Sender, error) {
	s, err := side.newSender(spec, queue, notify)
	if err == nil {
		s.bindToRole()
		s.publish()
	}
	return s, err
}

func (side *Side) newSender(spec control.SenderSpec, queue ring.Reader, notify func()) (*Sender, error) {
	to := side.destinationOf(&spec)
	switch {
	case to.closing >= maxClosing:
		return nil, fmt.Errorf("%w: %d closed connections still wait for %q at %v", control.ErrLimit, to.closing, spec.Name, spec.Target)
	case len(side.senders) >= control.MaxStreams && !side.abandonOldest():
		return nil, fmt.Errorf("%w: a node sends at most %d streams", control.ErrLimit, control.MaxStreams)
	case side.lastLane == math.MaxUint32:
		return nil, fmt.Errorf("%w: every nonce lane is used; restart the node", control.ErrLimit)
	}
	side.lastLane++
	start := wire.Seq(max(side.Rand.Uint64(), firstSeq))
	s := &Sender{
		side: side, spec: spec, notify: notify, lane: side.lastLane,
		replay:     replay{pool: side.Pool, budget: side.Budget, to: to, base: start, received: start},
		congestion: newCongestion(start), sent: start, askedAt: start, settled: 1,
		byAddr: map[wire.Addr]*member{}, relist: true,
	}
	account := side.Budget.NewAccount(func(b *memory.Buffer) bool { return b != s.framer.intake && s.order == inOrder })
	s.framer = framer{queue: queue, account: account, owner: &to.Owner, scratch: side.scratch, nextID: 1}
	s.timer.Fire = s.wake
	switch {
	case spec.Kind == inspect.Group:
		s.owner = newGroup(s)
	case spec.Target == wire.Any:
		s.owner = newRoamer(s)
	case spec.Kind == inspect.Connection:
		s.owner = newConnection(s)
	default:
		s.owner = &datagrams{newTarget(s)}
	}
	side.senders, side.byLane[s.lane] = append(side.senders, s), s
	return s, nil
}

// A destination is what memory and frames are charged to: one group, or all the
// connections to one service. Those to any instance may be with any, so they are
// their application's.
type destination struct {
	memory.Owner
	frames  int
	closing int // streams
}

func (side *Side) destinationOf(spec *control.SenderSpec) *destination {
	for _, s := range side.senders {
		alike := spec.Kind == inspect.Connection && s.spec.Kind == spec.Kind && s.address() == (address{spec.Name, spec.Target})
		if alike && (spec.Target != wire.Any || spec.PID == s.spec.PID && spec.Prefer == s.spec.Prefer) {
			return s.replay.to
		}
	}
	return new(destination)
}

func (s *Sender) is(state uint32) bool { return s.state&state != 0 }

// wake has the stream run in this turn or the next.
func (s *Sender) wake() {
	if !s.queued {
		s.queued = true
		*s.side.runnable[s.spec.Priority].Push() = s
	}
}

// dueBy has the stream run again no later than at.
func (s *Sender) dueBy(at time.Duration) { s.due = min(s.due, at) }

// reached reports whether that time has come, and otherwise runs the stream then.
func (s *Sender) reached(at time.Duration) bool {
	if s.side.Now < at {
		s.dueBy(at)
	}
	return s.side.Now >= at
}

// run does all that the stream can do now, sending at most quantum frames.
func (s *Sender) run(quantum int) {
	s.queued, s.due = false, control.Never
	if s.phase != ended {
		s.advance(quantum)
	}
	if s.phase == ended {
		for _, m := range s.members {
			m.repeatEnd()
		}
		s.side.forget(s)
	}
	s.side.timers.Set(&s.timer, s.due)
}

func (s *Sender) advance(quantum int) {
	s.flush, s.cutBytes = s.framer.queue.Flush.Load(), 0
	s.settle()
	result := cutFull
	if s.started && !s.suspended() && !s.dormant() {
		result = s.owner.serve(quantum)
		s.settle()
	}
	if s.prompt = false; result != cutNoMemory {
		s.framer.account.StopWaiting()
	}
	s.checkOverdue()
	switch {
	case result == cutCorrupt || !s.framer.queue.Refresh():
		s.end(control.ErrCorrupt)
	case s.dormant():
		s.sleep()
	case s.phase == closing && (s.idle() || s.spec.Expendable && s.is(control.StateOverdue)):
		s.end(s.err)
	case s.spec.Transient && s.receiverGone():
		s.end(cmp.Or(s.err, errReceiverGone))
	default:
		s.setBell(result)
		s.publish()
	}
}

// idle reports whether every message that the stream has taken is settled.
func (s *Sender) idle() bool { return s.framer.drained() && s.settled == s.framer.nextID }

// settle frees what every receiver has finished with.
func (s *Sender) settle() {
	received, consumed := s.owner.needed()
	if consumed > s.settled || s.replay.received.Before(received) {
		s.progressAt = s.side.Now
	}
	s.settled = max(s.settled, consumed)
	s.replay.trim(received, consumed)
	s.sent = s.sent.Max(s.replay.base)
}

// publish tells the application what has changed.
func (s *Sender) publish() {
	queue := &s.framer.queue
	if queue.OutboxWords == nil { // a command has come after the end
		return
	}
	owners := s.owner.review()
	s.state = s.state&^(control.StateComplete|control.StateLossy|control.StateUnread) | owners
	if queue.State.Load()&control.StateOpen == 0 {
		queue.Settled.Store(s.settled) // whoever sees it open must see where its ids begin
	}
	// The state goes first: whoever sees a message settled must see it lost.
	if queue.State.Load() != s.state || s.is(control.StateLossy) {
		s.save()
	}
	changed := queue.State.Load() != s.state || queue.Settled.Load() != s.settled
	if changed {
		queue.State.Store(s.state)
		queue.Settled.Store(s.settled)
	}
	if queue.Release() || changed {
		s.notify()
	}
}

func (s *Sender) event(kind inspect.EventKind, about wire.Addr, reason string) {
	s.side.Host.Event(inspect.Event{Kind: kind, Addr: about, Stream: s.spec.Name, Reason: reason})
}
