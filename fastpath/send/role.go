package send

import (
	"errors"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A stream is bound to the active role once its processor holds that. It ends if
// the role is lost. After a planned switchover it is retired instead, and goes on
// as a tail. The new active's stream to the same address starts only when the tail
// is consumed, so receivers need do nothing to get the old active's messages first.
type binding struct {
	authority wire.Authority // for each new frame
	since     uint32         // the counter of the term in which it was bound
	order     order
	asking    control.Retry
	// unconfirmed is set while the authority is that of an earlier life.
	unconfirmed bool
}

// An order is how far a stream has come in waiting for the tails before it.
type order uint8

const (
	inOrder     order = iota
	behindOwn         // tails of this processor's earlier terms
	behindMates       // and those of its mate, which it asks
)

const tailRetryBase = 250 * time.Microsecond

// An address is a name and, unless it is a group's, a target.
type address struct {
	name   string
	target wire.Addr
}

func (s *Sender) address() address { return address{s.spec.Name, s.spec.Target} }

func (s *Sender) retired() bool { return s.is(control.StateRetired) }

// suspended reports whether the stream is bound to a role that is in doubt.
func (s *Sender) suspended() bool {
	return s.authority.Active && !s.retired() && s.side.Now >= s.side.Lease
}

// bindToRole takes the processor's present role and term.
func (s *Sender) bindToRole() {
	status := s.side.Self.Status
	s.authority = wire.Authority{Active: status.Role.HoldsTerm() && !s.spec.Roleless, Term: status.Term.Counter()}
	if s.save(); !s.authority.Active {
		return
	}
	s.binding = binding{authority: s.authority, since: s.authority.Term}
	if _, unordered := s.owner.(*datagrams); unordered {
		return
	}
	if s.order = behindOwn; status.Tails != 0 {
		s.order = behindMates
	}
}

// rebind is bindToRole for a stream that had that authority in an earlier life. If it
// was the active's, it waits to go on as that, unless the mate has been active since.
func (s *Sender) rebind(was wire.Authority) {
	switch side, status := s.side, s.side.Self.Status; {
	case was.Active && (side.MateTerm > was.Term || status.Term.HeldBy(side.Addr.Mate())):
		s.authority = was
		s.end(control.ErrNotActive)
	case was.Active && !status.Role.HoldsTerm():
		s.binding = binding{authority: was, unconfirmed: true}
	default:
		s.bindToRole()
		s.wake()
	}
}

// RoleChanged follows a change of this processor's role or term.
func (side *Side) RoleChanged() {
	status := side.Self.Status
	for _, s := range side.senders {
		switch {
		case s.retired() || s.phase == ended || s.dormant():
		case s.unconfirmed:
			s.rebind(s.authority)
		case s.authority.Active == status.Role.HoldsTerm() || s.spec.Roleless:
			s.authority.Term = status.Term.Counter()
			s.save()
			s.wake()
		case status.Role.HoldsTerm():
			s.bindToRole()
		default:
			s.end(control.ErrNotActive)
		}
	}
}

// Deposed reports whether the stream in that lane was cut short by the loss of its role.
func (side *Side) Deposed(lane wire.Lane) bool {
	s := side.byLane[lane]
	return s != nil && errors.Is(s.err, control.ErrNotActive) && !s.retired()
}

// followsTails reports whether every older stream to the address is finished.
func (s *Sender) followsTails() bool {
	if s.order == inOrder {
		return true
	}
	side := s.side
	mate := side.Peers[side.Addr.Mate()]
	if s.order == behindMates && (mate == nil || !mate.Linked || mate.Status.Tails == 0) {
		s.order = behindOwn
	}
	if s.order == behindOwn && !side.hasTail(s.address(), s.since) {
		s.order = inOrder
		return true
	}
	if s.asking.Due(side.Now, tailRetryBase, silenceRetryLimit) && s.order == behindMates {
		side.Wire.Send(mate, &wire.Tail{Lane: s.lane, Name: s.spec.Name, Target: s.spec.Target, Term: s.since})
	}
	s.dueBy(s.asking.At)
	return false
}

func (side *Side) hasTail(to address, before uint32) bool {
	return slices.ContainsFunc(side.tails[to], func(s *Sender) bool { return s.since < before })
}

func (side *Side) tailRecord(from *control.Peer, t *wire.Tail) {
	switch s := side.byLane[t.Lane]; {
	case from.Addr != side.Addr.Mate():
	case !t.Clear:
		if t.Clear = !side.hasTail(address{t.Name, t.Target}, t.Term); t.Clear {
			side.Wire.Send(from, t)
		}
	case s != nil:
		s.order = min(s.order, behindOwn)
		s.wake()
	}
}

// Retire implements [control.FastPath].
func (side *Side) Retire() {
	for _, s := range side.senders {
		if !s.authority.Active || s.retired() || s.phase == ended || s.dormant() {
			continue
		}
		s.state |= control.StateRetired
		s.shut(control.ErrNotActive)
		if side.tails[s.address()] = append(side.tails[s.address()], s); s.idle() {
			s.end(s.err)
		}
		s.publish()
	}
}

func (side *Side) forgetTail(s *Sender) {
	to := s.address()
	if side.tails[to] = control.Without(side.tails[to], s); len(side.tails[to]) == 0 {
		delete(side.tails, to)
	}
}

// OldestTail implements [control.FastPath].
func (side *Side) OldestTail() (oldest uint32) {
	for _, tails := range side.tails {
		for _, s := range tails {
			if oldest == 0 || s.since < oldest {
				oldest = s.since
			}
		}
	}
	return oldest
}
