// Package fastpath is all that happens per data frame. One engine serves groups
// and connections, since a connection is a stream with one member that can move.
//
//	send      cuts messages into frames, keeps them, and repairs losses
//	receive   puts frames in order, delivers their messages, and says what is missing
//	recovery  brings a group's members level when its sender dies, for the next
//	memory    shares out the memory for large messages, and frames
//
// None of it does I/O or reads a clock. It is internal to a node, and not safe for
// concurrent use.
package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/receive"
	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

type (
	sending   = send.Side
	receiving = receive.Side
)

// A Path holds the streams of one node. What concerns only one direction goes
// straight to that side.
type Path struct {
	*control.Env
	*sending
	*receiving
	// The role and term as last acted on.
	role wire.Role
	term uint32
}

// New returns the fast path of the node with that environment.
func New(env *control.Env) *Path {
	p := &Path{Env: env, sending: send.New(env)}
	p.receiving = receive.New(env, p.Deposed)
	return p
}

// Record takes a record about a stream.
func (p *Path) Record(from *control.Peer, record wire.Record) {
	switch r := record.(type) {
	case *wire.Holdings: // a group's members need no links with each other
		p.Agreements.Holdings(from, r)
	case *wire.Fetch:
		p.Agreements.Fetch(from, r)
	default:
		if from.Linked {
			p.sending.Record(from, record)
			p.receiving.Record(from, record)
		}
	}
}

// Run does what is due, and what the turn's frames and commands made possible.
func (p *Path) Run() {
	p.receiving.Run()
	p.sending.Run()
}

// Deadline returns when Run is next due.
func (p *Path) Deadline() time.Duration { return min(p.sending.Deadline(), p.receiving.Deadline()) }

// PeerChanged implements [control.FastPath].
func (p *Path) PeerChanged(peer *control.Peer) {
	p.sending.PeerChanged(peer)
	p.receiving.PeerChanged(peer)
}

// RouteChanged implements [control.FastPath].
func (p *Path) RouteChanged(route *control.Route) {
	p.sending.RouteChanged(route)
	p.receiving.RouteChanged(route)
}

// StatusChanged implements [control.FastPath].
func (p *Path) StatusChanged() {
	role, term := p.Self.Status.Role, p.Self.Status.Term.Counter()
	if role.HoldsTerm() != p.role.HoldsTerm() {
		p.Revoke()
	}
	if role != p.role || term != p.term {
		p.role, p.term = role, term
		p.RoleChanged()
	}
}

// Streams describes every stream that is sent or received.
func (p *Path) Streams() []inspect.Stream {
	return append(append([]inspect.Stream{}, p.sending.Streams()...), p.receiving.Streams()...)
}

// Held returns how many frames, and bytes of message memory, all streams hold.
func (p *Path) Held() (frames, bytes int) {
	frames, bytes = p.sending.Budget.Held()
	moreFrames, moreBytes := p.receiving.Budget.Held()
	return frames + moreFrames, bytes + moreBytes
}
