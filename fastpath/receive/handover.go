package receive

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A handover is what lets a switchover move the connections to a role with no repeat.
type handover struct {
	quiesced  bool
	inHand    int                       // revoked items that an application had already begun
	inherited map[wire.Origin]wire.Mark // from the mate
	auditAt   time.Duration             // of those marks
}

// serves reports whether what is addressed to target is now for this processor.
func (side *Side) serves(target wire.Addr) bool {
	switch target {
	case side.Addr.Node():
		return side.Self.Status.Role == wire.Active && !side.quiesced
	case side.Addr.Standby():
		return side.Self.Status.Role == wire.Standby && !side.quiesced
	default:
		return target == side.Addr
	}
}

// Quiesce implements [control.FastPath].
func (side *Side) Quiesce(stop bool) {
	if side.quiesced = stop; stop {
		side.Revoke()
	}
}

// Quiet implements [control.FastPath].
func (side *Side) Quiet() bool { return side.inHand == 0 }

// Revoke takes back what is addressed to a role and not yet begun.
func (side *Side) Revoke() {
	for _, r := range side.busy {
		r.revoke(false)
	}
	for _, s := range side.streams {
		if s.forRole() {
			s.leave(wire.ReasonWrongRole)
		}
	}
}

// Marks implements [control.FastPath]. It passes on inherited marks too, since
// their senders may not have been heard from in between.
func (side *Side) Marks() []wire.Mark {
	marks := maps.Clone(side.inherited)
	for _, s := range side.streams {
		if s.forRole() && s.terms.Epoch > marks[s.origin].Epoch {
			marks[s.origin] = s.mark()
		}
	}
	return inOrder(marks)
}

func inOrder(marks map[wire.Origin]wire.Mark) []wire.Mark {
	return slices.SortedFunc(maps.Values(marks), func(a, b wire.Mark) int {
		return cmp.Or(cmp.Compare(a.Sender, b.Sender), cmp.Compare(a.Lane, b.Lane))
	})
}

// Inherit implements [control.FastPath].
func (side *Side) Inherit(marks []wire.Mark) {
	for _, mark := range marks {
		key := wire.Origin{Sender: mark.Sender, Lane: mark.Lane}
		known, ok := side.inherited[key]
		if s := side.byOrigin[key]; s != nil && s.terms.Epoch > mark.Epoch || mark.Epoch < known.Epoch {
			continue
		}
		// Without its mark a stream still loses nothing: its repeats are flagged.
		if ok || len(side.inherited) < 2*control.MaxStreams {
			side.inherited[key] = mark
		}
	}
	side.auditAt = side.Now + reminderGap*side.LinkTolerance
}

// auditMarks now and then asks after the streams whose marks are unclaimed, since
// their ends may have come before the marks, or never. The sender of a stream that
// is over answers with an end, and any other ignores a leave of no session.
func (side *Side) auditMarks() {
	if len(side.inherited) == 0 || side.Now < side.auditAt {
		return
	}
	side.auditAt = side.Now + reminderGap*side.LinkTolerance
	senders := map[wire.Tag]*control.Peer{}
	for _, peer := range side.Roster {
		senders[peer.Incarnation.Tag()] = peer
	}
	for _, mark := range inOrder(side.inherited) {
		switch sender := senders[mark.Sender]; {
		case sender == nil || sender.Gone:
			delete(side.inherited, wire.Origin{Sender: mark.Sender, Lane: mark.Lane})
		case sender.Linked:
			side.Wire.Send(sender, &wire.Leave{Lane: mark.Lane})
		}
	}
}
