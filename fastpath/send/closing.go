package send

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// maxClosing streams to one destination leave most of the node's for others.
const maxClosing = control.MaxStreams / 4

var errReceiverGone = fmt.Errorf("%w: the receiver has gone", control.ErrLost)

// A stream's life:
//
//	accepting --shut--> closing --all is settled--> ended --members know--> forgotten
//
// It may end from either phase with messages unsettled, which are written off.
type phase uint8

const (
	accepting phase = iota
	closing         // it takes no more messages, and delivers those that it has
	ended           // it has let go of its queue, and repeats its last word
)

type life struct {
	phase      phase
	err        error         // why it takes no more messages
	progressAt time.Duration // or when it was shut
	died       bool          // its application did not close it
}

// Err returns why the stream takes no more messages, or nil.
func (s *Sender) Err() error { return s.err }

// Ended reports whether the stream has finished, and let go of its queue.
func (s *Sender) Ended() bool { return s.phase == ended }

// Close takes no more messages, and ends the stream once those it has are settled.
func (s *Sender) Close() { s.shut(control.ErrClosed) }

// Release closes the stream, unless its application has, and lets go of its queue. It
// goes on from a copy.
func (s *Sender) Release() {
	s.died = s.died || s.phase == accepting
	if s.Close(); s.phase != ended {
		s.letGo(s.framer.queue.Len())
	}
}

// letGo replaces the queue by one that nobody writes to, with its next n bytes.
func (s *Sender) letGo(n int) {
	queue := &s.framer.queue
	private := ring.Writer{Outbox: ring.NewOutbox(64 << bits.Len(uint(n/64)))}
	queue.CopyTo(private.Bytes[:n])
	private.Advance(n)
	private.Publish()
	private.Flush.Store(queue.Flush.Load())
	*queue, s.checkpoints = ring.Reader{Outbox: private.Outbox}, nil
	queue.Shut()
}

func (s *Sender) shut(why error) {
	if s.phase != accepting {
		return
	}
	s.phase, s.err, s.progressAt = closing, why, s.side.Now
	s.replay.to.closing++
	s.state |= control.StateShut
	if s.framer.queue.Shut(); s.framer.queue.Len() > 0 {
		s.Kick(Lone)
	}
	s.wake()
}

// end writes off what is unconsumed, frees it, and lets go of the queue.
func (s *Sender) end(why error) {
	if s.phase == closing {
		s.replay.to.closing--
	}
	s.died = s.died || s.phase == accepting
	s.phase, s.err = ended, why
	s.framer.queue.Shut()
	if s.framer.discard(); !s.superseded {
		s.owner.finish()
	}
	s.endBurst()
	s.replay.trim(s.replay.next(), math.MaxUint64)
	s.framer.nextID = max(s.framer.nextID, s.inherited) // it may have ended before it was given its backlog
	s.settled = s.framer.nextID
	s.state |= control.StateShut | control.StateEnded
	s.side.forgetTail(s)
	s.publish()
	s.framer.queue, s.checkpoints = ring.Reader{}, nil
	s.wake()
}

// overdueAt returns when nobody should wait any longer for a closing stream: a
// receiver that is there has its stall time, and any other the link tolerance.
func (s *Sender) overdueAt() time.Duration {
	at, stall := s.progressAt, s.spec.Stall
	if stall == control.Never {
		stall = control.DefaultStall
	}
	for _, m := range s.members {
		if m.reachable() {
			at = max(at, control.After(cmp.Or(m.waitingSince, s.progressAt), stall))
		}
	}
	return control.After(at, s.side.LinkTolerance)
}

func (s *Sender) checkOverdue() {
	if s.phase != closing {
		return
	}
	at := s.overdueAt()
	if s.retired() { // its application has another role to get on with
		if at = s.progressAt + s.side.LinkTolerance; s.spec.Transient { // which ends when it is overdue
			at = control.After(at, s.spec.Stall)
		}
	}
	if s.state &^= control.StateOverdue; s.reached(at) {
		s.state |= control.StateOverdue
	}
}

// receiverGone gives a receiver whose daemon has restarted, or whose sender's has, the
// time to come back.
func (s *Sender) receiverGone() bool {
	return s.is(control.StateOverdue) || slices.ContainsFunc(s.members, func(m *member) bool {
		return m.session != joined && (m.reason == wire.ReasonNoReceiver || m.reason == wire.ReasonRestarted)
	}) && s.reached(s.graceUntil)
}

// abandonOldest makes room for a stream by ending one that is overdue, if any is.
func (side *Side) abandonOldest() bool {
	i := slices.IndexFunc(side.senders, func(s *Sender) bool { return s.phase == closing && s.is(control.StateOverdue) })
	if i >= 0 {
		side.senders[i].end(side.senders[i].err)
	}
	return i >= 0
}

// Drain reports whether every closed stream has ended or is overdue. If so it
// ends those that are, and describes them.
func (side *Side) Drain() (abandoned []inspect.Stream, done bool) {
	if slices.ContainsFunc(side.senders, func(s *Sender) bool { return s.phase == closing && side.Now < s.overdueAt() }) {
		return nil, false
	}
	for _, s := range side.senders {
		if s.phase != closing {
			continue
		}
		if s.end(s.err); !s.spec.Transient && !s.spec.Expendable {
			abandoned = append(abandoned, s.Report())
		}
	}
	return abandoned, true
}
