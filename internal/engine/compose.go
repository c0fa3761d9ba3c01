package engine

import (
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// close seals a frame of the control lane, and returns its length.
func (o *output) close(frame ring.Frame, kind wire.Kind, visible int, payload []byte) int {
	o.counter++
	return o.Seal().Close(o.Body(frame), wire.Header{Kind: kind, Source: o.Addr, Lane: wire.ControlLane, Seq: o.counter}, visible, payload)
}

func (o *output) Send(to *control.Peer, record wire.Record) {
	before := len(to.Draft)
	if before == 0 {
		o.drafted = append(o.drafted, to)
	}
	to.Draft = o.writer.Append(to.Draft, record)
	// Control frames stay small, so that they pass where large ones do not, and
	// can report it.
	if len(to.Draft) > wire.MinMTU-wire.ControlHeaderSize-wire.TagSize {
		o.sendRecords(to, to.Draft[:before])
		to.Draft = to.Draft[:copy(to.Draft, to.Draft[before:])]
	}
}

func (o *output) sealDrafts() {
	for _, peer := range o.drafted {
		o.sendRecords(peer, peer.Draft)
		peer.Draft = peer.Draft[:0]
	}
	clear(o.drafted)
	o.drafted = o.drafted[:0]
}

func (o *output) sendRecords(to *control.Peer, records []byte) {
	if frame, ok := o.take(o.Pool); ok {
		body := o.Body(frame)
		wire.PutReceiver(body, to.Incarnation.Tag())
		visible := wire.ControlHeaderSize + copy(body[wire.ControlHeaderSize:], records)
		o.Unicast(to, frame, o.close(frame, wire.KindControl, visible, nil))
		o.Pool.Release(frame)
	}
}

func (o *output) Hello(to control.Endpoints, hello *wire.Hello) {
	if frame, ok := o.take(o.Pool); ok {
		for _, plane := range o.planes {
			plane.Advertise(hello, plane.local)
		}
		hello.Incarnation, hello.Status, hello.Abilities = o.Self.Incarnation, o.Self.Status, o.Self.Abilities
		hello.Names, hello.Release, hello.Keys = o.Self.Names.Version, o.Self.Release, o.Self.Keys
		hello.MTU, hello.HangMillis = uint16(o.Self.MTU), uint32(o.HangTimeout.Milliseconds())
		o.transmit(&to, frame, o.close(frame, wire.KindHello, hello.Put(o.Body(frame)), nil))
		o.Pool.Release(frame)
	}
}

func (o *output) Datagram(to *control.Peer, header *wire.Datagram, payload []byte) bool {
	before := o.Counters.FramesSent + uint64(o.own.Len())
	if frame, ok := o.take(o.Pool); ok {
		o.Unicast(to, frame, o.close(frame, wire.KindDatagram, header.Put(o.Body(frame)), payload))
		o.Pool.Release(frame)
	}
	return o.Counters.FramesSent+uint64(o.own.Len()) != before
}

func (o *output) Probe(to control.Endpoints, target wire.Addr, token uint32, seq wire.Seq) {
	frame, ok := o.take(o.Pool)
	if !ok {
		return
	}
	header := wire.Header{Kind: wire.KindProbe, Length: wire.HeaderSize, Source: o.Addr, Seal: token, Lane: wire.Lane(target), Seq: seq}
	header.Put(o.Body(frame))
	o.transmit(&to, frame, wire.HeaderSize)
	o.Pool.Release(frame)
	for _, plane := range o.planes {
		if plane.probing = plane.up && len(plane.waiting) > 0; plane.probing {
			plane.probe = plane.waiting[len(plane.waiting)-1].Frame
		}
	}
}
