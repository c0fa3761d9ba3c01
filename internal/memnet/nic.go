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
	maxHeader   = 18 // with a VLAN tag
	checksum    = 4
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
	// Queues, unless zero, is the number of receive queues. They share Fill, and
	// are emptied in turn, so frames overtake one another. A frame's addresses
	// choose its queue, or with Sprays chance does.
	Queues int
	Sprays bool
	// Trails leaves junk after each received frame, as padding and as a checksum.
	Trails bool
	// ReadLag, unless zero, has each frame complete as it is kicked, and be read up
	// to that much later than usual. What its memory then holds is sent.
	ReadLag time.Duration
}

var errNoFilter = errors.New("memnet: no multicast filter left")

// NICConfig describes a NIC.
type NICConfig struct {
	// Owner is for the network's user, to tell NICs apart in a Filter.
	Owner wire.Addr
	// Address is its first MAC. If zero, it gets one that is new to the network.
	Address wire.MAC
	// MTU is also the most that its frames have room for.
	MTU int
	// The pool has SendFrames to send from, Fill that the NIC keeps to receive into,
	// and ReceiveFrames for its user to hold once they are received.
	SendFrames, ReceiveFrames, Fill int
	// Latency bounds how late the NIC reads a frame, and how much later it completes it.
	Latency time.Duration
	Quirks
	// Memory, if set, is reused for the pool. It must be MemorySize long.
	Memory []byte
	// Interrupt is called, under the network's lock, when a frame has arrived
	// or the carrier, the MAC or the MTU has changed.
	Interrupt func()
}

func (c *NICConfig) frameSize() int { return (c.MTU + maxHeader + checksum + headroom + 63) &^ 63 }

// MemorySize returns the size of the NIC's pool in bytes.
func (c *NICConfig) MemorySize() int {
	return (c.SendFrames + c.ReceiveFrames + c.Fill) * c.frameSize()
}

// A NIC is one port of a Network. It implements ethernet.NIC.
type NIC struct {
	NICConfig
	network  *Network
	pool     *ring.Pool
	carrier  atomic.Bool
	reported atomic.Bool // the carrier, as its driver has it
	readable atomic.Bool
	mac      atomic.Pointer[wire.MAC]
	mtu      atomic.Int32

	// The rest is under the network's lock.
	groups    map[wire.MAC]int
	cut       bool // the cable
	deleted   bool // the interface
	unplugged bool
	receiver
	transmitter

	probeAddr, probeToken uint32
	probeUntil            time.Duration
}

// Plug adds a NIC, with a carrier.
func (n *Network) Plug(config NICConfig) *NIC {
	if config.Memory == nil {
		config.Memory = make([]byte, config.MemorySize())
	}
	nic := &NIC{NICConfig: config, network: n, pool: ring.NewPool(config.Memory, config.frameSize(), config.SendFrames), groups: map[wire.MAC]int{}}
	nic.carrier.Store(true)
	nic.reported.Store(true)
	nic.mtu.Store(int32(config.MTU))
	nic.openQueues()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.made++
	nic.Address = cmp.Or(nic.Address, wire.MAC{0x02, 0, 0, byte(n.made >> 16), byte(n.made >> 8), byte(n.made)})
	nic.mac.Store(new(nic.Address))
	n.nics = append(n.nics, nic)
	return nic
}

// Unplug removes the NIC for good, as a loss of power would. Its memory is not
// touched afterwards.
func (c *NIC) Unplug() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.unplugged = true
	c.abandonSending()
	c.carrier.Store(false)
	c.reported.Store(false)
	c.network.nics = slices.DeleteFunc(c.network.nics, func(other *NIC) bool { return other == c })
}

// SetCarrier pulls the cable, or puts it back.
func (c *NIC) SetCarrier(up bool) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.cut = !up
	c.followCarrier(c.CarrierLag)
}

func (c *NIC) followCarrier(lag time.Duration) {
	c.carrier.Store(!c.cut && !c.deleted && !c.unplugged)
	report := func() {
		c.reported.Store(c.carrier.Load())
		c.Interrupt()
	}
	if lag == 0 {
		report()
	} else {
		c.network.schedule(c.network.now()+lag, report)
	}
}

// Delete takes the interface away until Recreate. What had arrived is lost, and
// what was queued completes, sent or not. The pool and the filters stay.
func (c *NIC) Delete() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deleted = true
	c.abandonSending()
	c.discardReceived()
	c.followCarrier(0)
}

// Recreate undoes Delete.
func (c *NIC) Recreate() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deleted = false
	c.followCarrier(c.CarrierLag)
}

// SetMAC changes the NIC's address. Frames for the old one no longer reach it.
func (c *NIC) SetMAC(mac wire.MAC) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.mac.Store(&mac)
	c.Interrupt()
}

// SetMTU changes the MTU, up to that of the configuration. Longer frames pass
// in neither direction.
func (c *NIC) SetMTU(mtu int) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.mtu.Store(int32(min(mtu, c.NICConfig.MTU)))
	c.Interrupt()
}

func (c *NIC) fits(frame []byte) bool { return len(frame) <= c.MTU()+maxHeader }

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

// Pool implements ethernet.NIC.
func (c *NIC) Pool() *ring.Pool { return c.pool }

// MAC implements ethernet.NIC.
func (c *NIC) MAC() [6]byte { return *c.mac.Load() }

// MTU implements ethernet.NIC.
func (c *NIC) MTU() int { return int(c.mtu.Load()) }

// Carrier implements ethernet.NIC.
func (c *NIC) Carrier() bool { return c.reported.Load() }

// Readable implements ethernet.NIC.
func (c *NIC) Readable() bool { return c.readable.Load() }

// Join implements ethernet.NIC.
func (c *NIC) Join(group [6]byte) error { return c.countGroup(group, 1) }

// Leave implements ethernet.NIC.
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

// AnswerProbes implements ethernet.NIC.
func (c *NIC) AnswerProbes(addr, token uint32, until time.Duration) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.probeAddr, c.probeToken, c.probeUntil = addr, token, until
}
