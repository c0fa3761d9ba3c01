package slowpath

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// A processor starts by claiming its address, and then listens for the
	// others. Each step is repeated often enough to outlast loss.
	claimRounds    = 10
	claimInterval  = 4 * time.Millisecond
	listenRounds   = 12
	listenInterval = 10 * time.Millisecond

	// helloTicks is the period of hellos from then on.
	helloTicks = 10

	challengeTries = 8
	// challengeGap bounds what a flood of recorded hellos can make a node send.
	challengeGap = time.Millisecond
)

type discovery struct {
	*Path
	round   int // of the start, counting claims first
	roundAt time.Duration
	// nonce challenges another holder of this processor's own address.
	nonce      uint64
	rivalAt    time.Duration // of the last reply to one
	rival      wire.Incarnation
	challenges []*challenge
}

// A challenge is outstanding to whoever holds an address. It is spent by the
// first answer, so a recorded answer can never bring an old incarnation back.
type challenge struct {
	addr      wire.Addr
	endpoints control.Endpoints
	value     uint64
	sentAt    time.Duration
	tries     int
	// answeredAt spaces answers apart from the rest. Otherwise two processors that
	// challenge each other at the same moments would never answer.
	answeredAt time.Duration
}

// Claiming reports whether this processor has yet to find its address free.
func (p *Path) Claiming() bool { return p.discovery.round <= claimRounds }

// listening reports whether it has yet to give the others time to answer.
func (d *discovery) listening() bool { return d.round <= claimRounds+listenRounds }

func (d *discovery) carrierChanged() {
	if d.listening() {
		d.round = 0 // what was said without a carrier was not heard
	} else if d.carrier {
		d.announce()
	}
}

func (d *discovery) tick() {
	if d.ticks%helloTicks == 0 && !d.listening() {
		d.announce()
	}
	d.challenges = slices.DeleteFunc(d.challenges, func(c *challenge) bool {
		return c.tries >= challengeTries && d.Now >= c.sentAt+d.LinkTolerance
	})
}

func (d *discovery) announce() { d.Wire.Hello(control.Everyone, &wire.Hello{}) }

func (d *discovery) run() {
	if d.listening() && d.carrier && d.Now >= d.roundAt {
		if d.round++; d.Claiming() {
			d.Wire.Hello(control.Everyone, &wire.Hello{Claiming: true, Challenge: d.nonce})
			d.roundAt = d.Now + claimInterval
		} else {
			d.announce()
			d.roundAt = d.Now + listenInterval
		}
	}
	for _, c := range d.challenges {
		if c.tries < challengeTries && d.Now >= c.sentAt+listenInterval {
			d.send(c, 0)
		}
	}
}

func (d *discovery) deadline() time.Duration {
	due := control.Never
	if d.listening() && d.carrier {
		due = d.roundAt
	}
	for _, c := range d.challenges {
		if c.tries < challengeTries {
			due = min(due, c.sentAt+listenInterval)
		}
	}
	return due
}

func (d *discovery) send(c *challenge, answer uint64) {
	c.sentAt = d.Now
	c.tries++
	d.Wire.Hello(c.endpoints, &wire.Hello{Challenge: c.value, Answer: answer})
}

// Hello takes an authentic hello, which may be a recording. Sender describes
// whoever sealed it, and becomes the trusted peer if it answers a challenge.
func (p *Path) Hello(sender *control.Peer, h *wire.Hello, seq wire.Seq) {
	d := &p.discovery
	known := p.Peers[sender.Addr]
	switch {
	case sender.Addr == p.Addr:
		d.contest(sender, h)
		return
	case h.Claiming || p.Claiming():
		return
	case known != nil && known.Incarnation == sender.Incarnation:
		if known.Gone || !known.Accept(wire.KindHello, seq) {
			p.Counters.DroppedReplayed++
			return
		}
		known.Endpoints, known.MTU, known.Keys = sender.Endpoints, sender.MTU, sender.Keys
		if p.links.heard(known); h.Names > known.Names.Version { // it may take them for confirmed
			p.names.confirm(known)
		}
		p.routes.observe(known, h.Status, p.Uses(control.ByHello))
		if h.Status.Role.HoldsTerm() && h.Status.Term < known.Route.Term { // with no link, nothing else would tell it
			p.CorrectRole(known)
		}
	case !d.spend(sender.Addr, h.Answer):
		d.challenge(sender, h.Challenge)
		return
	default:
		// The answer must be on its way before anything sealed for the newcomer.
		defer d.trust(sender, h.Status, seq)
	}
	if h.Challenge != 0 {
		p.Wire.Hello(sender.Endpoints, &wire.Hello{Answer: h.Challenge})
	}
}

func (d *discovery) find(addr wire.Addr) int {
	return slices.IndexFunc(d.challenges, func(c *challenge) bool { return c.addr == addr })
}

// spend reports whether answer is right for addr, and then withdraws the challenge.
func (d *discovery) spend(addr wire.Addr, answer uint64) bool {
	i := d.find(addr)
	if i < 0 || d.challenges[i].value != answer {
		return false
	}
	d.challenges = slices.Delete(d.challenges, i, i+1)
	return true
}

// challenge asks an unknown incarnation to prove that it is running now, and
// answers its own challenge in the same frame.
func (d *discovery) challenge(sender *control.Peer, answer uint64) {
	d.Counters.DroppedUntrusted++
	var c *challenge
	if i := d.find(sender.Addr); i >= 0 {
		if c = d.challenges[i]; d.Now < c.answeredAt+challengeGap || answer == 0 && d.Now < c.sentAt+challengeGap {
			return
		}
	} else {
		if len(d.challenges) == 2*control.MaxPeers {
			d.challenges = slices.Delete(d.challenges, 0, 1)
		}
		c = &challenge{addr: sender.Addr, value: d.Path.nonce()}
		d.challenges = append(d.challenges, c)
	}
	if answer != 0 {
		c.answeredAt = d.Now
	}
	c.endpoints, c.tries = sender.Endpoints, 0
	d.send(c, answer)
}

// trust makes peer the holder of its address. Nothing that it sealed before
// its answer, which had counter seq, will be accepted.
func (d *discovery) trust(peer *control.Peer, status wire.Status, seq wire.Seq) {
	old := d.Peers[peer.Addr]
	if old == nil && len(d.Roster) >= control.MaxPeers {
		i := slices.IndexFunc(d.Roster, func(other *control.Peer) bool { return !other.Up })
		if i < 0 {
			return
		}
		old = d.Roster[i]
	}
	// These two outlast an incarnation.
	route, wanted := d.routes.of(peer.Addr), d.links.wanted(peer.Addr)
	if old != nil {
		d.retire(old, "restarted")
		delete(d.Peers, old.Addr)
		d.Roster = slices.DeleteFunc(d.Roster, func(other *control.Peer) bool { return other == old })
		d.links.remove(old)
	}
	for kind := range peer.Newest {
		peer.Newest[kind] = seq
	}
	peer.Window, peer.Route, peer.Status = control.NewReplayWindow(seq), route, status
	d.Peers[peer.Addr] = peer
	at, _ := slices.BinarySearchFunc(d.Roster, peer, func(a, b *control.Peer) int { return cmp.Compare(a.Addr, b.Addr) })
	d.Roster = slices.Insert(d.Roster, at, peer)
	if old != nil && old.Addr == peer.Addr {
		d.event(inspect.PeerRestarted, peer, "")
	}
	d.links.add(peer, wanted)
	d.routes.observe(peer, status, d.Uses(control.ByHello))
}

// retire ends an incarnation for good. Its record stays, to refuse its frames.
func (d *discovery) retire(peer *control.Peer, why string) {
	if peer.Gone {
		return
	}
	peer.Gone = true
	d.links.lose(peer, why)
	if peer.Addr == d.Addr.Mate() {
		d.switchover.abandon("the mate " + why)
		d.mateWatch.prober = nil
	}
}

// contest deals with another incarnation that has this processor's address. A
// newcomer yields to a processor that is running; between equals, the lower
// incarnation yields.
func (d *discovery) contest(rival *control.Peer, h *wire.Hello) {
	if rival.Incarnation == d.Self.Incarnation {
		return
	}
	reply := wire.Hello{Claiming: d.Claiming(), Answer: h.Challenge}
	switch {
	case h.Answer != d.nonce:
		reply.Challenge = d.nonce
	case d.Claiming() && !h.Claiming, d.Claiming() == h.Claiming && bytes.Compare(d.Self.Incarnation[:], rival.Incarnation[:]) < 0:
		d.Host.Fail(fmt.Errorf("%w: %v belongs to the card at %s; give each processor its own address",
			control.ErrAddressInUse, d.Addr, d.Wire.Name(rival.Endpoints)))
	case d.rival != rival.Incarnation:
		d.rival = rival.Incarnation
		d.event(inspect.DuplicateAddress, d.Self, fmt.Sprintf("the card at %s has this address too, and must yield", d.Wire.Name(rival.Endpoints)))
	}
	if reply.Challenge|reply.Answer != 0 && d.Now >= d.rivalAt+challengeGap {
		d.rivalAt = d.Now
		d.Wire.Hello(rival.Endpoints, &reply)
	}
}
