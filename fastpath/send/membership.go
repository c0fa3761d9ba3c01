package send

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A membership is what a group owes a processor, whatever its session:
//
//	awaited --joins, or is waived--> admitted --its session ends--> dropped
//	                                     ^---------rejoins-------------'
type membership uint8

const (
	awaited  membership = iota // a first send, or an Add, waits for it
	admitted                   // what it misses is lost
	dropped                    // likewise, and its return is news
)

// A groupMember is what a group adds to a member.
type groupMember struct {
	membership     membership
	byName, byNode bool // why it is in the group
	awaitedSince   time.Duration
	reached        uint64 // messages below it may have reached it in earlier sessions
}

func (m *member) named() bool { return m.byName || m.byNode }

func (m *member) up() bool { return m.peer != nil && m.peer.Up }

// required reports whether a member ought to be joined. A logical node stands for
// those of its processors that are up, or else for those that have been known.
func (m *member) required() bool {
	if m.byName || !m.byNode {
		return m.byName
	}
	mate := m.sender.byAddr[m.addr.Mate()]
	return m.up() || mate == nil || !mate.up() && (m.peer != nil || mate.peer == nil)
}

// holdsUp reports whether the member is awaited, and has yet to answer.
func (m *member) holdsUp() bool {
	return m.membership == awaited && m.session != joined && m.session != recalled && m.required()
}

// ChangeMembers adds members to a group, and removes others. A new one starts
// at the next message to be framed when it accepts. What a removed one had not
// consumed is no loss.
func (s *Sender) ChangeMembers(add, remove []wire.Addr) error {
	g, ok := s.owner.(*group)
	switch {
	case s.err != nil:
		return s.err
	case !ok:
		return errors.New("midplane: only a group has members")
	case len(s.members)+len(add) > 2*control.MaxPeers:
		return fmt.Errorf("%w: a group names at most %d processors", control.ErrLimit, 2*control.MaxPeers)
	}
	for _, addr := range add {
		g.name(addr, true)
	}
	for _, addr := range remove {
		g.name(addr, false)
	}
	if g.dismissUnnamed(); s.started {
		s.needLinks()
	}
	s.publish()
	s.wake()
	return nil
}

func (g *group) name(addr wire.Addr, named bool) {
	if addr.IsProcessor() {
		g.member(g, addr).byName = named
		return
	}
	for _, processor := range addr.Processors() {
		g.member(g, processor).byNode = named
	}
}

// dismissUnnamed ends the sessions of removed members, and then forgets them.
func (g *group) dismissUnnamed() {
	g.dismissing = false
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if m.named() {
			return false
		}
		if m.membership, *m.loss = awaited, (loss{}); m.inSession() {
			g.drop(m, wire.ReasonRemoved)
		}
		if m.session == ending {
			g.dismissing = true
			return false
		}
		delete(g.byAddr, m.addr)
		return true
	})
}

// waiveAbsent has a group whose members can catch up begin without the absent.
// One that is busy, as with the end of the last stream, has the stall time.
func (g *group) waiveAbsent() {
	if g.is(control.StateOpen) || !g.spec.Resume && g.spec.Snapshots == 0 {
		return
	}
	for _, m := range g.members {
		if !m.holdsUp() {
			m.awaitedSince = 0
			continue
		}
		m.awaitedSince = cmp.Or(m.awaitedSince, g.side.Now)
		patience := g.side.LinkTolerance * 9 / 10
		if m.reason == wire.ReasonBusy && m.linked() {
			patience = max(patience, g.spec.Stall)
		}
		if m.peer != nil && !m.peer.Up || g.reached(control.After(m.awaitedSince, patience)) {
			m.membership = admitted
		}
	}
}

func (g *group) joined(m *member) {
	if m.membership == dropped {
		g.event(inspect.MemberRejoined, m.addr, "")
	}
	m.membership, m.reason = admitted, wire.ReasonNone
	g.state += control.StateChange
}

func (g *group) departed(m *member, from session) {
	if from >= offered {
		m.reached = math.MaxUint64 // it takes multicasts until it has said that it has left
	}
	if from != joined || !m.named() {
		return
	}
	m.loss.add(wire.Span{First: m.consumed, End: g.framer.nextID}, m.reason)
	if m.membership = awaited; g.is(control.StateOpen) {
		m.membership = dropped
	}
	g.event(inspect.MemberDropped, m.addr, m.reason.String())
}

func (g *group) review() uint32 {
	state := control.StateComplete
	for _, m := range g.members {
		switch {
		case g.phase == ended:
		case m.session == joined:
			if m.unread {
				state |= control.StateUnread
			}
		case m.holdsUp():
			state &^= control.StateComplete
			g.noteAbsence(m)
		default:
			// The other processor of a logical node is due its messages from when it is up.
			if m.membership == awaited && m.byNode && g.is(control.StateOpen) && g.byAddr[m.addr.Mate()].membership != awaited {
				m.membership = admitted
			}
			g.noteAbsence(m)
		}
		state |= g.announce(m.loss, m.addr)
	}
	if state&control.StateComplete != 0 && g.started && !g.resumption.Recalling() {
		state |= control.StateOpen
	}
	return state
}

// noteAbsence counts what is sent as lost to an absent member, if it is due it.
func (g *group) noteAbsence(m *member) {
	if m.membership != awaited && m.required() && g.is(control.StateOpen) {
		m.loss.start(m.consumed, m.whyBehind())
	} else {
		m.loss.stop(g.framer.nextID)
	}
}

func (g *group) lossAt(addr wire.Addr) *loss {
	if m := g.byAddr[addr]; m != nil {
		return m.loss
	}
	return nil
}
