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
//	                                  | ^  ^---------rejoins---------' ^
//	               a daemon restarts  v | rejoins                      |
//	                                returning --------too late---------'
type membership uint8

const (
	awaited   membership = iota // a first send, or an Add, waits for it
	admitted                    // what it misses is lost
	dropped                     // likewise, and its return is news
	returning                   // its messages are kept for it, though it has no session
)

// A groupMember is what a group adds to a member.
type groupMember struct {
	membership membership
	// These are why it is in the group. Once the directory has listed it, it stays to
	// be told of the end, and listed says whether it is a member now.
	byName, byNode, byDirectory, listed bool
	awaitedSince                        time.Duration // or returning
	reached                             uint64        // messages below it may have reached it in earlier sessions
	// These are what its ACKs said.
	subscribers uint8
	returns     bool
}

func (m *member) named() bool { return m.byName || m.byNode || m.byDirectory }

// wanted reports whether the member is to be offered a session.
func (m *member) wanted() bool { return m.byName || m.byNode || m.listed || m.membership == returning }

func (m *member) up() bool { return m.peer != nil && m.peer.Up }

// required reports whether a member ought to be joined. A logical node stands for
// those of its processors that are up, or else for those that have been known.
func (m *member) required() bool {
	if m.byName || m.listed || !m.byNode {
		return m.byName || m.listed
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
	case len(s.members)+len(add) > control.MaxMembers:
		return fmt.Errorf("%w: a group names at most %d processors", control.ErrLimit, control.MaxMembers)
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
	s.save()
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

// waiveAbsent has a group whose members can catch up begin without the absent, and an
// open group go on without a subscriber that does not join. It reports whether such a
// one is yet to be waited for.
func (g *group) waiveAbsent() (arriving bool) {
	begun, catchesUp := g.is(control.StateOpen), g.spec.Resume || g.spec.Snapshots != 0
	if !g.spec.Open && (begun || !catchesUp) {
		return false
	}
	for _, m := range g.members {
		switch {
		case m.membership == returning:
		case !m.holdsUp() || !m.listed && (begun || !catchesUp):
			m.awaitedSince = 0
		case m.peer != nil && !m.peer.Up || begun && m.reason != wire.ReasonNone || g.outwaited(m, g.side.LinkTolerance*9/10):
			m.membership = admitted
		default:
			arriving = true
		}
	}
	return arriving
}

// outwaited reports whether a member has been waited for for that long. One that is
// busy, as with the end of the last stream, has the stall time. Otherwise an open
// group waits no longer than a member may lag.
func (g *group) outwaited(m *member, patience time.Duration) bool {
	if g.spec.MaxLag != 0 && g.spec.Open {
		patience = min(patience, g.spec.MaxLag)
	}
	if m.reason == wire.ReasonBusy && m.linked() {
		patience = max(patience, g.spec.Stall)
	}
	m.awaitedSince = cmp.Or(m.awaitedSince, g.side.Now)
	return g.reached(control.After(m.awaitedSince, patience))
}

// enrol makes an open group's members of whoever subscribes.
func (g *group) enrol() {
	g.relist = false
	for _, peer := range g.side.Roster {
		if peer.Lists(g.spec.Name, true) && (len(g.members) < control.MaxMembers || g.byAddr[peer.Addr] != nil) {
			g.member(g, peer.Addr).byDirectory = true
		}
	}
	for _, m := range g.members {
		listed := m.byDirectory && m.peer != nil && m.peer.Lists(g.spec.Name, true)
		if listed && !m.listed {
			if !m.wanted() && !m.inSession() {
				m.membership, m.reason, m.awaitedSince = awaited, wire.ReasonNone, 0
			}
			g.side.Slow.NeedLinks(m.addr.Node())
			m.retryNow()
		}
		m.listed = listed
	}
}

// ignorant reports whether an open group that has yet to begin should wait for the
// names of a processor that was only just found.
func (g *group) ignorant() bool {
	unknown := g.spec.Open && !g.is(control.StateOpen) && (g.side.Self.Status.Role == wire.Starting ||
		slices.ContainsFunc(g.side.Roster, func(p *control.Peer) bool { return p.Up && p.Names.Version < p.Names.Announced }))
	if g.ignorantSince = cmp.Or(g.ignorantSince, g.side.Now); !unknown || g.side.Now >= g.ignorantSince+g.side.LinkTolerance {
		return false
	}
	g.dueBy(g.side.Now + retryBase)
	return true
}

// expect keeps a member's messages for it, from the first that it has not consumed.
func (g *group) expect(m *member) {
	m.membership, m.awaitedSince = returning, 0
	m.received = g.replay.consumedThrough(m.consumed)
}

// writeOff follows the end of a session, or of the wait for a member's return.
func (g *group) writeOff(m *member) {
	lost := wire.Span{First: m.consumed, End: max(g.framer.nextID, g.inherited)}
	m.loss.add(lost, m.whyBehind())
	if m.membership = awaited; g.is(control.StateOpen) {
		m.membership = dropped
	}
	if unsubscribed := !m.byName && !m.byNode && m.reason == wire.ReasonNoReceiver; !unsubscribed || !lost.Empty() {
		g.event(inspect.MemberDropped, m.addr, m.whyBehind().String())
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
	switch {
	case from != joined || !m.named():
	case m.reason == wire.ReasonRestarted && m.returns && g.is(control.StateOpen):
		g.expect(m)
	default:
		g.writeOff(m)
	}
}

func (g *group) review() uint32 {
	state := control.StateComplete
	for _, m := range g.members {
		switch {
		case g.phase == ended || m.membership == returning:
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
	if state&control.StateComplete != 0 && g.informed && !g.resumption.Recalling() {
		state |= control.StateOpen
	}
	return state
}

// noteAbsence counts what is sent as lost to an absent member, if it is due it.
func (g *group) noteAbsence(m *member) {
	if m.membership != awaited && m.membership != returning && m.required() && g.is(control.StateOpen) {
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
