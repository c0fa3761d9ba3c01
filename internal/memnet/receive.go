package memnet

import (
	"bytes"
	"hash/crc32"
	"slices"

	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A receiver is the half of a NIC that takes frames from the network.
type receiver struct {
	queues  []queue
	turn    int // the queue to empty first
	dropped uint64
}

// A queue that has run out of frames receives nothing until Receive refills it.
type queue struct {
	depth    int
	fill     []ring.Frame
	received ring.Deque[ring.Packet]
}

func (c *NIC) openQueues() {
	c.queues = make([]queue, max(c.Queues, 1))
	for i := range c.queues {
		q := &c.queues[i]
		q.depth = (c.Fill + i) / len(c.queues)
		q.refill(c.pool)
	}
}

func (q *queue) refill(pool *ring.Pool) {
	for len(q.fill)+q.received.Len() < q.depth {
		frame, ok := pool.GetReceiving()
		if !ok {
			break
		}
		q.fill = append(q.fill, frame)
	}
}

// Receive implements ethernet.NIC.
func (c *NIC) Receive(packets []ring.Packet) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n, more := 0, false
	for i := range c.queues {
		q := &c.queues[(c.turn+i)%len(c.queues)]
		for ; n < len(packets) && q.received.Len() > 0; n++ {
			packets[n] = q.received.Pop()
		}
		more = more || q.received.Len() > 0
		q.refill(c.pool)
	}
	c.turn = (c.turn + 1) % len(c.queues)
	c.readable.Store(more)
	return n
}

// Dropped counts the frames that found nothing to be received into.
func (c *NIC) Dropped() uint64 {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	return c.dropped
}

func (c *NIC) discardReceived() {
	for i := range c.queues {
		for q := &c.queues[i]; q.received.Len() > 0; {
			q.fill = append(q.fill, q.received.Pop().Frame)
		}
	}
	c.readable.Store(false)
}

func (c *NIC) admits(frame []byte) bool {
	to := wire.MAC(frame)
	return c.carrier.Load() && c.fits(frame) && (to == c.MAC() || c.groups[to] > 0)
}

func (c *NIC) arrive(frame []byte) {
	if !c.carrier.Load() || c.answered(frame) {
		return
	}
	q := c.queueOf(frame)
	if len(q.fill) == 0 {
		c.dropped++
		return
	}
	if _, body, err := wire.StripEthernet(frame); err == nil && c.StripsVLAN && len(frame)-len(body) == maxHeader {
		frame = slices.Concat(frame[:12], frame[16:])
	}
	if c.Trails {
		frame = withJunk(frame)
	}
	last := len(q.fill) - 1
	packet := ring.Packet{Frame: q.fill[last], Offset: headroom, Length: uint16(len(frame))}
	q.fill = q.fill[:last]
	copy(c.pool.Bytes(packet), frame)
	*q.received.Push() = packet
	c.readable.Store(true)
	c.Interrupt()
}

func (c *NIC) queueOf(frame []byte) *queue {
	if c.Sprays {
		return &c.queues[c.network.rand.IntN(len(c.queues))]
	}
	return &c.queues[crc32.ChecksumIEEE(frame[:12])%uint32(len(c.queues))]
}

// withJunk returns a copy of a frame, with junk for its padding and its checksum.
func withJunk(frame []byte) []byte {
	var h wire.Header
	end := len(frame)
	_, rest, _ := wire.StripEthernet(frame)
	if body, err := h.Parse(rest); err == nil {
		end -= len(rest) - len(body)
	}
	return slices.Concat(frame[:end], bytes.Repeat([]byte{0xa5}, len(frame)-end+checksum))
}

// answered does what the XDP program does with a liveness probe, and reports
// whether the frame was one.
func (c *NIC) answered(frame []byte) bool {
	var h wire.Header
	prober, body, _ := wire.StripEthernet(frame)
	if _, err := h.Parse(body); err != nil || h.Kind != wire.KindProbe {
		return false
	}
	if uint32(h.Lane) == c.probeAddr && (h.Seal == 0 || h.Seal == c.probeToken) && c.network.now() < c.probeUntil {
		echo, mac := slices.Clone(frame), c.MAC()
		copy(echo, prober[:])
		copy(echo[len(prober):], mac[:])
		h.Kind = wire.KindEcho
		h.Put(echo[len(frame)-len(body):])
		c.network.carry(c, echo)
	}
	return true
}
