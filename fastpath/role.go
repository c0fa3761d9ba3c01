package fastpath

import (
	"cmp"
	"maps"
	"slices"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// serves reports whether what is addressed to target is now for this processor.
func (p *Path) serves(target wire.Addr) bool {
	switch target {
	case p.Addr.Node():
		return p.role == wire.Active && !p.quiesced
	case p.Addr.Standby():
		return p.role == wire.Standby && !p.quiesced
	}
	return target == p.Addr
}

// StatusChanged implements [control.FastPath].
func (p *Path) StatusChanged() {
	role, term := p.Self.Status.Role, p.Self.Status.Term.Counter()
	if role == p.role && term == p.term {
		return
	}
	swapped := role.HoldsTerm() != p.role.HoldsTerm()
	p.role, p.term = role, term
	if swapped {
		p.revoke()
	}
	for _, s := range p.senders {
		switch {
		case s.is(control.StateRetired | control.StateEnded):
		case s.authority.Active == role.HoldsTerm():
			s.authority.Term = term
			s.wake()
		case role.HoldsTerm():
			s.bind()
		default:
			s.end(control.ErrNotActive)
		}
	}
}

// Quiesce implements [control.FastPath].
func (p *Path) Quiesce(stop bool) {
	if p.quiesced = stop; stop {
		p.revoke()
	}
}

// Quiet implements [control.FastPath].
func (p *Path) Quiet() bool { return p.inHand == 0 }

// revoke takes back what is addressed to a role and not yet begun.
func (p *Path) revoke() {
	for _, r := range p.busy {
		r.revoke(false)
	}
	for _, in := range p.streams {
		if in.forRole() {
			in.leave(wire.ReasonWrongRole)
		}
	}
}

// Marks implements [control.FastPath]. It passes on inherited marks too, since
// their senders may not have been heard from in between.
func (p *Path) Marks() []wire.Mark {
	marks := maps.Clone(p.inherited)
	for _, in := range p.streams {
		if in.forRole() && in.epoch > marks[in.key].Epoch {
			marks[in.key] = in.mark()
		}
	}
	return inOrder(marks)
}

func inOrder(marks map[streamKey]wire.Mark) []wire.Mark {
	return slices.SortedFunc(maps.Values(marks), func(a, b wire.Mark) int {
		return cmp.Or(cmp.Compare(a.Sender, b.Sender), cmp.Compare(a.Lane, b.Lane))
	})
}

// Inherit implements [control.FastPath].
func (p *Path) Inherit(marks []wire.Mark) {
	for _, mark := range marks {
		key := streamKey{mark.Sender, mark.Lane}
		known, ok := p.inherited[key]
		if in := p.byKey[key]; in != nil && in.epoch > mark.Epoch || mark.Epoch < known.Epoch {
			continue
		}
		// Without its mark a stream still loses nothing: its repeats are flagged.
		if ok || len(p.inherited) < 2*control.MaxStreams {
			p.inherited[key] = mark
		}
	}
	p.auditAt = p.Now + reminderGap*p.LinkTolerance
}

// auditMarks now and then asks after the streams whose marks are unclaimed, since
// their ends may have come before the marks, or never. The sender of a stream that
// is over answers with an end, and any other ignores a leave of no session.
func (p *Path) auditMarks() {
	if len(p.inherited) == 0 || p.Now < p.auditAt {
		return
	}
	p.auditAt = p.Now + reminderGap*p.LinkTolerance
	senders := map[wire.Tag]*control.Peer{}
	for _, peer := range p.Roster {
		senders[peer.Incarnation.Tag()] = peer
	}
	for _, mark := range inOrder(p.inherited) {
		switch sender := senders[mark.Sender]; {
		case sender == nil || sender.Gone:
			delete(p.inherited, streamKey{mark.Sender, mark.Lane})
		case sender.Linked:
			p.Wire.Send(sender, &wire.Leave{Session: wire.Session{Lane: mark.Lane}})
		}
	}
}

func (p *Path) disinherit(peer *control.Peer) {
	maps.DeleteFunc(p.inherited, func(key streamKey, _ wire.Mark) bool { return key.sender == peer.Incarnation.Tag() })
}
