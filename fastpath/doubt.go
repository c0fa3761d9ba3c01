package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// doubtTime is how many link tolerances a receiver waits for a sender that it cannot reach.
const doubtTime = 10

// reportDoubt tells applications that the stream may have gone on without them.
func (in *inbound) reportDoubt() {
	for _, t := range in.taps {
		if in.doubt && !t.receiver.spec.Eager && (in.group != 0 || in.path.serves(in.target)) {
			t.notify(control.Gap, t.next, in.reason)
		}
	}
	in.doubt = false
}

func (in *inbound) reportDoubtIfDue() time.Duration {
	if at := in.unlinkedAt + doubtTime*in.path.LinkTolerance; in.doubt && in.path.Now < at {
		return at
	}
	in.reportDoubt()
	return control.Never
}

// succeed settles the doubts about earlier streams from the sender's node.
func (in *inbound) succeed(j *wire.Join) {
	for _, r := range in.path.receivers[receiverKey{in.name, in.group != 0}] {
		for _, t := range slices.Clone(r.taps) {
			switch old := t.stream; {
			case old.active || old.peer.Route != in.peer.Route:
			case j.Follows != 0 && old.authority.Active && (old.key.id() == j.Follows || old.authority.Term < j.Term || !old.peer.Linked):
				old.doubt, old.reason = false, wire.ReasonFenced
				old.touch()
			case !old.peer.Linked:
				old.reportDoubt()
				old.touch()
			}
		}
	}
}

// reportOver tells those who ask that a group's stream is over, or its sender lost.
func (in *inbound) reportOver(reason wire.Reason) {
	if in.group == 0 || in.over {
		return
	}
	in.over = true
	for _, t := range in.taps {
		if t.receiver.spec.Ends {
			t.notify(control.End, t.next, reason)
		}
	}
}
