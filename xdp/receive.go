package xdp

import (
	"math/bits"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/ring"
)

// Receive fills packets with frames that have arrived, and returns their
// number. The caller owns one reference to each, and free frames from the pool
// take their place. A frame may or may not still have its VLAN tag.
func (p *Port) Receive(packets []ring.Packet) int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	b := p.binding
	if b == nil {
		return 0
	}
	n, starved := 0, false
	for range b.receivers {
		r := &b.receivers[b.turn]
		n += r.receive(packets[n:])
		r.refill()
		starved = starved || r.posted == 0
		b.nextTurn()
	}
	// A flooded queue must not always go first.
	b.nextTurn()
	p.setStuck(&p.starved, starved)
	return n
}

func (b *binding) nextTurn() {
	if b.turn++; b.turn == len(b.receivers) {
		b.turn = 0
	}
}

// Readable reports whether Receive has anything. It may be concurrent.
func (p *Port) Readable() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if b := p.binding; b != nil {
		for i := range b.receivers {
			if !b.receivers[i].arrived.empty() {
				return true
			}
		}
	}
	return false
}

// A receiver serves one receive queue. It posts only the first chunk of each
// frame, so a packet of several chunks arrives spread over as many frames, and
// is gathered into the first.
type receiver struct {
	socket  *socket
	umem    *umem
	fill    sharedRing[uint64]
	arrived sharedRing[unix.XDPDesc]
	posted  int // frames on either ring, or with the driver
	quota   int // the most that may be posted

	packet    ring.Packet // what has been gathered
	gathering bool        // more of packet is to come
	overflow  bool        // packet has outgrown its frame
	oversized atomic.Uint64
}

func (r *receiver) open(s *socket, m *umem, quota int) (err error) {
	depth := 1 << bits.Len(uint(max(quota, 1)-1)) // the kernel takes only powers of two
	r.socket, r.umem, r.quota = s, m, quota
	if r.fill, err = s.fillRing(depth); err != nil {
		return err
	}
	r.arrived, err = s.receiveRing(depth)
	return err
}

// prime posts the receiver's share of frames, and returns the rest.
func (r *receiver) prime(frames []ring.Frame) []ring.Frame {
	r.posted = min(r.quota, len(frames))
	for _, frame := range frames[:r.posted] {
		*r.fill.next() = r.umem.address(frame)
	}
	r.fill.submit()
	return frames[r.posted:]
}

func (r *receiver) receive(packets []ring.Packet) int {
	available := r.arrived.available()
	if available == 0 {
		return 0
	}
	n := 0
	for ; available > 0 && n < len(packets); available-- {
		descriptor := r.arrived.next()
		frame, offset := r.umem.locate(descriptor.Addr)
		piece := ring.Packet{Frame: frame, Offset: offset, Length: uint16(descriptor.Len)}
		if r.gathering {
			r.gather(piece)
		} else {
			r.packet, r.overflow = piece, false
		}
		if r.gathering = descriptor.Options&unix.XDP_PKT_CONTD != 0; r.gathering {
			continue
		}
		if r.overflow {
			r.oversized.Add(1)
			r.discard(r.packet.Frame)
			continue
		}
		r.withdraw(r.packet.Frame)
		packets[n] = r.packet
		n++
	}
	r.arrived.release()
	return n
}

func (r *receiver) gather(piece ring.Packet) {
	pool := r.umem.pool
	room := pool.Buffer(r.packet.Frame)[r.packet.Offset+r.packet.Length:]
	copied := uint16(copy(room, pool.Bytes(piece)))
	r.packet.Length += copied
	r.overflow = r.overflow || copied < piece.Length
	r.discard(piece.Frame)
}

func (r *receiver) withdraw(frame ring.Frame) {
	r.umem.receiving[frame] = false
	r.posted--
}

func (r *receiver) discard(frame ring.Frame) {
	r.withdraw(frame)
	r.umem.pool.Release(frame)
}

func (r *receiver) refill() {
	before := r.posted
	for r.posted < r.quota {
		frame, ok := r.umem.pool.GetReceiving()
		if !ok {
			break
		}
		r.umem.receiving[frame] = true
		*r.fill.next() = r.umem.address(frame)
		r.posted++
	}
	if r.posted > before {
		r.fill.submit()
	}
	// Only a zero-copy driver asks, and it may do so just after a refill.
	if r.fill.needsWakeup() && !r.fill.empty() {
		r.socket.wakeReceiver()
	}
}
