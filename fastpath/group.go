package fastpath

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A membership is why a processor is in a group.
type membership struct {
	byName, byNode bool
	// Until it is admitted it is awaited, and from then on what it misses is lost.
	admitted     bool
	awaitedSince time.Duration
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
	return m.up() || mate == nil || !mate.up() && (m.peer != nil || mate.peer == nil)
}

// holdsUp reports whether a first send, or an Add, waits for the member.
func (m *member) holdsUp() bool {
	return !m.admitted && m.state != joined && !m.hasRecalled && m.required()
}

// waiveAbsent has a group whose members can catch up begin without the absent.
func (s *Sender) waiveAbsent() {
	if s.is(control.StateOpen) || !s.spec.Resume && s.spec.Snapshots == 0 {
		return
	}
	now := s.path.Now
	for _, m := range s.members {
		if !m.holdsUp() {
			m.awaitedSince = 0
			continue
		}
		m.awaitedSince = cmp.Or(m.awaitedSince, now)
		patience := s.path.LinkTolerance * 9 / 10
		if m.reason == wire.ReasonBusy && m.linked() {
			patience = max(patience, s.spec.Stall)
		}
		if at := after(m.awaitedSince, patience); now < at && (m.peer == nil || m.peer.Up) {
			s.dueBy(at)
		} else {
			m.admitted = true
		}
	}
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
		m = &member{sender: s, addr: addr, peer: s.path.Peers[addr], reached: s.framer.nextID, loss: new(loss)}
		s.members, s.byAddr[addr] = append(s.members, m), m
	}
	return m
}

// memberState brings the members' losses up to date, and returns the bits of
// the state word that depend on the members.
func (s *Sender) memberState() uint32 {
	state := control.StateComplete
	for _, m := range s.members {
		if s.group != 0 && !s.is(control.StateEnded) {
			if m.holdsUp() {
				state &^= control.StateComplete
			} else if !m.admitted && m.byNode && s.is(control.StateOpen) && s.byAddr[m.addr.Mate()].admitted {
				m.admitted = true
			}
			if m.state != joined {
				m.noteAbsence()
			} else if m.unread {
				state |= control.StateUnread
			}
		}
		if m.announceLoss(); !m.loss.span(s.framer.nextID).Empty() {
			state |= control.StateLossy
		}
	}
	return state
}

// noteAbsence counts what is sent as lost to an absent member, if it is due it.
func (m *member) noteAbsence() {
	if s := m.sender; m.admitted && m.required() && s.is(control.StateOpen) {
		m.loss.start(max(m.consumed, m.loss.stoppedAt), m.whyAbsent())
	} else {
		m.loss.stop(s.framer.nextID)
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
