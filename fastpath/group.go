package fastpath

import (
	"errors"
	"fmt"
	"slices"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A membership is why a processor is in a group.
type membership struct {
	byName, byNode bool
	// admitted is set once it has joined. Until then it is awaited, and from
	// then on what it misses is lost.
	admitted bool
}

func (m *membership) named() bool { return m.byName || m.byNode }

func (m *member) up() bool { return m.peer != nil && m.peer.Up }

// required reports whether a member ought to be joined. A logical node stands
// for those of its processors that are up, and for at least one.
func (m *member) required() bool {
	if m.byName || !m.byNode {
		return m.byName
	}
	mate := m.sender.byAddr[m.addr.Mate()]
	return m.up() || mate == nil || !mate.up()
}

func (m *member) awaited() bool {
	if m.admitted || !m.required() {
		return false
	}
	mate := m.sender.byAddr[m.addr.Mate()]
	return m.byName || m.up() || mate == nil || !mate.admitted
}

// ChangeMembers adds members to a group, and removes others. A new one starts
// at the next message to be framed when it accepts. What a removed one had not
// consumed is no loss.
func (s *Sender) ChangeMembers(add, remove []wire.Addr) error {
	switch {
	case s.err != nil:
		return s.err
	case s.group == 0:
		return errors.New("midplane: only a group has members")
	case len(s.members)+len(add) > 2*control.MaxPeers:
		return fmt.Errorf("%w: a group names at most %d processors", control.ErrLimit, 2*control.MaxPeers)
	}
	for _, addr := range add {
		s.name(addr, true)
	}
	for _, addr := range remove {
		s.name(addr, false)
	}
	s.dismissUnnamed()
	if s.started {
		s.needLinks()
	}
	s.publish()
	s.wake()
	return nil
}

func (s *Sender) dismissUnnamed() {
	s.members = slices.DeleteFunc(s.members, (*member).dismiss)
	s.dismissing = slices.ContainsFunc(s.members, func(m *member) bool { return !m.named() })
}

// dismiss ends the session of a member that is no longer named, and reports
// whether it can be forgotten.
func (m *member) dismiss() bool {
	if m.named() {
		return false
	}
	m.admitted, m.dropped, *m.loss = false, false, loss{}
	if m.state != absent {
		m.drop(wire.ReasonRemoved)
	}
	if !m.ending {
		delete(m.sender.byAddr, m.addr)
	}
	return !m.ending
}

func (s *Sender) name(addr wire.Addr, named bool) {
	if addr.IsProcessor() {
		s.member(addr).byName = named
		return
	}
	for _, processor := range addr.Processors() {
		s.member(processor).byNode = named
	}
}

// member returns the member at addr, making it if need be.
func (s *Sender) member(addr wire.Addr) *member {
	m := s.byAddr[addr]
	if m == nil {
		m = &member{sender: s, addr: addr, peer: s.path.Peers[addr], loss: new(loss)}
		s.members, s.byAddr[addr] = append(s.members, m), m
	}
	return m
}

// memberState brings the members' losses up to date, and returns the bits of
// the state word that depend on the members.
func (s *Sender) memberState() uint32 {
	state := control.StateComplete
	for _, m := range s.members {
		if m.state != joined && s.group != 0 && !s.is(control.StateEnded) {
			m.noteAbsence()
			if m.awaited() {
				state &^= control.StateComplete
			}
		}
		if !m.loss.span(s.framer.nextID).Empty() {
			state |= control.StateLossy
		}
	}
	return state
}

// noteAbsence counts what is sent as lost to an absent member, if it is due it.
func (m *member) noteAbsence() {
	// A processor that is down leaves its node to the mate, once that has joined.
	mate := m.sender.byAddr[m.addr.Mate()]
	if m.admitted && (m.required() || m.byNode && !mate.admitted) {
		m.loss.start(max(m.consumed, m.loss.stoppedAt), m.whyAbsent())
	} else {
		m.loss.stop(m.sender.framer.nextID)
	}
}

// dropLaggards drops the members that alone keep a message for too long.
func (s *Sender) dropLaggards() {
	if s.spec.MaxLag == 0 || s.replay.segments.Len() == 0 {
		return
	}
	oldest := s.replay.at(s.replay.base)
	if at := after(oldest.cutAt, s.spec.MaxLag); s.path.Now < at {
		s.dueBy(at)
		return
	}
	if !slices.ContainsFunc(s.members, func(m *member) bool { return m.state == joined && m.consumed >= oldest.end }) {
		return
	}
	for _, m := range s.members {
		if m.state == joined && m.consumed < oldest.end {
			m.drop(wire.ReasonLagging)
		}
	}
}
