package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// foreignKeyQuiet spaces the events about a wrong key, which anyone can cause.
const foreignKeyQuiet = time.Minute

// maxCopiesDue is how many frames one plane may run ahead of the other.
const maxCopiesDue = 8192

// The input authenticates frames and passes them to the paths. What it cannot
// use, it counts by cause and drops.
type input struct {
	*Engine
	packets [batchSize]ring.Packet

	header   wire.Header
	hello    wire.Hello
	datagram wire.Datagram
	reader   wire.RecordReader

	latest     *control.Peer // spares most look-ups
	complainAt time.Duration
	copiesDue  int // from the other plane
}

func (in *input) receive() (report Report) {
	pool := in.env.Pool
	in.out.unread = false
	for i, plane := range in.out.planes {
		n := plane.Receive(in.packets[:])
		in.out.unread = in.out.unread || n == len(in.packets)
		if n > 0 {
			plane.pool.Warm(in.packets[0])
		}
		for at, packet := range in.packets[:n] {
			if at+1 < n {
				plane.pool.Warm(in.packets[at+1])
			}
			if in.out.capture != nil {
				in.out.capture(i, false, plane.pool.Bytes(packet))
			}
			if i > 0 {
				var ok bool
				if packet, ok = in.adopt(plane.pool, packet); !ok {
					continue
				}
			}
			if int(packet.Length) > in.env.Self.MTU/2 {
				report.Bulk++
			}
			if len(in.out.planes) == 1 {
				in.frame(i, packet)
			} else {
				in.frameOrCopy(i, packet)
			}
			pool.Release(packet.Frame)
		}
		report.Received += n
	}
	in.env.Counters.FramesReceived += uint64(report.Received)
	return report
}

// frameOrCopy takes a frame from one of two planes. Each new frame excuses one
// repeat, which is its copy on the other plane and no sign of trouble.
func (in *input) frameOrCopy(plane int, packet ring.Packet) {
	c := &in.env.Counters
	duplicates, replays := c.DroppedDuplicate, c.DroppedReplayed
	in.frame(plane, packet)
	switch {
	case c.DroppedDuplicate == duplicates && c.DroppedReplayed == replays:
		in.copiesDue = min(in.copiesDue+1, maxCopiesDue)
	case in.copiesDue > 0:
		in.copiesDue--
		c.DroppedDuplicate, c.DroppedReplayed = duplicates, replays
		c.SecondCopies++
	}
}

// adopt moves a packet from another plane's pool to the protocol's.
func (in *input) adopt(from *ring.Pool, packet ring.Packet) (ring.Packet, bool) {
	defer from.Release(packet.Frame)
	frame, ok := in.env.Pool.GetReceiving()
	if !ok {
		in.env.Counters.DroppedOverShare++
		return ring.Packet{}, false
	}
	return ring.Packet{Frame: frame, Length: uint16(copy(in.env.Pool.Buffer(frame), from.Bytes(packet)))}, true
}

// receiveOwn takes what this node has sent to itself, and reports if there was any.
func (in *input) receiveOwn() bool {
	own := &in.out.own
	waiting := own.Len()
	for range waiting {
		packet := own.Pop()
		if body, err := in.header.Parse(in.env.Pool.Bytes(packet)); err == nil {
			in.sealed(in.env.Self, packet.Frame, body)
		}
		in.env.Pool.Release(packet.Frame)
	}
	return waiting > 0
}

func (in *input) frame(plane int, packet ring.Packet) {
	h := &in.header
	source, body, err := in.out.planes[plane].Unwrap(in.env.Pool.Bytes(packet))
	if err == nil {
		body, err = h.Parse(body)
	}
	switch {
	case err != nil:
		in.drop(err)
	case h.Kind == wire.KindEcho:
		in.Slow.Echo(wire.Addr(h.Lane), h.Seq)
	case h.Kind == wire.KindHello:
		in.helloFrame(plane, source, body)
	case h.Kind == wire.KindProbe: // the kernel's to answer
		in.drop(wire.ErrMalformed)
	default:
		if lost, seal := in.Fast.Agreements.LostSender(h); lost != nil && h.Kind == wire.KindData {
			in.Fast.Data(lost, seal, h, packet.Frame, body)
		} else if peer := in.trusted(h.Source); peer != nil {
			in.sealed(peer, packet.Frame, body)
		} else {
			in.env.Counters.DroppedUntrusted++
		}
	}
}

// trusted returns the other processor at addr, or nil.
func (in *input) trusted(addr wire.Addr) *control.Peer {
	if in.latest == nil || in.latest.Addr != addr || in.latest.Gone {
		in.latest = in.env.Peers[addr]
	}
	if in.latest == nil || in.latest.Gone || in.latest == in.env.Self {
		return nil
	}
	return in.latest
}

func (in *input) drop(err error) {
	switch c := &in.env.Counters; {
	case errors.Is(err, wire.ErrTruncated):
		c.DroppedTruncated++
	case errors.Is(err, wire.ErrVersion):
		c.DroppedVersion++
	case errors.Is(err, wire.ErrForged):
		c.DroppedForged++
	default:
		c.DroppedMalformed++
	}
}

// sealed takes a frame that claims to be from a trusted peer.
func (in *input) sealed(peer *control.Peer, frame ring.Frame, body []byte) {
	h := &in.header
	seal := peer.Seals.Find(h.Seal)
	switch {
	case seal == nil: // another key, or another incarnation
		in.env.Counters.DroppedUntrusted++
	case h.Kind == wire.KindData:
		in.Fast.Data(peer, seal, h, frame, body)
	case h.Kind == wire.KindDatagram:
		in.datagramFrame(peer, seal, frame, body)
	default:
		in.controlFrame(peer, seal, body)
	}
}

func (in *input) datagramFrame(peer *control.Peer, seal *wire.Seal, frame ring.Frame, body []byte) {
	visible, err := in.datagram.Parse(body)
	if err == nil {
		body, err = seal.Open(body, visible)
	}
	switch {
	case err != nil:
		in.drop(err)
	case in.datagram.To != in.env.Self.Incarnation.Tag() || !peer.Accept(wire.KindDatagram, in.header.Seq):
		in.env.Counters.DroppedReplayed++
	default:
		in.Fast.Datagrams(peer, &in.datagram, frame, body)
	}
}

// controlFrame passes records on. To the paths, each one that does not commute
// arrives in its place or is lost: it is skipped if it has been overtaken, and
// once it is taken, nothing that it has overtaken is.
func (in *input) controlFrame(peer *control.Peer, seal *wire.Seal, body []byte) {
	seq := in.header.Seq
	if _, err := seal.Open(body, len(body)-wire.TagSize); err != nil {
		in.drop(err)
		return
	}
	if wire.Receiver(body) != in.env.Self.Incarnation.Tag() || !peer.Window.Admit(seq) {
		in.env.Counters.DroppedReplayed++
		return
	}
	newest := peer.Accept(wire.KindControl, seq)
	peer.ControlSeq = seq
	for record, err := range in.reader.Records(body) {
		switch {
		case err != nil:
			in.drop(err)
		case peer.Gone:
		case record.Type().Commutes():
			in.Fast.Record(peer, record)
		case newest:
			peer.Window.RefuseThrough(seq)
			in.Slow.Record(peer, record)
			in.Fast.Record(peer, record)
		}
	}
}

func (in *input) helloFrame(plane int, source control.Endpoint, body []byte) {
	h, hello := &in.header, &in.hello
	if err := hello.Parse(body); err != nil {
		in.drop(err)
		return
	}
	if hello.Claiming && h.Source != in.env.Addr {
		return
	}
	sender := &control.Peer{Addr: h.Source, Incarnation: hello.Incarnation, MTU: int(hello.MTU), Abilities: hello.Abilities}
	sender.HangTimeout = time.Duration(hello.HangMillis) * time.Millisecond
	sender.Release, sender.Keys, sender.Names.Announced = hello.Release, slices.Clone(hello.Keys), hello.Names
	if known := in.env.Peers[h.Source]; known != nil && known.Incarnation == hello.Incarnation {
		sender.Seals = known.Seals
	} else {
		sender.Seals = wire.NewSeals(in.env.Keys, hello.Incarnation)
	}
	seal := sender.Seals.Find(h.Seal)
	if seal == nil {
		in.foreignKey(in.out.planes[plane].Name(source))
		return
	}
	if _, err := seal.Open(body, len(body)-wire.TagSize); err != nil {
		in.drop(err)
		return
	}
	// The sender may number its planes the other way round, or have only one.
	swapped := source == in.out.planes[plane].Advertised(hello, 1-plane)
	for i, ours := range in.out.planes {
		theirs := i
		if swapped {
			theirs = 1 - i
		}
		sender.Endpoints[i] = ours.Advertised(hello, theirs)
	}
	in.Slow.Hello(sender, hello, h.Seq)
}

func (in *input) foreignKey(source string) {
	in.env.Counters.DroppedForeignKey++
	if in.env.Now >= in.complainAt {
		in.complainAt = in.env.Now + foreignKeyQuiet
		in.env.Host.Event(inspect.Event{
			Kind: inspect.ForeignKey, Addr: in.header.Source,
			Reason: fmt.Sprintf("the card at %s uses a key that this one does not accept", source),
		})
	}
}
