package slowpath

import (
	"cmp"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// guessGap spaces the tries of each mate in turn while neither says that it is
// active. Without it their refusals would bounce a stream at the network's pace.
const guessGap = 5 * time.Millisecond

// routes keeps each [control.Route] right. Only a term's holder can raise a
// route's term; everything else merely suggests where to try.
type routes struct {
	*Path
	parked []parking // the earliest first
}

// of returns the route to a processor's logical node. Only peers hold it, so it
// lasts as long as either mate is known.
func (rs *routes) of(addr wire.Addr) *control.Route {
	if peer := cmp.Or(rs.Peers[addr], rs.Peers[addr.Mate()]); peer != nil {
		return peer.Route
	}
	return &control.Route{Active: addr.WithSide(1)}
}

// A parking is a logical node that is switching over.
type parking struct {
	route *control.Route
	next  wire.Addr // the standby at the time
	until time.Duration
}

// observe takes a processor's word on itself. With steer unset, it does not
// change where traffic goes.
func (rs *routes) observe(peer *control.Peer, status wire.Status, steer bool) {
	if int32(status.Version-peer.Status.Version) < 0 || status.Term > lastTerm {
		return
	}
	changed := status.Role != peer.Status.Role || status.Role.HoldsTerm() && status.Term != peer.Status.Term
	peer.Status = status
	if changed && peer != rs.Self {
		rs.event(inspect.PeerRoleChanged, peer, "")
	}

	route := peer.Route
	current := status.Role.HoldsTerm() && status.Term >= route.Term && status.Term.HeldBy(peer.Addr)
	if current {
		route.Term, route.Vouched = status.Term, status.Tails
	}
	switch other := rs.Peers[peer.Addr.Mate()]; {
	case !steer:
	case current:
		rs.point(route, peer.Addr, route.Parked && status.Switching, changed)
	case route.Active == peer.Addr && (!peer.Linked || other != nil && other.Linked) && (changed || rs.Now >= route.GuessAt):
		route.GuessAt = rs.Now + guessGap
		rs.point(route, peer.Addr.Mate(), route.Parked, changed)
	case changed:
		rs.Fast.RouteChanged(route)
	}

	if peer.Addr == rs.Addr.Mate() {
		rs.election.mateSpoke(peer)
	}
}

// point sets a route, and has streams try it if it is new or if told to anyway.
func (rs *routes) point(route *control.Route, active wire.Addr, parked, anyway bool) {
	if route.Parked && !parked {
		rs.parked = slices.DeleteFunc(rs.parked, func(p parking) bool { return p.route == route })
	}
	if anyway || route.Active != active || route.Parked != parked {
		route.Active, route.Parked = active, parked
		rs.Fast.RouteChanged(route)
	}
}

// park holds traffic for a node whose active has announced a switchover.
func (rs *routes) park(active *control.Peer) {
	route := active.Route
	if !route.Parked && active.Status.Switching && active.Status.Term == route.Term {
		route.Parked = true
		rs.parked = append(rs.parked, parking{route, active.Addr.Mate(), rs.Now + rs.LinkTolerance/2})
	}
}

// restored has streams try again: those that the active refused while it was
// switching over are welcome now, even though the route may be the same.
func (rs *routes) restored(active *control.Peer) {
	if rs.Uses(control.ByRestore) {
		rs.Fast.RouteChanged(active.Route)
	}
}

// lost moves a route away from a processor that can no longer be reached.
func (rs *routes) lost(peer *control.Peer) {
	if route := peer.Route; route.Active == peer.Addr && rs.Uses(control.ByLinkBreak) {
		rs.point(route, peer.Addr.Mate(), false, false)
	}
}

func (rs *routes) run() {
	for rs.Now >= rs.deadline() {
		expired := rs.parked[0]
		rs.point(expired.route, expired.next, false, false)
	}
}

func (rs *routes) deadline() time.Duration {
	if len(rs.parked) == 0 || !rs.Uses(control.ByParkTimer) {
		return control.Never
	}
	return rs.parked[0].until
}
