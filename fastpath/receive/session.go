package receive

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A session is where this processor stands in a stream:
//
//	left --join--> unconfirmed --poll--> flowing --a group loses its sender--> frozen
//	 | ^ '--join with nothing to replay----^ |                                   |
//	 | '---------------- leave --------------'------- the members agree ---------'
//	 '--the stream is closed, or its sender gone--> forgotten
type session uint8

const (
	left session = iota
	forgotten
	// A session that begins with messages that were sent before holds them back until
	// the sender knows of it. A stray frame could otherwise deliver one unknown to it.
	unconfirmed
	flowing
	frozen // it takes frames only from the other members
)

func (s session) joined() bool { return s >= unconfirmed }

// live reports whether the session takes frames from the sender.
func (s session) live() bool { return s == unconfirmed || s == flowing }

func (s *stream) stallTime() time.Duration {
	return time.Duration(s.terms.StallMillis) * time.Millisecond
}

// join begins a session.
func (s *stream) join(n *name, j *wire.Join) {
	switch {
	case j.Group == 0:
		s.resume(j)
	case s.name == nil: // it is new here, so an earlier daemon may have had all that was sent
		s.seen = j.Sent
	default:
		s.seen = max(s.seen, s.furthest, s.whole())
	}
	if s.session = flowing; j.Replays() {
		s.session = unconfirmed
	}
	s.name, s.terms, s.authority, s.abandoned = n, *j, j.Authority, wire.Span{}
	s.base, s.received, s.known, s.turn = j.Frame, j.Frame, j.Frame, j.Frame-1
	s.stable, s.kept = j.Stable, recovery.NewKept(s.side.Budget, s.key.lane)
	s.inDoubt = false
	s.pollSeq, s.flush, s.ackAt, s.repairTime = s.peer.ControlSeq, 0, 0, initialRepairTime
	s.reset(j.FrameFirst)
	s.owe()
	for _, r := range n.receivers {
		f := s.feedOf(r)
		if f.told = wire.ReasonNone; s.isGroup() {
			f.rejoin()
		} else {
			f.resume()
		}
	}
}

// resume works out where a connection goes on, and what may be a repeat.
func (s *stream) resume(j *wire.Join) {
	own, inherited := s.mark(), s.side.inherited[s.origin]
	delete(s.side.inherited, s.origin)
	if s.seen = max(own.Seen, inherited.Seen); max(own.Epoch, inherited.Epoch) < j.Prior { // someone else has had the stream since
		s.seen = max(s.seen, j.Sent)
	}
	due := j.Start
	if j.Lost != 0 {
		due = j.Lost // which leaves a gap to report
	}
	s.consumed = max(own.Consumed, inherited.Consumed, due)
}

// mark returns exactly how far a connection's application has come.
func (s *stream) mark() wire.Mark {
	if !s.isGroup() && len(s.feeds) > 0 {
		s.consumed = max(s.consumed, s.feeds[0].consumed)
	}
	return wire.Mark{Sender: s.origin.Sender, Lane: s.origin.Lane, Epoch: s.terms.Epoch, Consumed: s.consumed, Seen: s.seen}
}

// freeze stops a group's stream at what has come in order, and starts to ask the
// other members for more. Any other session just ends.
func (s *stream) freeze(reason wire.Reason) {
	switch {
	case !s.session.live():
	case !s.isGroup() || s.early():
		s.leave(reason)
	default:
		s.session, s.reason, s.lastWord = frozen, reason, nil
		s.frozen = s.side.Agreements.Freeze(s.peer, s.terms.Name, s, s.kept, reason == wire.ReasonSilent)
	}
}

// Conclude implements [recovery.Stream].
func (s *stream) Conclude() {
	switch {
	case s.waiting:
	case s.lastWord == nil:
		s.leave(s.reason)
	default:
		s.reportEnd(s.lastWord)
		s.leave(s.reason)
		s.forget(s.lastWord.Died)
	}
}

// leave ends the session, if there is one. Applications keep what they have.
func (s *stream) leave(reason wire.Reason) {
	if !s.session.joined() {
		return
	}
	if s.isGroup() {
		s.consumed = s.consumedByAll()
		s.recordHistory()
		s.side.Wire.LeaveGroup(s.peer.Addr, s.terms.Group)
	}
	if s.session == frozen {
		s.frozen.Release()
	} else {
		s.kept.Clear()
	}
	s.clear()
	s.reset(s.whole())
	s.session, s.reason, s.frozen = left, reason, nil
	for _, f := range s.feeds {
		f.blame(reason)
	}
	switch reason {
	case wire.ReasonStalled, wire.ReasonLagging, wire.ReasonBlackHole, wire.ReasonMalformed:
		s.inDoubt = s.inDoubt || s.isGroup()
	case wire.ReasonSilent, wire.ReasonFenced:
		s.tellLost(reason)
	case wire.ReasonWrongRole:
		s.tellMoved()
	default:
	}
	s.owe()
}

// recordHistory notes the end of a group's session, for the next sender. That of a
// standby, or of one that has only asked, is nothing to go on from.
func (s *stream) recordHistory() {
	h := recovery.History{Stream: s.origin.ID(), Follows: s.terms.Follows, Snapshots: s.terms.Snapshots != 0}
	if h.Follows == 0 && (!s.authority.Active || s.carried == requests && !h.Snapshots) {
		return
	}
	// One that joined early, or was deposed here, may be ahead of all the survivors.
	if !s.early() && (s.peer != s.side.Self || s.session != frozen && !s.side.deposed(s.key.lane)) {
		h.Answer = wire.History{Stream: h.Stream, From: s.peer.Addr, Term: s.authority.Term, End: max(s.whole(), s.furthest)}
	}
	for _, f := range s.feeds {
		h.Next = f.next
		f.receiver.histories.Record(s.peer.Addr.Node(), h, s.authority.Active, s.side.Peers)
	}
}

// forget drops all knowledge of the stream.
func (s *stream) forget(died bool) {
	s.leave(wire.ReasonClosed)
	s.reportDoubt()
	s.tellOver(died)
	side := s.side
	s.session = forgotten
	side.timers.Set(&s.timer, control.Never)
	for _, f := range s.feeds {
		if f.receiver.feeds = control.Without(f.receiver.feeds, f); f.parcels > 0 {
			f.receiver.addOrphans(1)
		}
	}
	side.streams, side.latest = control.Without(side.streams, s), nil
	delete(side.byKey, s.key)
	delete(side.byOrigin, s.origin)
}
