package memnet

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/midplane-net/midplane/ring"
)

// A Health is what a NIC does with the frames that it is given to send. Its
// carrier does not show it.
type Health uint8

const (
	// Sound sends them.
	Sound Health = iota
	// Failing completes them unsent.
	Failing
	// Hung neither sends nor completes them, until it has another health.
	Hung
)

// A transmitter is the half of a NIC that puts frames on the network.
type transmitter struct {
	health      Health
	queued      []loan // not yet kicked
	kicked      []*batch
	outstanding int
	readAt      time.Duration // of the last frame kicked; frames leave in order
	completed   []ring.Frame
}

// A loan is a packet that the NIC may read at any time until it completes.
type loan struct {
	ring.Packet
	bytes []byte // as they were queued
}

// A batch is the loans of one kick. It is empty once they have completed.
type batch struct{ loans []loan }

// SetHealth applies to the frames that have not been kicked yet.
func (c *NIC) SetHealth(health Health) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.health = health
	c.kick()
}

// Transmit implements ethernet.NIC.
func (c *NIC) Transmit(packets []ring.Packet) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n := min(len(packets), cmp.Or(c.Ring, defaultRing)-c.outstanding)
	for _, packet := range packets[:n] {
		c.pool.MustBeForSending(packet.Frame)
		c.queued = append(c.queued, loan{packet, padded(c.pool.Bytes(packet))})
	}
	c.outstanding += n
	if c.deleted || c.unplugged {
		c.abandonSending()
	}
	return n
}

// Kick implements ethernet.NIC.
func (c *NIC) Kick() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.kick()
}

func (c *NIC) kick() {
	if len(c.queued) == 0 || c.health == Hung {
		return
	}
	n, b, sound := c.network, &batch{c.queued}, c.health == Sound
	c.queued, c.readAt = nil, max(c.readAt, n.now()+n.upTo(c.Latency+c.ReadLag))
	if c.ReadLag > 0 && sound {
		c.completeUnread(b)
		return
	}
	c.kicked = append(c.kicked, b)
	n.schedule(c.readAt, func() {
		for _, l := range b.loans {
			if c.demandIntact(l); sound && c.fits(l.bytes) {
				n.carry(c, l.bytes)
			}
		}
	})
	n.schedule(c.readAt+n.upTo(c.Latency), func() {
		for _, l := range b.loans {
			c.demandIntact(l)
		}
		c.complete(b)
		c.kicked = slices.DeleteFunc(c.kicked, func(other *batch) bool { return other == b })
	})
}

// completeUnread gives frames back, and sends their memory later.
func (c *NIC) completeUnread(b *batch) {
	loans := b.loans
	c.complete(b)
	c.network.schedule(c.readAt, func() {
		for _, l := range loans {
			if !c.unplugged && c.fits(l.bytes) {
				c.network.carry(c, padded(c.pool.Bytes(l.Packet)))
			}
		}
	})
}

// demandIntact panics where a real NIC would send the wrong bytes, which the
// protocol would repair as a loss, and so hide.
func (c *NIC) demandIntact(l loan) {
	if !bytes.Equal(c.pool.Bytes(l.Packet), l.bytes[:l.Length]) {
		panic("memnet: a frame was written between its submission and its completion")
	}
}

func (c *NIC) complete(b *batch) {
	for _, l := range slices.Backward(b.loans) { // no order is promised
		c.completed = append(c.completed, l.Frame)
	}
	b.loans = nil
}

func (c *NIC) abandonSending() {
	for _, b := range append(c.kicked, &batch{c.queued}) {
		c.complete(b)
	}
	c.queued, c.kicked = nil, nil
}

// Complete implements ethernet.NIC.
func (c *NIC) Complete(frames []ring.Frame) int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	n := copy(frames, c.completed)
	c.completed = slices.Delete(c.completed, 0, n)
	c.outstanding -= n
	return n
}
