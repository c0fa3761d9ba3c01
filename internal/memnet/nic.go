package memnet

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	minFrame    = 60
	headroom    = 64
	defaultRing = 1024
)

// Quirks are what some NICs do and others do not.
type Quirks struct {
	StripsVLAN bool
	// Ring, unless zero, is the most frames that may await completion.
	Ring int
	// CarrierLag is how late a change of carrier is reported.
	CarrierLag time.Duration
	// Filters, unless zero, is the most multicast addresses that can be joined.
	Filters int
}

var errNoFilter = errors.New("memnet: no multicast filter left")

// NICConfig describes a NIC.
type NICConfig struct {
	// Owner is for the network's user, to tell NICs apart in a Filter.
	Owner wire.Addr
	// Address is its MAC. If zero, it gets one that is new to the network.
	Address wire.MAC
	MTU     int
	// Frames is the size of the pool. The NIC keeps up to Fill of them to receive into.
	Frames, Fill int
	// Latency bounds how late the NIC reads a frame, and how much later it completes it.
	Latency time.Duration
	Quirks
	// Memory, if set, is reused for the pool. It must be MemorySize long.
	Memory []byte
	// Interrupt is called, under the network's lock, when a frame has arrived
	// or the carrier has changed.
	Interrupt func()
}

func (c *NICConfig) frameSize() int { return (c.MTU + 18 + headroom + 63) &^ 63 }

// MemorySize returns the size of the NIC's pool in bytes.
func (c *NICConfig) MemorySize() int { return c.Frames * c.frameSize() }

// A NIC is one port of a Network. It implements engine.NIC.
type NIC struct {
	NICConfig
	network  *Network
	pool     *ring.Pool
	carrier  atomic.Bool
	reported atomic.Bool // the carrier, as its driver has it
	readable atomic.Bool

	// The rest is under the network's lock.
	groups map[wire.MAC]int
	fill   []ring.Frame
	// Once the fill ring has run out, the NIC receives nothing until Receive wakes it.
	stalled     bool
	received    ring.Deque[ring.Packet]
	queued      []ring.Packet // not yet kicked
	outstanding int
	readAt      time.Duration // of the last frame kicked; frames leave in order
	completed   []ring.Frame
	unplugged   bool

	probeAddr, probeToken uint32
	probeUntil            time.Duration
}

// Plug adds a NIC, with a carrier.
func (n *Network) Plug(config NICConfig) *NIC {
	if config.Memory == nil {
		config.Memory = make([]byte, config.MemorySize())
	}
	nic := &NIC{NICConfig: config, network: n, pool: ring.NewPool(config.Memory, config.frameSize()), groups: map[wire.MAC]int{}}
	nic.carrier.Store(true)
	nic.reported.Store(true)
	nic.refill()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.made++
	nic.Address = cmp.Or(nic.Address, wire.MAC{0x02, 0, 0, byte(n.made >> 16), byte(n.made >> 8), byte(n.made)})
	n.nics = append(n.nics, nic)
	return nic
}

// Unplug removes the NIC for good, as a loss of power would. Its memory is not
// touched afterwards.
func (c *NIC) Unplug() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.unplugged = true
	c.carrier.Store(false)
	c.reported.Store(false)
	c.network.nics = slices.DeleteFunc(c.network.nics, func(other *NIC) bool { return other == c })
}

// SetCarrier pulls the cable, or puts it back.
func (c *NIC) SetCarrier(up bool) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.carrier.Store(up && !c.unplugged)
	report := func() {
		c.reported.Store(c.carrier.Load())
		c.Interrupt()
	}
	if c.CarrierLag == 0 {
		report()
	} else {
		c.network.schedule(c.network.now()+c.CarrierLag, report)
	}
}

// Inject sends a frame from the NIC's port, as another program on its card could.
func (c *NIC) Inject(frame []byte) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.network.carry(c, padded(frame))
}

func padded(frame []byte) []byte {
	b := make([]byte, max(len(frame), minFrame))
	copy(b, frame)
	return b
}

// Pool implements engine.NIC.
func (c *NIC) Pool() *ring.Pool { return c.pool }

// MAC implements engine.NIC.
func (c *NIC) MAC() [6]byte { return c.Address }

// MTU implements engine.NIC.
func (c *NIC) MTU() int { return c.NICConfig.MTU }

// Carrier implements engine.NIC.
func (c *NIC) Carrier() bool { return c.reported.Load() }

// Readable implements engine.NIC.
func (c *NIC) Readable() bool { return c.readable.Load() }

// Join implements engine.NIC.
func (c *NIC) Join(group [6]byte) error { return c.countGroup(group, 1) }

// Leave implements engine.NIC.
func (c *NIC) Leave(group [6]byte) error { return c.countGroup(group, -1) }

func (c *NIC) countGroup(group wire.MAC, change int) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.Filters != 0 && len(c.groups) == c.Filters && c.groups[group] == 0 {
		return errNoFilter
	}
	if c.groups[group] += change; c.groups[group] == 0 {
		delete(c.groups, group)
	}
	return nil
}

// Groups returns the number of multicast filters that are open.
func (c *NIC) Groups() int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	return len(c.groups)
}

// AnswerProbes implements engine.NIC.
func (c *NIC) AnswerProbes(addr, token uint32, until time.Duration) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.probeAddr, c.probeToken, c.probeUntil = addr, token, until
}

// Transmit implements engine.NIC.
func (c *NIC) Transmit(packets []ring.Packet) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n := min(len(packets), cmp.Or(c.Ring, defaultRing)-c.outstanding)
	c.queued = append(c.queued, packets[:n]...)
	c.outstanding += n
	return n
}

// Kick implements engine.NIC.
func (c *NIC) Kick() {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(c.queued) == 0 {
		return
	}
	packets := c.queued
	c.queued = nil
	c.readAt = max(c.readAt, n.now()+n.upTo(c.Latency))
	n.schedule(c.readAt, func() {
		for _, packet := range packets {
			if !c.unplugged {
				n.carry(c, padded(c.pool.Bytes(packet)))
			}
		}
	})
	n.schedule(c.readAt+n.upTo(c.Latency), func() {
		for _, packet := range slices.Backward(packets) { // no order is promised
			c.completed = append(c.completed, packet.Frame)
		}
	})
}

// Complete implements engine.NIC.
func (c *NIC) Complete(frames []ring.Frame) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n := copy(frames, c.completed)
	c.completed = slices.Delete(c.completed, 0, n)
	c.outstanding -= n
	return n
}

// Receive implements engine.NIC.
func (c *NIC) Receive(packets []ring.Packet) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n := min(len(packets), c.received.Len())
	for i := range n {
		packets[i] = c.received.Pop()
	}
	c.readable.Store(c.received.Len() > 0)
	c.refill()
	return n
}

func (c *NIC) refill() {
	for len(c.fill)+c.received.Len() < c.Fill {
		frame, ok := c.pool.Get()
		if !ok {
			break
		}
		c.fill = append(c.fill, frame)
	}
	c.stalled = len(c.fill) == 0
}

func (c *NIC) admits(frame []byte) bool {
	to := wire.MAC(frame)
	return c.carrier.Load() && len(frame) <= c.NICConfig.MTU+18 && (to == c.Address || c.groups[to] > 0)
}

func (c *NIC) arrive(frame []byte) {
	if !c.carrier.Load() || c.answered(frame) || c.stalled {
		return
	}
	if _, body, _ := wire.StripEthernet(frame); c.StripsVLAN && len(frame)-len(body) > 14 {
		frame = slices.Concat(frame[:12], frame[16:])
	}
	last := len(c.fill) - 1
	packet := ring.Packet{Frame: c.fill[last], Offset: headroom, Length: uint16(len(frame))}
	c.fill, c.stalled = c.fill[:last], last == 0
	copy(c.pool.Bytes(packet), frame)
	*c.received.Push() = packet
	c.readable.Store(true)
	c.Interrupt()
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
		echo := slices.Clone(frame)
		copy(echo, prober[:])
		copy(echo[len(prober):], c.Address[:])
		h.Kind = wire.KindEcho
		h.Put(echo[len(frame)-len(body):])
		c.network.carry(c, echo)
	}
	return true
}
