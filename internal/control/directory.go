package control

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/midplane-net/midplane/wire"
)

// A Directory is what a node knows of the chassis. The slow path writes it.
type Directory struct {
	// Self is this processor. It is its own peer, and always linked.
	Self *Peer
	// Peers holds the trusted incarnation of each processor.
	Peers map[wire.Addr]*Peer
	// Roster lists Peers by address, so that no order depends on a map's.
	Roster []*Peer
	// Lease is the time until which this processor may act as active.
	Lease time.Duration
	// MateTerm is the counter of the highest term that the mate is known to have held.
	MateTerm uint32
}

// An Endpoint is where to send on one plane. Only that plane can read it. The
// zero Endpoint is every processor there.
type Endpoint [24]byte

// Endpoints are where to send on each plane.
type Endpoints [wire.MaxPlanes]Endpoint

// Everyone is the whole chassis.
var Everyone Endpoints

// A Peer is one incarnation of a processor that has answered a challenge.
type Peer struct {
	Addr        wire.Addr
	Incarnation wire.Incarnation
	Seals       wire.Seals
	Endpoints   Endpoints
	MTU         int
	HangTimeout time.Duration
	Abilities   wire.Abilities
	Release     string
	Keys        []wire.Fingerprint
	Status      wire.Status
	Route       *Route
	Names       Names

	Up     bool // heard from lately
	Linked bool
	Gone   bool // shut down or replaced, for good

	// Heard counts its fresh, authentic frames. Whoever accepts one adds to it.
	Heard uint64

	// Newest holds the highest counter accepted for each kind of frame outside a
	// stream. An older hello or datagram is refused, so that replay and reordering
	// both become plain loss.
	Newest [wire.KindHello + 1]wire.Seq
	// Window admits control frames, also those that were overtaken. Only acks,
	// naks and polls ever arrive out of order, and only among themselves. ControlSeq
	// is the counter of the frame whose records the paths are being given.
	Window     ReplayWindow
	ControlSeq wire.Seq
	// AckTime is the fast path's: how long its ACKs have been taking, on average.
	AckTime time.Duration
	// Draft is the engine's: the records that wait for the end of the turn.
	Draft []byte
}

// Can reports whether the peer's release has an ability.
func (p *Peer) Can(ability wire.Abilities) bool { return p.Abilities&ability != 0 }

// Describe returns the peer's release and its keys, for people.
func (p *Peer) Describe() (release, keys string) {
	return cmp.Or(p.Release, FirstRelease), strings.Trim(fmt.Sprintf("%08x", p.Keys), "[]")
}

// Accept reports whether an authentic frame outside any stream is the newest of
// its kind, and then counts it.
func (p *Peer) Accept(kind wire.Kind, seq wire.Seq) bool {
	if !p.Newest[kind].Before(seq) {
		return false
	}
	p.Newest[kind] = seq
	p.Heard++
	return true
}

// Fenced reports whether what the peer sent under that authority is to be
// refused, because its term is over.
func (p *Peer) Fenced(a wire.Authority) bool {
	switch {
	case !a.Active, a.Term > p.Route.Term.Counter():
		return false
	case p.Route.Term.HeldBy(p.Addr):
		return p.Status.Term < p.Route.Term // a restart that has forgotten its term
	}
	return p.Route.Vouched == 0 || a.Term < p.Route.Vouched
}

// Announced reports whether the term of that authority has been accepted. A
// frame that has overtaken its sender's announcement must wait for it.
func (p *Peer) Announced(a wire.Authority) bool {
	return !a.Active || wire.NewTerm(a.Term, p.Addr) <= p.Route.Term
}

// A Route is what a node believes of one logical node.
type Route struct {
	// Active is the processor to try as the active. It is only a belief: a
	// stream moves when a processor accepts it in that role.
	Active wire.Addr
	// Parked is set while a planned switchover is under way.
	Parked bool
	// Term is the highest that its holder has announced here, and Vouched the
	// holder's word on its mate's tails.
	Term    wire.Term
	Vouched uint32
	// GuessAt is the slow path's: when it may next try the other mate on a guess.
	GuessAt time.Duration
}

// Resolve returns the processor to try for an address of the route's node.
func (r *Route) Resolve(target wire.Addr) wire.Addr {
	switch target {
	case target.Node(), wire.Any:
		return r.Active
	case target.Standby():
		return r.Active.Mate()
	}
	return target
}
