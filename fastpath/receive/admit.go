package receive

import (
	"cmp"
	"math"
	"slices"

	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// offered accepts or refuses a session.
func (side *Side) offered(from *control.Peer, j *wire.Join) {
	key := streamKey{from.Incarnation.Tag(), j.Lane}
	origin := cmp.Or(j.Origin, wire.Origin{Sender: key.sender, Lane: key.lane})
	s := cmp.Or(side.byKey[key], side.byOrigin[origin])
	switch {
	case s == nil:
	case s.key == key && j.Epoch <= s.terms.Epoch: // the answer was lost
		s.owe()
		return
	case s.key != key && !s.precedes(from, j):
		return
	case !from.Fenced(j.Authority) && (s.key == key || s.session != frozen):
		s.leave(wire.ReasonRemoved)
		s.owed = false
	}
	n := side.nameFor(j, s)
	reason := side.objection(from, j, s, n)
	switch {
	case reason == wire.ReasonWrongRole || reason == wire.ReasonFenced:
		side.Slow.CorrectRole(from)
	case reason != wire.ReasonNone:
	case j.Recall:
		var latest wire.History
		for _, r := range n.receivers {
			latest = recovery.Latest(latest, r.histories[from.Addr.Node()].Answer)
		}
		latest.Session = j.Session
		side.Wire.Send(from, &latest)
		return
	case j.Group != 0 && side.Wire.JoinGroup(from.Addr, j.Group) != nil:
		reason = wire.ReasonFull
	case s == nil:
		n.succeed(from, j)
		s = side.newStream(origin)
		fallthrough
	default:
		s.rekey(from, key)
		s.join(n, j)
		return
	}
	side.Wire.Send(from, &wire.Leave{Session: j.Session, Reason: reason, Refused: true})
}

func (side *Side) newStream(origin wire.Origin) *stream {
	s := &stream{side: side, origin: origin, budget: side.Budget, consumed: 1}
	s.account, s.timer.Fire = side.Budget.NewAccount(s.waitsForApplication), s.touch
	side.streams, side.byOrigin[origin] = append(side.streams, s), s
	return s
}

// precedes reports whether j offers a later life of the stream.
func (s *stream) precedes(from *control.Peer, j *wire.Join) bool {
	return s.durable() && from.Addr == s.peer.Addr && (from != s.peer || j.Lane > s.key.lane)
}

// rekey has the stream take the frames of its present life.
func (s *stream) rekey(from *control.Peer, key streamKey) {
	if side := s.side; s.key != key {
		delete(side.byKey, s.key)
		s.furthest, s.told = max(s.furthest, s.whole()), wire.Ack{}
		side.byKey[key], side.latest = s, nil
	}
	s.peer, s.key = from, key
}

// nameFor returns who is to get a stream, or nil. A connection stays with its instance.
// Failing that it goes to the one that it prefers, or to the one with the fewest streams.
func (side *Side) nameFor(j *wire.Join, s *stream) *name {
	all := side.names[nameKey{j.Name, j.Group != 0}]
	if s != nil && slices.Contains(all, s.name) {
		return s.name
	}
	if len(all) == 0 {
		return nil
	}
	load := func(n *name) int {
		switch {
		case n.clogged():
			return math.MaxInt
		case n.listing.Version == j.Instance:
			return -1
		}
		return len(n.receivers[0].feeds)
	}
	return slices.MinFunc(all, func(a, b *name) int { return cmp.Compare(load(a), load(b)) })
}

// objection returns why an offer must be refused, if it must.
func (side *Side) objection(from *control.Peer, j *wire.Join, s *stream, n *name) wire.Reason {
	switch {
	case j.AckVersion < 1:
		return wire.ReasonVersion
	case j.FrameFirst == 0 || j.FrameFirst > j.Start || j.Lost > j.Start || j.Group > wire.MaxGroupID || (j.Group == 0) == (j.Target == 0),
		s != nil && (s.terms.Name != j.Name || s.terms.Target != j.Target || s.isGroup() != (j.Group != 0) || s.key.lane == j.Lane && s.peer == from && s.terms.Group != j.Group):
		return wire.ReasonMalformed
	case from.Fenced(j.Authority):
		return wire.ReasonFenced
	case j.Group == 0 && (!side.serves(j.Target) || j.Target == side.Addr.Node() && j.TargetTerm > side.Self.Status.Term):
		return wire.ReasonWrongRole
	case n == nil || len(n.receivers) < int(j.Subscribers) && side.gathering(n):
		return wire.ReasonNoReceiver
	case s != nil:
		return s.objection(j)
	case j.Group != 0 && side.unfinished(from, j) || n.clogged():
		return wire.ReasonBusy
	case len(side.streams)+side.orphans >= control.MaxStreams && !side.evict():
		return wire.ReasonFull
	}
	return wire.ReasonNone
}

// objection refuses another session while applications are busy with the last, unless
// it goes on from there.
func (s *stream) objection(j *wire.Join) wire.Reason {
	switch {
	case s.session == frozen:
		return wire.ReasonBusy
	case !s.isGroup():
		if len(s.feeds) > 0 && s.feeds[0].revoked && s.feeds[0].pending > 0 {
			return wire.ReasonBusy
		}
	case j.Subscribers > 0 || len(s.feeds) == 0 || len(s.feeds) < len(s.name.receivers):
	case slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.mayRejoin() && !f.stalled() }):
	case s.reason == wire.ReasonStalled || s.reason == wire.ReasonLagging:
		return s.reason
	default:
		return wire.ReasonBusy
	}
	return wire.ReasonNone
}

// unfinished reports whether the stream that j would follow has yet to end here.
func (side *Side) unfinished(from *control.Peer, j *wire.Join) bool {
	return side.Agreements.Pending(from.Addr.Node(), j.Name) || j.Recall && slices.ContainsFunc(side.streams, func(s *stream) bool {
		return s.session.joined() && s.isGroup() && s.terms.Name == j.Name && s.peer.Route == from.Route && s.authority.Active && s.authority.Term < j.Term
	})
}

// evict forgets one stream of a peer that is down, if there is any.
func (side *Side) evict() bool {
	i := slices.IndexFunc(side.streams, func(s *stream) bool { return !s.peer.Up && s.session == left })
	if i >= 0 {
		side.streams[i].forget(true)
	}
	return i >= 0
}
