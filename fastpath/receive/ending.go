package receive

import (
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// doubtTime is how many link tolerances a stream in doubt waits for its sender.
const doubtTime = 10

// An ending is what applications are yet to be told of the end of a session, after
// which no message may come to show them a gap.
type ending struct {
	// inDoubt is set if the stream may have gone on without this processor. The
	// sender's word, another session or a successor settles it. Failing those,
	// applications are told that any later message may be missing.
	inDoubt    bool
	unlinkedAt time.Duration
	lastWord   *wire.End // of the sender of a frozen stream
}

// ended takes a sender's word that a session is over.
func (side *Side) ended(from *control.Peer, e *wire.End) {
	key, closed := streamKey{from.Incarnation.Tag(), e.Lane}, e.Reason == wire.ReasonClosed
	s := side.byKey[key]
	if earlier := side.byOrigin[e.Origin]; s == nil && closed && earlier != nil && earlier.peer.Addr == from.Addr {
		s = earlier
	}
	if s == nil && e.Name != "" && !side.endForgotten(from, e) {
		return
	}
	side.Wire.Send(from, &wire.Leave{Session: e.Session, Reason: wire.ReasonUnknown})
	if closed {
		delete(side.inherited, wire.Origin{Sender: key.sender, Lane: key.lane})
	}
	if s == nil || !closed && e.Epoch < s.terms.Epoch {
		return
	}
	// Frames that wait for memory here may have been consumed by the other members.
	current := e.Epoch == s.terms.Epoch && s.key == key
	if current && (e.Ragged || closed && s.isGroup() && s.waiting) {
		s.freeze(e.Reason)
	}
	if s.session == frozen {
		if closed {
			s.lastWord = new(*e)
		}
		return
	}
	if s.session.joined() && (current || closed) || closed && s.stillDue() {
		s.reportEnd(e)
	}
	if s.session.joined() && e.Reason == wire.ReasonRemoved {
		s.tellMoved()
	}
	s.leave(e.Reason)
	if s.owed = false; closed {
		s.forget(e.Died)
	}
}

// endForgotten passes on the end of a stream that only applications can know, from an earlier
// daemon. It reports whether they have all had time to come back.
func (side *Side) endForgotten(from *control.Peer, e *wire.End) bool {
	all := side.names[nameKey{e.Name, e.Group}]
	if len(all) == 0 || side.gathering(all[0]) {
		return false
	}
	about := control.Envelope{Stream: e.Origin.ID(), Sender: e.Origin.Sender, From: from.Addr, First: e.Next, End: e.Next}
	for _, n := range all {
		for _, r := range n.receivers {
			if r.spec.Returns {
				r.mark(about, control.End, endReason(e.Died))
			}
		}
	}
	return true
}

// stillDue reports whether what the stream has sent since its session is for
// this processor: not if the sender's term is over, or the role has moved on.
func (s *stream) stillDue() bool {
	if s.isGroup() {
		return s.reason != wire.ReasonFenced
	}
	return s.side.serves(s.terms.Target)
}

func (s *stream) reportEnd(e *wire.End) {
	s.reportLoss(e.Reason, e.Next)
	if s.inDoubt = s.inDoubt && e.Next == 0; e.Reason != wire.ReasonClosed && e.Reason != wire.ReasonRemoved {
		s.event(e.Reason.String())
	}
}

// reportLoss tells applications that they have missed the messages below next.
func (s *stream) reportLoss(reason wire.Reason, next uint64) {
	for _, f := range s.feeds {
		if f.blame(reason); f.revoked {
			f.next = f.consumed + uint64(f.pending)
		}
		if next > s.terms.Start {
			f.missedUpTo(next)
		}
		f.receiver.histories.Skip(s.peer.Addr.Node(), s.origin.ID(), f.next)
	}
}

// loseSender follows the break of its link. A connection goes nowhere without its
// listener, so a silent sender is taken for dead unless nobody else is heard either.
// A daemon that stops leaves its durable streams unfinished.
func (s *stream) loseSender() {
	if s.session.live() {
		s.inDoubt = s.isGroup() && (s.durable() || !s.peer.Gone) || !s.peer.Gone && s.side.Slow.Alone()
	}
	s.unlinkedAt = s.side.Now
	if s.freeze(wire.ReasonSilent); s.session != frozen {
		s.tellLost(wire.ReasonSilent)
		s.touch()
	}
}

// awaitSender returns when a stream that has no link is next due.
func (s *stream) awaitSender() time.Duration {
	side, due := s.side, control.Never
	passed := func(wait time.Duration) bool {
		if at := s.unlinkedAt + wait; side.Now < at {
			due = min(due, at)
			return false
		}
		return true
	}
	if s.durable() && passed(side.Grace()) {
		s.tellLost(wire.ReasonSilent)
	}
	if s.inDoubt && !passed(doubtTime*side.LinkTolerance) {
		return due
	}
	if s.reportDoubt(); s.peer.Gone && (!s.durable() || passed(control.Linger*side.LinkTolerance)) {
		s.forget(true)
		return control.Never
	}
	return due
}

// succeed settles the doubts about a logical node's earlier streams, as it offers a
// new one. One that resumes will show exactly what was missed.
func (n *name) succeed(from *control.Peer, j *wire.Join) {
	for _, r := range n.receivers {
		for _, f := range r.feeds {
			switch old := f.stream; {
			case old.session != left || old.peer.Route != from.Route:
			case j.Follows != 0 && old.authority.Active && (old.origin.ID() == j.Follows || old.authority.Term < j.Term || !old.peer.Linked):
				old.inDoubt, old.reason = false, wire.ReasonFenced
				old.touch()
			case !old.peer.Linked:
				old.reportDoubt()
				old.touch()
			}
		}
	}
}

// reportDoubt leaves out eager applications, whose next session tells them.
func (s *stream) reportDoubt() {
	for _, f := range s.feeds {
		if s.inDoubt && !f.receiver.spec.Eager && (s.isGroup() || s.stillDue()) {
			f.notify(control.Gap, f.next, s.reason)
		}
	}
	s.inDoubt = false
}

// tellLost tells the applications that ask, once a session, that its sender is lost. If
// that is only a daemon, they hear of it when the next has had time to take the stream
// up, unless they are eager.
func (s *stream) tellLost(reason wire.Reason) {
	restarting := s.peer.Gone && (!s.durable() || s.side.Now < s.unlinkedAt+s.side.Grace())
	for _, f := range s.feeds {
		if f.told == wire.ReasonNone && (!restarting || f.receiver.spec.Eager) {
			f.told = reason
			f.mark(control.End, reason)
		}
	}
}

// tellMoved tells a listener that a connection has gone on to another. That is the last
// that it hears, since what becomes of the stream there cannot be known here.
func (s *stream) tellMoved() {
	for _, f := range s.feeds {
		if !s.isGroup() && f.told != wire.ReasonWrongRole {
			f.told = wire.ReasonWrongRole
			f.mark(control.End, f.told)
		}
	}
}

// tellOver tells the others, last of all, how the stream has ended.
func (s *stream) tellOver(died bool) {
	for _, f := range s.feeds {
		if f.told != wire.ReasonWrongRole {
			f.mark(control.End, endReason(died))
		} else if f.receiver.spec.Returns {
			f.mark(control.End, wire.ReasonNone)
		}
	}
}

func endReason(died bool) wire.Reason {
	if died {
		return wire.ReasonDied
	}
	return wire.ReasonClosed
}

func (s *stream) event(reason string) {
	s.side.Host.Event(inspect.Event{
		Kind: inspect.MemberDropped, Addr: s.side.Addr, Stream: s.terms.Name,
		Reason: "from the stream of " + s.peer.Addr.String() + ": " + reason,
	})
}
