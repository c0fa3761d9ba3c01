package recovery

import (
	"cmp"
	"maps"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A History is how the last stream from a logical node ended for a subscriber.
type History struct {
	// Answer is what a successor is told.
	Answer  wire.History
	Stream  uint64
	Follows uint64 // that stream's predecessor, which for a standby's may not be the answer
	Next    uint64 // the message that the subscriber was due
	// Snapshots is set if the stream had them. Only another that has, or that
	// resumes, then replaces it, so that no stray sender leads a successor astray.
	Snapshots bool
}

// Histories are one subscriber's, by logical node.
type Histories map[wire.Addr]History

// Record notes the end of a session. A stream that brought nothing new passes its
// predecessor's answer on, which the members that it never reached share. So does
// one that was not the active's.
func (hs Histories) Record(node wire.Addr, h History, active bool, known map[wire.Addr]*control.Peer) {
	before := hs[node]
	if before.Snapshots && !h.Snapshots && h.Follows == 0 {
		return
	}
	if !active || before.Answer.Stream == h.Follows && before.Answer.End == h.Answer.End {
		h.Answer = before.Answer
	}
	if hs[node] = h; len(hs) > control.MaxPeers {
		maps.DeleteFunc(hs, func(node wire.Addr, _ History) bool {
			return known[node.WithSide(1)] == nil && known[node.WithSide(2)] == nil
		})
	}
}

// Skip notes that the subscriber has since been told of a gap in a stream, up to next.
func (hs Histories) Skip(node wire.Addr, stream, next uint64) {
	if h := hs[node]; h.Stream == stream {
		h.Next = next
		hs[node] = h
	}
}

// Follow returns the message that the subscriber is due of the stream that j offers:
// where it left the one that j follows, or this same one, if it was removed from
// that and has forgotten it. Otherwise it is due them all.
func (hs Histories) Follow(node wire.Addr, stream uint64, j *wire.Join) (next uint64) {
	h := hs[node]
	if h.Stream == stream || h.Answer.Stream == stream {
		delete(hs, node) // it has not ended after all
	}
	followed := j.Follows != 0 && (h.Stream == j.Follows || h.Answer.Stream == j.Follows && h.Follows == j.Follows) && h.Next <= j.Resumed
	if followed || h.Stream == stream {
		return h.Next
	}
	return 1
}

// Latest returns the later of two answers, by term and then by end.
func Latest(a, b wire.History) wire.History {
	if cmp.Or(cmp.Compare(b.Term, a.Term), cmp.Compare(b.End, a.End)) > 0 {
		return b
	}
	return a
}
