package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// This file is the receiver's half of session negotiation.

func (p *Path) joinOffered(from *control.Peer, j *wire.Join) {
	key := streamKey{from.Incarnation.Tag(), j.Lane}
	in := p.byKey[key]
	if in != nil && j.Epoch <= in.epoch { // the answer was lost
		in.owed = true
		in.touch()
		return
	}
	if in != nil && !from.Fenced(j.Authority) {
		in.leave(wire.ReasonRemoved)
		in.owed = false
	}
	reason := p.objection(from, j, in)
	if reason == wire.ReasonNone && j.Recall {
		p.recall(from, j)
		return
	}
	if reason == wire.ReasonNone && j.Group != 0 && p.Wire.JoinGroup(from.Addr, j.Group) != nil {
		reason = wire.ReasonFull
	}
	if reason != wire.ReasonNone {
		if reason == wire.ReasonWrongRole || reason == wire.ReasonFenced {
			p.Slow.CorrectRole(from)
		}
		p.Wire.Send(from, &wire.Leave{Session: j.Session, Reason: reason, Refused: true})
		return
	}
	if in == nil {
		in = &inbound{path: p, peer: from, key: key, name: j.Name, target: j.Target, group: j.Group, consumed: 1}
		in.account = p.receiving.NewAccount(in.waitsForApplication)
		in.timer.Fire = in.touch
		p.streams, p.byKey[key] = append(p.streams, in), in
		in.succeed(j)
	}
	in.join(j)
}

// objection returns why an offer must be refused, if it must.
func (p *Path) objection(from *control.Peer, j *wire.Join, in *inbound) wire.Reason {
	receivers := p.receivers[receiverKey{j.Name, j.Group != 0}]
	switch {
	case j.AckVersion < 1:
		return wire.ReasonVersion
	case j.FrameFirst == 0 || j.FrameFirst > j.Start || j.Lost > j.Start || j.Group > wire.MaxGroupID || (j.Group == 0) == (j.Target == 0),
		in != nil && (in.name != j.Name || in.target != j.Target || in.group != j.Group):
		return wire.ReasonMalformed
	case from.Fenced(j.Authority):
		return wire.ReasonFenced
	case j.Group == 0 && (!p.serves(j.Target) || j.Target == p.Addr.Node() && j.TargetTerm > p.Self.Status.Term):
		return wire.ReasonWrongRole
	case len(receivers) == 0:
		return wire.ReasonNoReceiver
	case in == nil && j.Group != 0 && p.unfinished(from, j),
		in == nil && !anyUnclogged(receivers):
		return wire.ReasonBusy
	case in == nil:
		if len(p.streams)+p.orphans >= control.MaxStreams && !p.evict() {
			return wire.ReasonFull
		}
	case j.Group == 0:
		if len(in.taps) > 0 && in.taps[0].revoked && in.taps[0].pending > 0 {
			return wire.ReasonBusy
		}
	case len(in.taps) == len(receivers) && !slices.ContainsFunc(in.taps, (*tap).mayRejoin):
		if in.reason == wire.ReasonStalled || in.reason == wire.ReasonLagging {
			return in.reason
		}
		return wire.ReasonBusy
	}
	return wire.ReasonNone
}

// evict forgets one stream of a peer that is down, if there is any.
func (p *Path) evict() bool {
	i := slices.IndexFunc(p.streams, func(in *inbound) bool { return !in.peer.Up && !in.active })
	if i >= 0 {
		p.streams[i].forget()
	}
	return i >= 0
}

// join begins a session.
func (in *inbound) join(j *wire.Join) {
	if in.group == 0 {
		in.resume(j)
	}
	in.epoch, in.active, in.conditions, in.start = j.Epoch, true, j.Ack, j.Start
	in.stall = time.Duration(j.StallMillis) * time.Millisecond
	in.base, in.received, in.known, in.turn = j.Frame, j.Frame, j.Frame, j.Frame-1
	in.first, in.stable, in.authority = j.Frame, j.Stable, j.Authority
	in.snapshots, in.follows = j.Snapshots, j.Follows
	in.keep = &keep{path: in.path, lane: in.key.lane}
	in.abandoned, in.confirmed = wire.Span{}, !replays(j)
	in.doubt, in.over, in.pollSeq = false, false, in.peer.ControlSeq
	in.reset(j.FrameFirst)
	in.restartFeedback()
	for _, r := range in.path.receivers[receiverKey{in.name, in.group != 0}] {
		in.charge = r.charge
		if t := in.tapFor(r); in.group == 0 {
			if t.resumeAt(in.consumed); j.Lost != 0 && t.next < j.Start { // no message may follow
				t.missedUpTo(j.Start)
			}
		} else if t.follow(j); t.mayRejoin() && !t.shunned() {
			t.attach()
		} else {
			t.detach()
		}
	}
}

// resume works out where a connection goes on, and what may be a repeat.
func (in *inbound) resume(j *wire.Join) {
	mark := in.mark()
	if inherited, ok := in.path.inherited[in.key]; ok {
		delete(in.path.inherited, in.key)
		mark = wire.Mark{
			Epoch:    max(mark.Epoch, inherited.Epoch),
			Consumed: max(mark.Consumed, inherited.Consumed),
			Seen:     max(mark.Seen, inherited.Seen),
		}
	}
	if mark.Epoch < j.Prior { // someone else has had the stream since
		mark.Seen = max(mark.Seen, j.Sent)
	}
	due := j.Start
	if j.Lost != 0 {
		due = j.Lost // which leaves a gap to report
	}
	in.consumed, in.seen = max(mark.Consumed, due), mark.Seen
}

// mark returns exactly how far a connection's application has come.
func (in *inbound) mark() wire.Mark {
	if in.group == 0 && len(in.taps) > 0 {
		in.consumed = max(in.consumed, in.taps[0].consumed)
	}
	return wire.Mark{Sender: in.key.sender, Lane: in.key.lane, Epoch: in.epoch, Consumed: in.consumed, Seen: in.seen}
}

// leave ends the session, if there is one. Applications keep what they have.
func (in *inbound) leave(reason wire.Reason) {
	if !in.active {
		return
	}
	if in.group != 0 {
		in.consumed = in.consumedByAll()
		in.recordHistory()
		in.path.Wire.LeaveGroup(in.peer.Addr, in.group)
	}
	if in.rescue != nil {
		in.rescue.release(in)
		in.rescue = nil
	} else {
		in.keep.trim(in.keep.end())
	}
	for in.window.Len() > 0 {
		in.popSlot()
	}
	in.received = in.base
	in.reset(in.whole())
	in.active, in.reason, in.owed = false, reason, true
	for _, t := range in.taps {
		t.blame(reason)
	}
	switch reason {
	case wire.ReasonStalled, wire.ReasonLagging, wire.ReasonBlackHole, wire.ReasonMalformed:
		in.doubt = in.doubt || in.group != 0
	case wire.ReasonSilent, wire.ReasonFenced:
		in.reportOver(reason)
	default:
	}
	in.touch()
}

// forget drops all knowledge of the stream.
func (in *inbound) forget() {
	in.leave(wire.ReasonClosed)
	in.reportDoubt()
	in.reportOver(wire.ReasonClosed)
	p := in.path
	in.forgotten = true
	p.timers.Set(&in.timer, control.Never)
	for _, t := range in.taps {
		t.receiver.taps = remove(t.receiver.taps, t)
		if t.parcels > 0 {
			t.receiver.addOrphans(1)
		}
	}
	p.streams, p.latest = remove(p.streams, in), nil
	delete(p.byKey, in.key)
}

func (p *Path) ended(from *control.Peer, e *wire.End) {
	key := streamKey{from.Incarnation.Tag(), e.Lane}
	p.Wire.Send(from, &wire.Leave{Session: e.Session, Reason: wire.ReasonUnknown})
	if e.Reason == wire.ReasonClosed {
		delete(p.inherited, key)
	}
	in := p.byKey[key]
	if in == nil || e.Reason != wire.ReasonClosed && e.Epoch < in.epoch {
		return
	}
	// Frames that wait for memory here may have been consumed by the other members.
	if e.Epoch == in.epoch && (e.Ragged || e.Reason == wire.ReasonClosed && in.group != 0 && in.waiting) {
		in.freeze(e.Reason)
	}
	if in.rescue != nil {
		if e.Reason == wire.ReasonClosed {
			in.rescue.ending = new(*e)
		}
		return
	}
	if in.active && (e.Epoch == in.epoch || e.Reason == wire.ReasonClosed) || e.Reason == wire.ReasonClosed && (in.group != 0 && in.reason != wire.ReasonFenced || in.group == 0 && p.serves(in.target)) {
		in.reportEnd(e)
	}
	in.leave(e.Reason)
	in.owed = false
	if e.Reason == wire.ReasonClosed {
		in.forget()
	}
}

func (in *inbound) reportEnd(e *wire.End) {
	in.reportLoss(e.Reason, e.Next)
	in.doubt = in.doubt && e.Next == 0
	if e.Reason != wire.ReasonClosed && e.Reason != wire.ReasonRemoved {
		in.event(e.Reason.String())
	}
}

// reportLoss tells applications at once that a session's end has cost them the
// messages below next, since no later message may come.
func (in *inbound) reportLoss(reason wire.Reason, next uint64) {
	for _, t := range in.taps {
		if t.blame(reason); t.revoked {
			t.next = t.consumed + uint64(t.pending)
		}
		if next > in.start {
			t.missedUpTo(next)
		}
		if h := t.receiver.histories[in.peer.Addr.Node()]; h.stream == in.key.id() {
			h.next = t.next
			t.receiver.histories[in.peer.Addr.Node()] = h
		}
	}
}

func (in *inbound) event(reason string) {
	in.path.Host.Event(inspect.Event{
		Kind: inspect.MemberDropped, Addr: in.path.Addr, Stream: in.name,
		Reason: "from the stream of " + in.peer.Addr.String() + ": " + reason,
	})
}

// peerChanged follows the sender's link.
func (in *inbound) peerChanged() {
	switch {
	case !in.peer.Linked:
		if in.active && in.rescue == nil && !in.peer.Gone {
			in.doubt = in.group != 0 || in.path.Slow.Alone()
		}
		in.unlinkedAt = in.path.Now
		if in.freeze(wire.ReasonSilent); in.rescue == nil {
			in.reportOver(wire.ReasonSilent)
			in.touch()
		}
		if in.peer.Gone && in.rescue == nil && !in.doubt {
			in.forget()
		}
	case !in.active: // the sender may have closed it meanwhile
		in.owed = true
		in.touch()
	}
}
