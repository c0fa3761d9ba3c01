package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	// streamDepth is how many frames may be in a NIC before streams must wait.
	// It bounds how long a control frame, or an urgent stream, queues behind bulk.
	streamDepth = 256
	// controlDepth is the same for everything else, which is then dropped.
	controlDepth = 768

	// newsHellos, a tick apart, tell the peers of a new MAC or MTU.
	newsHellos = 4

	// These are how many frames the engine may hold of a second plane.
	SpareSendFrames    = controlDepth
	SpareReceiveFrames = batchSize
)

// A port is the way out. It implements [control.Wire].
//
// Every frame goes out on every plane, and receivers drop the second copy, so
// losing a plane costs nothing and needs no detection. The protocol's frames
// are the first plane's.
type port struct {
	*control.Env
	planes []*plane
	own    ring.Deque[ring.Packet] // sent to this processor itself
	tap    func(plane int, outgoing bool, frame []byte)

	unread  bool     // a NIC has more frames than this turn took
	counter wire.Seq // of the control lane
	drafted []*control.Peer
	writer  wire.RecordWriter
	macs    [wire.MaxPlanes]wire.MAC

	news   int // hellos still due
	newsAt time.Duration
}

// refresh reads the NICs' state, and reports whether any has a carrier.
func (p *port) refresh() (carrier bool) {
	mtu, changed := wire.MaxMTU, false
	for i, plane := range p.planes {
		if up := plane.Carrier(); up != plane.up {
			plane.up = up
			p.report(i, map[bool]string{true: "has a carrier", false: "has no carrier"}[up])
		}
		mac := plane.MAC()
		changed = changed || mac != plane.mac
		plane.mac, mtu, carrier = mac, min(mtu, plane.MTU()), carrier || plane.up
	}
	mtu = max(mtu, wire.MinMTU)
	// A node that knows no peer yet may still be claiming its address.
	if (changed || mtu != p.Self.MTU) && len(p.Roster) > 1 {
		p.news, p.newsAt = newsHellos, p.Now
	}
	p.Self.MTU = mtu
	return carrier
}

func (p *port) report(plane int, state string) {
	p.Host.Event(inspect.Event{Kind: inspect.CarrierChanged, Addr: p.Addr, Reason: fmt.Sprintf("plane %d %s", plane+1, state)})
}

// tellNews spares the peers the wait for a periodic hello, during which they
// would send frames that cannot arrive.
func (p *port) tellNews() {
	if p.news > 0 && p.Now >= p.newsAt && slices.ContainsFunc(p.planes, (*plane).usable) {
		p.news, p.newsAt = p.news-1, p.Now+p.Tick()
		p.Hello(control.Everyone, &wire.Hello{})
	}
}

func (p *port) reap() {
	for i, plane := range p.planes {
		plane.reap(p.Now)
		if hung := plane.stuckFor > p.LinkTolerance/2; hung != plane.hung {
			plane.hung = hung
			p.report(i, map[bool]string{true: "has stopped sending: its NIC completes no frame", false: "sends again"}[hung])
		}
	}
}

func (p *port) submit() (queued int) {
	p.tellNews()
	for _, plane := range p.planes {
		queued += plane.submit()
	}
	return queued
}

// sending reports whether a NIC has frames that it has not finished with.
func (p *port) sending() bool {
	for _, plane := range p.planes {
		if plane.lent > 0 {
			return true
		}
	}
	return false
}

// Room goes by the plane with the most, so that one that is stuck stops nothing.
func (p *port) Room() int {
	lent := -1
	for _, plane := range p.planes {
		if plane.usable() && (lent < 0 || plane.lent < lent) {
			lent = plane.lent
		}
	}
	return max(streamDepth-max(lent, p.own.Len()), 0)
}

func (p *port) Readable() bool {
	for _, plane := range p.planes {
		if plane.Readable() {
			return true
		}
	}
	return false
}

func (p *port) Body(frame ring.Frame) []byte { return p.Pool.Buffer(frame)[p.Ethernet.Size():] }

func (p *port) Seal() *wire.Seal { return p.Self.Seals[0] }

// Busy is false for a frame that is stuck in the first NIC, since that NIC is
// passed over and the other gets a copy.
func (p *port) Busy(frame ring.Frame) bool { return p.Pool.Lent(frame) && p.planes[0].usable() }

func (p *port) Unicast(to *control.Peer, frame ring.Frame, length int) {
	if to != p.Self {
		p.transmit(to.Station, frame, length)
	} else if packet, ok := p.duplicate(p.Pool, (*ring.Pool).GetReceiving, frame, length); ok {
		*p.own.Push() = packet // a copy, since receivers open in place
	}
}

func (p *port) Multicast(group uint16, frame ring.Frame, length int) {
	to := wire.GroupMAC(p.Addr, group)
	p.transmit(control.Station{to, to}, frame, length)
}

// duplicate copies a frame's body to a new frame of pool.
func (p *port) duplicate(pool *ring.Pool, get func(*ring.Pool) (ring.Frame, bool), frame ring.Frame, length int) (ring.Packet, bool) {
	twin, ok := get(pool)
	if !ok {
		p.Counters[control.DroppedUnsendable]++
		return ring.Packet{}, false
	}
	copy(pool.Buffer(twin)[p.Ethernet.Size():], p.Body(frame)[:length])
	return ring.Packet{Frame: twin, Length: uint16(p.Ethernet.Size() + length)}, true
}

func (p *port) transmit(to control.Station, frame ring.Frame, length int) {
	for i, plane := range p.planes {
		if !plane.usable() || plane.lent >= controlDepth {
			p.Counters[control.DroppedUnsendable]++
			continue
		}
		packet := ring.Packet{Frame: frame, Length: uint16(p.Ethernet.Size() + length)}
		if i > 0 {
			var ok bool
			if packet, ok = p.duplicate(plane.Pool(), (*ring.Pool).Get, frame, length); !ok {
				continue
			}
		}
		bytes := plane.Pool().Bytes(packet)
		p.Ethernet.Put(bytes, to[i], plane.mac)
		plane.send(packet)
		if i > 0 {
			plane.Pool().Release(packet.Frame)
		}
		if p.tap != nil {
			p.tap(i, true, bytes)
		}
		p.Counters[control.FramesSent]++
	}
}

// take returns a frame for something other than a stream.
func (p *port) take() (ring.Frame, bool) {
	frame, ok := p.Pool.Get()
	if !ok {
		p.Counters[control.DroppedUnsendable]++
	}
	return frame, ok
}

// close seals a frame of the control lane, and returns its length.
func (p *port) close(frame ring.Frame, kind wire.Kind, visible int, payload []byte) int {
	p.counter++
	return p.Seal().Close(p.Body(frame), wire.Header{Kind: kind, Source: p.Addr, Lane: wire.ControlLane, Seq: p.counter}, visible, payload)
}

func (p *port) Send(to *control.Peer, record wire.Record) {
	before := len(to.Draft)
	if before == 0 {
		p.drafted = append(p.drafted, to)
	}
	to.Draft = p.writer.Append(to.Draft, record)
	// Control frames stay small, so that they pass where large ones do not, and
	// can report it.
	if len(to.Draft) > wire.MinMTU-wire.ControlHeaderSize-wire.TagSize {
		p.sendRecords(to, to.Draft[:before])
		to.Draft = to.Draft[:copy(to.Draft, to.Draft[before:])]
	}
}

func (p *port) sealDrafts() {
	for _, peer := range p.drafted {
		p.sendRecords(peer, peer.Draft)
		peer.Draft = peer.Draft[:0]
	}
	clear(p.drafted)
	p.drafted = p.drafted[:0]
}

func (p *port) sendRecords(to *control.Peer, records []byte) {
	if frame, ok := p.take(); ok {
		body := p.Body(frame)
		wire.PutReceiver(body, to.Incarnation.Tag())
		visible := wire.ControlHeaderSize + copy(body[wire.ControlHeaderSize:], records)
		p.Unicast(to, frame, p.close(frame, wire.KindControl, visible, nil))
		p.Pool.Release(frame)
	}
}

func (p *port) Hello(to control.Station, hello *wire.Hello) {
	if frame, ok := p.take(); ok {
		for i, plane := range p.planes {
			p.macs[i] = plane.mac
		}
		hello.Incarnation, hello.Status, hello.Abilities = p.Self.Incarnation, p.Self.Status, p.Self.Abilities
		hello.MTU, hello.MACs = uint16(p.Self.MTU), p.macs[:len(p.planes)]
		hello.HangMillis = uint32(p.HangTimeout.Milliseconds())
		p.transmit(to, frame, p.close(frame, wire.KindHello, hello.Put(p.Body(frame)), nil))
		p.Pool.Release(frame)
	}
}

func (p *port) Datagram(to *control.Peer, header *wire.Datagram, payload []byte) bool {
	before := p.Counters[control.FramesSent] + uint64(p.own.Len())
	if frame, ok := p.take(); ok {
		p.Unicast(to, frame, p.close(frame, wire.KindDatagram, header.Put(p.Body(frame)), payload))
		p.Pool.Release(frame)
	}
	return p.Counters[control.FramesSent]+uint64(p.own.Len()) != before
}

func (p *port) Probe(to control.Station, target wire.Addr, token uint32, seq wire.Seq) {
	frame, ok := p.take()
	if !ok {
		return
	}
	header := wire.Header{Kind: wire.KindProbe, Length: wire.HeaderSize, Source: p.Addr, Seal: token, Lane: wire.Lane(target), Seq: seq}
	header.Put(p.Body(frame))
	p.transmit(to, frame, wire.HeaderSize)
	p.Pool.Release(frame)
	for _, plane := range p.planes {
		if plane.probing = plane.up && len(plane.waiting) > 0; plane.probing {
			plane.probe = plane.waiting[len(plane.waiting)-1].Frame
		}
	}
}

func (p *port) Probing() (stuck bool) {
	if p.unread { // its echo may be among them
		return true
	}
	for _, plane := range p.planes {
		if plane.usable() && !plane.probing {
			return false
		}
		stuck = stuck || plane.up
	}
	return stuck
}

func (p *port) JoinGroup(sender wire.Addr, id uint16) error {
	group := wire.GroupMAC(sender, id)
	for i, plane := range p.planes {
		if err := plane.Join(group); err != nil {
			p.leave(p.planes[:i], group)
			return err
		}
	}
	return nil
}

func (p *port) LeaveGroup(sender wire.Addr, id uint16) { p.leave(p.planes, wire.GroupMAC(sender, id)) }

func (p *port) leave(planes []*plane, group wire.MAC) {
	for _, plane := range planes {
		_ = plane.Leave(group) // a filter left open only lets in frames that are dropped here
	}
}
