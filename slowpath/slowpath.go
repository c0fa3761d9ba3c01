// Package slowpath decides who is there and who is active. It is several small
// machines, one to a file:
//
//	discovery.go   finds processors, and trusts them once they answer a challenge
//	link.go        sets up links, keeps them alive and breaks them
//	route.go       tracks which processor of each logical node to send to
//	names.go       keeps the directory of who receives what
//	prober.go      tells whether one processor is alive
//	election.go    holds this processor's role and term
//	matewatch.go   watches the mate, and decides on a takeover
//	witness.go     probes an active on behalf of its standby
//	switchover.go  hands the role over on purpose
//
// The package does no I/O and reads no clock. It is internal to a node, and
// not safe for concurrent use.
package slowpath

import (
	"encoding/hex"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// firstRetry is the wait before a signal that awaits an answer is first repeated.
const firstRetry = time.Millisecond

// A Path is the slow path of one node.
type Path struct {
	*control.Env
	carrier bool
	started bool // has had a turn
	ticks   int
	tickAt  time.Duration

	discovery  discovery
	links      links
	routes     routes
	names      names
	election   election
	mateWatch  mateWatch
	witness    witness
	switchover switchover

	outgoing wire.Signal // reused, since Send makes it escape
}

// New returns the slow path of the node with that environment, whose Self it
// enters in the directory.
func New(env *control.Env) *Path {
	p := &Path{Env: env, tickAt: env.Now}
	p.Self.Up, p.Self.Linked = true, true
	p.Self.Route = &control.Route{Active: p.Addr.WithSide(1)}
	p.Peers = map[wire.Addr]*control.Peer{p.Addr: p.Self}
	p.Roster = []*control.Peer{p.Self}

	p.discovery = discovery{Path: p, nonce: p.nonce()}
	p.links = links{Path: p, byAddr: map[wire.Addr]*link{}, retryAt: control.Never}
	p.routes = routes{Path: p}
	p.names = names{Path: p, retryAt: control.Never}
	p.election = election{Path: p, turnAt: env.Now}
	p.mateWatch = mateWatch{Path: p}
	p.witness = witness{Path: p}
	p.switchover = switchover{Path: p}
	return p
}

// BeginTurn must come before anything else in a turn, so that an active that
// was paused does nothing as one before it has noticed.
func (p *Path) BeginTurn(carrier bool) {
	if carrier != p.carrier {
		p.carrier = carrier
		p.discovery.carrierChanged()
		p.mateWatch.carrierChanged()
	}
	p.election.beginTurn()
	p.started = true
}

// Run does what is due.
func (p *Path) Run() {
	if p.Now >= p.tickAt {
		p.ticks, p.tickAt = p.ticks+1, p.Now+p.Tick()
		p.election.tick(p.links.tick())
		p.discovery.tick()
	}
	p.discovery.run()
	p.links.run()
	p.routes.run()
	p.names.run()
	p.switchover.run()
	p.election.run()
	p.mateWatch.run()
	p.witness.run()
}

// Deadline returns when Run is next due.
func (p *Path) Deadline() time.Duration {
	return min(p.tickAt, p.discovery.deadline(), p.links.retryAt, p.names.retryAt, p.routes.deadline(),
		p.election.deadline(), p.mateWatch.deadline(), p.witness.deadline(), p.switchover.deadline())
}

// Record takes a record from a trusted peer. Of those about streams, a join
// matters here, because it carries its sender's status.
func (p *Path) Record(from *control.Peer, record wire.Record) {
	if from == p.Self {
		return
	}
	switch r := record.(type) {
	case *wire.Signal:
		p.signalled(from, r)
	case *wire.Join:
		p.routes.observe(from, r.Status, true)
	case *wire.Names:
		p.names.told(from, r)
	case *wire.NamesAck:
		p.names.confirmed(from, r.Version)
	case *wire.Handover:
		if from.Addr == p.Addr.Mate() {
			p.routes.observe(from, r.Status, true)
			p.switchover.page(r)
		}
	}
}

func (p *Path) signalled(from *control.Peer, s *wire.Signal) {
	if s.Kind == wire.SignalGoodbye {
		p.discovery.retire(from, "shut down")
		p.mateWatch.saidGoodbye(from)
		return
	}
	p.links.heard(from)
	p.election.learn(s.Accepted, s.HolderLive)
	p.routes.observe(from, s.Status, p.corrects(s.Kind))
	switch s.Kind {
	case wire.SignalOpen, wire.SignalAccept, wire.SignalConfirm, wire.SignalKeepalive, wire.SignalRestoreAck:
		p.links.signalled(from, s)
	case wire.SignalRoleProbe:
		if wire.Role(s.ID) != p.Self.Status.Role {
			p.signal(from, wire.SignalRoleUpdate, 0)
		}
	case wire.SignalSwitch:
		p.routes.park(from)
	case wire.SignalRestore:
		p.routes.restored(from)
		p.signal(from, wire.SignalRestoreAck, s.ID)
	case wire.SignalPing:
		p.mateWatch.pinged(from)
		p.signal(from, wire.SignalPong, s.ID)
	case wire.SignalPong:
		p.election.ponged(from, s.ID)
		p.mateWatch.ponged(from, s.ID)
		p.witness.ponged(from, s.ID)
	case wire.SignalInquire:
		p.witness.inquired(from, s.ID)
	case wire.SignalHeard, wire.SignalUnheard:
		p.mateWatch.testified(from, s.ID, s.Kind == wire.SignalHeard)
	case wire.SignalRequest, wire.SignalBegin, wire.SignalReadyAck, wire.SignalRefuse:
		if from.Addr == p.Addr.Mate() {
			p.switchover.signalled(s)
		}
	case wire.SignalRoleUpdate, wire.SignalGoodbye:
	}
}

// corrects reports whether the status in a signal of that kind may move a route.
func (p *Path) corrects(kind wire.SignalKind) bool {
	switch kind {
	case wire.SignalOpen, wire.SignalAccept, wire.SignalConfirm:
		return p.Uses(control.ByHandshake)
	case wire.SignalKeepalive:
		return p.Uses(control.ByKeepalive)
	case wire.SignalRoleUpdate:
		return p.Uses(control.ByRoleUpdate) || p.Uses(control.ByRoleProbe)
	case wire.SignalRestore:
		return p.Uses(control.ByRestore)
	default:
		return p.Without == 0 // by the way, and no mechanism of its own
	}
}

// Echo takes the kernel's answer to a probe of the processor at target.
func (p *Path) Echo(target wire.Addr, seq wire.Seq) {
	p.mateWatch.echoed(target, seq)
	p.witness.echoed(target, seq)
}

// Goodbye tells every peer that this processor is shutting down.
func (p *Path) Goodbye() {
	p.signalAll(wire.SignalGoodbye, 0, func(peer *control.Peer) bool { return !peer.Gone })
}

// NeedLinks implements [control.SlowPath].
func (p *Path) NeedLinks(node wire.Addr) { p.links.need(node) }

// CorrectRole implements [control.SlowPath].
func (p *Path) CorrectRole(peer *control.Peer) {
	if peer != p.Self && p.Uses(control.ByRoleUpdate) {
		p.signal(peer, wire.SignalRoleUpdate, 0)
	}
}

// Alone implements [control.SlowPath].
func (p *Path) Alone() bool { return p.election.lonely > helloTicks }

// ProbeRole implements [control.SlowPath].
func (p *Path) ProbeRole(peer *control.Peer, assumed wire.Role) {
	if peer != p.Self && p.Uses(control.ByRoleProbe) {
		p.signal(peer, wire.SignalRoleProbe, uint64(assumed))
	}
}

func (p *Path) signal(to *control.Peer, kind wire.SignalKind, id uint64) {
	p.signalWhy(to, kind, id, "")
}

func (p *Path) signalWhy(to *control.Peer, kind wire.SignalKind, id uint64, reason string) {
	if to == nil || to.Gone {
		return
	}
	accepted, other := to.Route.Term, p.Peers[to.Addr.Mate()]
	p.outgoing = wire.Signal{
		Kind: kind, ID: id, Status: p.Self.Status, Reason: reason,
		Accepted:   accepted,
		HolderLive: other != nil && other.Up && other.Status.Role.HoldsTerm() && other.Status.Term == accepted,
	}
	p.Wire.Send(to, &p.outgoing)
}

// signalAll signals every other processor that is chosen.
func (p *Path) signalAll(kind wire.SignalKind, id uint64, chosen func(*control.Peer) bool) {
	for _, peer := range p.Roster {
		if peer != p.Self && chosen(peer) {
			p.signal(peer, kind, id)
		}
	}
}

// mate returns this processor's mate, or nil if it is unknown or gone.
func (p *Path) mate() *control.Peer { return p.present(p.Addr.Mate()) }

func (p *Path) present(addr wire.Addr) *control.Peer {
	if peer := p.Peers[addr]; peer != nil && !peer.Gone {
		return peer
	}
	return nil
}

// isWitness reports whether a peer is a live processor of another logical node.
func (p *Path) isWitness(peer *control.Peer) bool { return peer.Up && peer.Route != p.Self.Route }

func (p *Path) hasWitness() bool { return slices.ContainsFunc(p.Roster, p.isWitness) }

// nonce returns a random number other than zero.
func (p *Path) nonce() uint64 { return p.Rand.Uint64() | 1 }

func (p *Path) event(kind inspect.EventKind, about *control.Peer, reason string) {
	p.Host.Event(inspect.Event{Kind: kind, Addr: about.Addr, Role: about.Status.Role, Term: about.Status.Term.Counter(), Reason: reason})
}

// DescribePeers lists the other processors that are known.
func (p *Path) DescribePeers() []inspect.Peer {
	peers := []inspect.Peer{}
	for _, l := range p.links.all {
		release, keys := l.peer.Describe()
		peers = append(peers, inspect.Peer{
			Addr: l.peer.Addr, Incarnation: hex.EncodeToString(l.peer.Incarnation[:8]),
			Up: l.peer.Up, Role: l.peer.Status.Role, Term: l.peer.Status.Term.Counter(),
			Link: linkStateNames[l.state], MAC: p.Wire.Name(l.peer.Endpoints), MTU: l.peer.MTU,
			Release: release, Keys: keys,
		})
	}
	return peers
}
