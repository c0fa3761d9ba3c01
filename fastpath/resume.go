package fastpath

import (
	"cmp"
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
	wire.History
	next uint64 // the message that the subscriber was due
}

// recordHistory notes the end of a group's session.
func (in *inbound) recordHistory() {
	if !in.authority.Active || in.early() {
		return
	}
	ending := wire.History{Stream: in.key.id(), From: in.peer.Addr, Term: in.authority.Term, End: in.whole()}
	for _, t := range in.taps {
		if t.receiver.histories == nil {
			t.receiver.histories = map[wire.Addr]history{}
		}
		t.receiver.histories[in.peer.Addr.Node()] = history{ending, t.next}
	}
}

func compareHistories(a, b wire.History) int {
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.End, b.End))
}

// recall answers a sender that is about to resume.
func (p *Path) recall(from *control.Peer, j *wire.Join) {
	var latest wire.History
	for _, r := range p.receivers[receiverKey{j.Name, true}] {
		if h := r.histories[from.Addr.Node()]; compareHistories(h.History, latest) > 0 {
			latest = h.History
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

// follow starts a new tap where its subscriber left the stream that j follows.
func (t *tap) follow(j *wire.Join) {
	if h := t.receiver.histories[t.stream.peer.Addr.Node()]; t.next == 1 && j.Follows != 0 && h.Stream == j.Follows && h.next <= j.Resumed {
		t.next, t.consumed = h.next, h.next
	}
}

// A resumption is a sender's side of it.
type resumption struct {
	recalling bool
	latest    wire.History
}

func (m *member) recalled(h *wire.History) {
	s := m.sender
	if !s.resumption.recalling || m.state != offered || h.Epoch != m.offer.Epoch {
		return
	}
	if compareHistories(*h, s.resumption.latest) > 0 && h.End != 0 {
		s.resumption.latest = *h
	}
	m.state, m.hasRecalled = absent, true
	s.wake()
}

// resumeIfRecalled fixes the first id once every awaited member has answered.
func (s *Sender) resumeIfRecalled() {
	r := &s.resumption
	if !r.recalling || slices.ContainsFunc(s.members, func(m *member) bool { return m.awaited() && !m.hasRecalled }) {
		return
	}
	r.recalling = false
	s.framer.nextID = max(r.latest.End, 1)
	s.settled = s.framer.nextID
	for _, m := range s.members {
		m.state, m.hasRecalled = absent, false
		m.retryNow()
	}
}

func (r *resumption) ending() inspect.Ending {
	if r.recalling || r.latest.Stream == 0 {
		return inspect.Ending{}
	}
	return inspect.Ending{From: r.latest.From, Term: r.latest.Term, Stream: r.latest.Stream, Last: r.latest.End - 1}
}
