package slowpath

import (
	"cmp"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Silence is counted in ticks of the detection timer, not in time, so that a
// node that was itself paused blames nobody. A tick is at most a tenth of the tolerance.
const (
	keepaliveTicks = 2
	// breakTicks allows for the keepalive before an outage and the one after, so
	// that no outage shorter than the tolerance breaks a link.
	breakTicks = 14
	// absentTicks is for a peer with no link, which sends only hellos.
	absentTicks = 3*helloTicks + 5
	// After abandonTicks, only hearing from a peer restarts its handshake.
	abandonTicks = 100
)

type linkState uint8

const (
	unlinked linkState = iota
	opening            // sent open
	accepted           // sent accept
	linked
)

var linkStateNames = [...]string{"none", "opening", "accepted", "up"}

// A link is what is kept about one other processor. A peer's signals arrive in
// order or not at all, so an open on a link that is up is never a late copy: it
// means that the other end has broken the link.
type link struct {
	peer        *control.Peer
	state       linkState
	retry       control.Retry
	owesRestore bool
	wanted      bool // it is opened again whenever it breaks
	reader      reader

	heard  uint64 // the peer's count at the last tick
	silent int    // ticks
}

type links struct {
	*Path
	all     []*link // by address
	byAddr  map[wire.Addr]*link
	retryAt time.Duration
}

func (ls *links) add(peer *control.Peer, wanted bool) {
	l := &link{peer: peer, wanted: wanted}
	at, _ := slices.BinarySearchFunc(ls.all, l, func(a, b *link) int { return cmp.Compare(a.peer.Addr, b.peer.Addr) })
	ls.all, ls.byAddr[peer.Addr] = slices.Insert(ls.all, at, l), l
	ls.heard(peer)
	if wanted {
		ls.enter(l, opening)
	}
}

func (ls *links) remove(peer *control.Peer) {
	ls.all = slices.DeleteFunc(ls.all, func(l *link) bool { return l.peer == peer })
	delete(ls.byAddr, peer.Addr)
}

// wanted reports whether to link to a processor that appears at addr.
func (ls *links) wanted(addr wire.Addr) bool {
	l := cmp.Or(ls.byAddr[addr], ls.byAddr[addr.Mate()])
	return addr == ls.Addr.Mate() || l != nil && l.wanted
}

// need links to both processors of a node, for as long as either is known. Of a
// node that is not known nothing is kept: its streams ask again when it appears.
func (ls *links) need(node wire.Addr) {
	for _, addr := range node.Processors() {
		l := ls.byAddr[addr]
		if l == nil || l.wanted {
			continue
		}
		if l.wanted = true; l.state == unlinked && !l.peer.Gone {
			ls.enter(l, opening)
		}
	}
}

func (ls *links) enter(l *link, state linkState) {
	l.state, l.retry, l.owesRestore = state, control.Retry{}, false
	ls.retryAt = ls.Now
}

// heard notes a fresh frame from a peer.
func (ls *links) heard(peer *control.Peer) {
	l := ls.byAddr[peer.Addr]
	l.silent = 0
	if peer.Up {
		return
	}
	peer.Up = true
	l.retry, ls.retryAt = control.Retry{}, ls.Now
	ls.event(inspect.PeerUp, peer, "")
	ls.names.peerChanged(l)
	ls.Fast.PeerChanged(peer)
}

// lose notes that a peer is no longer there.
func (ls *links) lose(peer *control.Peer, why string) {
	l := ls.byAddr[peer.Addr]
	if peer.Up {
		peer.Up = false
		ls.event(inspect.PeerDown, peer, why)
		ls.names.peerChanged(l)
	}
	ls.unlink(l, why)
	if peer.Gone || !l.wanted {
		l.state = unlinked
	} else {
		ls.enter(l, opening)
	}
	ls.routes.lost(peer)
}

func (ls *links) unlink(l *link, why string) {
	if l.peer.Linked {
		l.peer.Linked = false
		ls.event(inspect.LinkDown, l.peer, why)
	}
	ls.Fast.PeerChanged(l.peer)
	if l.peer.Addr == ls.Addr.Mate() {
		ls.election.vouch()
	}
}

func (ls *links) establish(l *link) {
	ls.enter(l, linked)
	l.peer.Linked = true
	ls.event(inspect.LinkUp, l.peer, "")
	ls.Fast.PeerChanged(l.peer)
}

func (ls *links) signalled(from *control.Peer, s *wire.Signal) {
	l := ls.byAddr[from.Addr]
	switch s.Kind {
	case wire.SignalOpen:
		ls.opened(l)
	case wire.SignalAccept:
		if l.state == opening || l.state == linked {
			ls.signal(from, wire.SignalConfirm, 0)
		}
		if l.state == opening {
			ls.establish(l)
		}
	case wire.SignalConfirm:
		if l.state == accepted {
			ls.establish(l)
		}
	case wire.SignalRestoreAck:
		l.owesRestore = l.owesRestore && s.ID != uint64(ls.election.restores)
	default: // a keepalive needs no answer
	}
}

func (ls *links) opened(l *link) {
	if l.state == opening && ls.Addr > l.peer.Addr { // both at once, and this end wins
		if l.retry.Tries > 2 { // but its own open was lost
			ls.enter(l, opening)
		}
		return
	}
	if l.state == linked {
		ls.unlink(l, "the other end lost it")
	}
	ls.enter(l, accepted)
	ls.need(l.peer.Addr.Node())
}

// restore tells every linked processor that this one is active, until it answers.
func (ls *links) restore() {
	for _, l := range ls.all {
		if l.state == linked {
			l.owesRestore, l.retry = true, control.Retry{}
		}
	}
	ls.retryAt = ls.Now
	ls.run()
}

// run sends, and repeats, the signals that await an answer.
func (ls *links) run() {
	if ls.Now < ls.retryAt {
		return
	}
	ls.retryAt = control.Never
	for _, l := range ls.all {
		kind := wire.SignalRestore
		switch {
		case l.state == opening && l.silent < abandonTicks:
			kind = wire.SignalOpen
		case l.state == accepted:
			kind = wire.SignalAccept
		case !l.owesRestore || ls.Self.Status.Role != wire.Active:
			continue
		}
		if l.retry.Due(ls.Now, firstRetry, ls.Tick()) {
			ls.signal(l.peer, kind, uint64(ls.election.restores))
		}
		ls.retryAt = min(ls.retryAt, l.retry.At)
	}
}

// outlasts reports whether a silence has lasted for so many tenths of the tolerance. Those
// are more ticks if the hang timeout is the shorter.
func (ls *links) outlasts(l *link, tenths int) bool {
	return time.Duration(l.silent)*ls.Tick() >= time.Duration(tenths)*(ls.LinkTolerance/10)
}

// tick runs the detection timers and the keepalives. It reports whether anyone
// was heard since the last tick.
func (ls *links) tick() (anyone bool) {
	for _, l := range ls.all {
		peer := l.peer
		switch {
		case peer.Gone:
			continue
		case peer.Heard != l.heard:
			l.heard, anyone = peer.Heard, true
			ls.heard(peer)
		default:
			l.silent++
		}
		if peer.Up && (ls.outlasts(l, absentTicks) || ls.outlasts(l, breakTicks) && l.state >= accepted) {
			ls.lose(peer, "silent")
		}
		// A peer with a longer tolerance speaks more rarely unasked.
		if peer.Up && (l.silent >= absentTicks*2/3 || l.silent >= breakTicks/2 && l.state == linked) {
			ls.signal(peer, wire.SignalPing, 0)
		}
		if l.state == linked && (ls.ticks%keepaliveTicks == 0 || l.silent >= keepaliveTicks) {
			ls.signal(peer, wire.SignalKeepalive, 0)
		}
	}
	return anyone
}
