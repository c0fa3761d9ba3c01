package recovery

import (
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// A Resumption is how a group comes to go on with the ids of the last stream of its
// name from its logical node. A subscriber that had all of that stream then sees no
// gap, and any other sees exactly what it missed. The sender asks each member where
// that stream ended before it offers a session:
//
//	recalling --all agree--> resumed
//	    '--one differs--> disputed --all have answered--> rechecking --again--^
//
// The member that was ahead may have died since it answered, before the others
// could fetch what it had. That is why they are asked once more.
type Resumption struct {
	stage  stage
	latest wire.History
}

type stage uint8

const (
	resumed stage = iota
	recalling
	disputed
	rechecking
)

// NewResumption returns that of a new group, which is over at once unless it resumes.
func NewResumption(resumes bool) Resumption {
	if resumes {
		return Resumption{stage: recalling}
	}
	return Resumption{}
}

// Recalling reports whether the members are still being asked.
func (r *Resumption) Recalling() bool { return r.stage != resumed }

// Fill makes an offer into the question, or has it state the answer.
func (r *Resumption) Fill(offer *wire.Join) {
	offer.Recall, offer.Follows, offer.Resumed = r.Recalling(), r.latest.Stream, r.latest.End
}

// Hear takes a member's answer.
func (r *Resumption) Hear(h *wire.History) {
	if r.stage == recalling && h.Stream == r.latest.Stream && h.End != r.latest.End {
		r.stage = disputed
	}
	if h.End != 0 {
		r.latest = Latest(r.latest, *h)
	}
}

// Conclude follows the last answer. It returns the first id, or false if the members
// must be asked again.
func (r *Resumption) Conclude() (first uint64, ok bool) {
	if r.stage == disputed {
		*r = Resumption{stage: rechecking}
		return 0, false
	}
	r.stage = resumed
	return max(r.latest.End, 1), true
}

// Latest returns the answer, for the stream's next life.
func (r *Resumption) Latest() wire.History { return r.latest }

// Adopt takes the answer that an earlier life of the stream had.
func (r *Resumption) Adopt(latest wire.History) { *r = Resumption{latest: latest} }

// Ending returns where the predecessor ended, once that is settled, if there was one.
func (r *Resumption) Ending() inspect.Ending {
	if r.Recalling() || r.latest.Stream == 0 {
		return inspect.Ending{}
	}
	return inspect.Ending{From: r.latest.From, Term: r.latest.Term, Stream: r.latest.Stream, Last: r.latest.End - 1}
}
