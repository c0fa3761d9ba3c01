package fastpath

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A group that resumes goes on with the ids of the last stream of its name from
// its logical node. A subscriber that had all of that stream then sees no gap,
// and any other sees exactly what it missed. The sender learns where the stream
// ended by asking each member before it offers a session.

// A history is how the last stream from a logical node ended for a subscriber.
type history struct {
	// answer is what a successor is told. A stream that brought nothing new
	// passes its predecessor's on, which the members that it never reached share.
	// So does a standby's.
	answer  wire.History
	stream  uint64
	follows uint64 // that stream's predecessor, which for a standby's may not be the answer
	next    uint64 // the message that the subscriber was due
	// lasting is set if the stream had snapshots. Only another that has, or
	// that resumes, replaces it, so that no stray sender leads a successor astray.
	lasting bool
}

// recordHistory notes the end of a group's session.
func (in *inbound) recordHistory() {
	lasting := in.snapshots != 0 || in.follows != 0
	if !in.authority.Active && in.follows == 0 || in.asked && !in.told && !lasting {
		return
	}
	ending := wire.History{Stream: in.key.id(), From: in.peer.Addr, Term: in.authority.Term, End: in.whole()}
	if in.early() || in.deposedHere() { // it may be ahead of all the survivors
		ending = wire.History{}
	}
	for _, t := range in.taps {
		if t.receiver.histories == nil {
			t.receiver.histories = map[wire.Addr]history{}
		}
		if t.receiver.histories[in.peer.Addr.Node()].lasting && !lasting {
			continue
		}
		h := history{ending, in.key.id(), in.follows, t.next, in.snapshots != 0}
		if before := t.receiver.histories[in.peer.Addr.Node()].answer; !in.authority.Active || before.Stream == in.follows && before.End == ending.End {
			h.answer = before
		}
		t.receiver.histories[in.peer.Addr.Node()] = h
		t.receiver.pruneHistories()
	}
}

// pruneHistories drops those of logical nodes that are no longer known, once there are many.
func (r *Receiver) pruneHistories() {
	if peers := r.path.Peers; len(r.histories) > control.MaxPeers {
		maps.DeleteFunc(r.histories, func(node wire.Addr, _ history) bool {
			return peers[node.WithSide(1)] == nil && peers[node.WithSide(2)] == nil
		})
	}
}

// deposedHere reports whether the stream is this processor's own, and was cut
// short by the loss of its role.
func (in *inbound) deposedHere() bool {
	s := in.path.byLane[in.key.lane]
	return in.peer == in.path.Self && (in.rescue != nil || s != nil && errors.Is(s.err, control.ErrNotActive) && !s.is(control.StateRetired))
}

func compareHistories(a, b wire.History) int {
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.End, b.End))
}

// recall answers a sender that is about to resume.
func (p *Path) recall(from *control.Peer, j *wire.Join) {
	var latest wire.History
	for _, r := range p.receivers[receiverKey{j.Name, true}] {
		if h := r.histories[from.Addr.Node()].answer; compareHistories(h, latest) > 0 {
			latest = h
		}
	}
	latest.Session = j.Session
	p.Wire.Send(from, &latest)
}

// unfinished reports whether the stream that j would follow has yet to end here.
func (p *Path) unfinished(from *control.Peer, j *wire.Join) bool {
	return p.salvaging(from.Addr.Node(), j.Name) || j.Recall && slices.ContainsFunc(p.streams, func(in *inbound) bool {
		return in.active && in.group != 0 && in.name == j.Name && in.peer.Route == from.Route && in.authority.Active && in.authority.Term < j.Term
	})
}

// follow starts a new tap where its subscriber left the stream that j follows, or
// this same one, if it was removed from that and has forgotten it.
func (t *tap) follow(j *wire.Join) {
	node, id := t.stream.peer.Addr.Node(), t.stream.key.id()
	h := t.receiver.histories[node]
	if h.stream == id || h.answer.Stream == id {
		delete(t.receiver.histories, node) // it has not ended after all
	}
	followed := j.Follows != 0 && (h.stream == j.Follows || h.answer.Stream == j.Follows && h.follows == j.Follows) && h.next <= j.Resumed
	if t.next == 1 && (followed || h.stream == id) {
		t.next, t.consumed = h.next, h.next
	}
}

// A resumption is a sender's side of it.
type resumption struct {
	recalling bool
	latest    wire.History
	// Members that differ on the end are asked once more. The one ahead may have
	// died since it answered, before the others could fetch what it had.
	disputed, rechecked bool
}

// mayRecall reports whether this processor's own earlier streams of the name
// have finished closing, so that the members know where those end.
func (s *Sender) mayRecall() bool {
	closing := s.resumption.recalling && slices.ContainsFunc(s.path.senders, func(other *Sender) bool {
		return other.lane < s.lane && other.group != 0 && other.err != nil && other.spec.Name == s.spec.Name
	})
	if closing {
		s.dueBy(s.path.Now + retryBase)
	}
	return !closing
}

func (m *member) recalled(h *wire.History) {
	s := m.sender
	if !s.resumption.recalling || m.state != offered || h.Epoch != m.offer.Epoch {
		return
	}
	r := &s.resumption
	r.disputed = r.disputed || h.Stream == r.latest.Stream && h.End != r.latest.End
	if compareHistories(*h, r.latest) > 0 && h.End != 0 {
		r.latest = *h
	}
	m.state, m.hasRecalled = absent, true
	s.wake()
}

// resumeIfRecalled fixes the first id once every awaited member has answered.
func (s *Sender) resumeIfRecalled() {
	r := &s.resumption
	if !r.recalling || slices.ContainsFunc(s.members, func(m *member) bool { return m.holdsUp() }) {
		return
	}
	if r.disputed && !r.rechecked {
		*r = resumption{recalling: true, rechecked: true}
	} else {
		r.recalling = false
		s.framer.nextID = max(r.latest.End, 1)
		s.settled = s.framer.nextID
	}
	for _, m := range s.members {
		m.state, m.hasRecalled = absent, false
		s.state += control.StateChange
		m.retryNow()
	}
}

func (r *resumption) ending() inspect.Ending {
	if r.recalling || r.latest.Stream == 0 {
		return inspect.Ending{}
	}
	return inspect.Ending{From: r.latest.From, Term: r.latest.Term, Stream: r.latest.Stream, Last: r.latest.End - 1}
}
