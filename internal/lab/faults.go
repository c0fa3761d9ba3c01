package lab

import (
	"fmt"
	"math"
	"slices"
)

// faults is what a switch port does to frames besides forwarding them.
type faults struct {
	silent    bool
	loss      float64
	sizeLimit int
	blocked   []*Cable // senders whose frames never reach this card
	detour    int      // index of the interface that slows the uplink, or 0
}

// SetLoss drops each frame on its way to this card with the given probability,
// independently of other cards.
func (c *Cable) SetLoss(probability float64) error {
	if probability < 0 || probability > 1 || math.IsNaN(probability) {
		return fmt.Errorf("lab: a loss of %v is not between 0 and 1", probability)
	}
	return c.setFault("set loss", func() { c.faults.loss = probability })
}

// DropAbove drops frames longer than size, Ethernet header included, in both
// directions. Zero lifts the limit.
func (c *Cable) DropAbove(size int) error {
	if size < 0 || size > math.MaxInt32 {
		return fmt.Errorf("lab: %d is not a frame size", size)
	}
	return c.setFault("limit frame size", func() { c.faults.sizeLimit = size })
}

// CutSilently drops every frame in both directions until Restore, and leaves
// the carrier up.
func (c *Cable) CutSilently() error {
	return c.setFault("cut silently", func() { c.faults.silent = true })
}

// BlockFrom drops the frames that come to this card with the sender's MAC
// address. The other direction stays open.
func (c *Cable) BlockFrom(sender *Card) error {
	return c.setFault("block", func() { c.faults.blocked = append(c.faults.blocked, sender.Cables[c.plane]) })
}

// UnblockFrom undoes BlockFrom.
func (c *Cable) UnblockFrom(sender *Card) error {
	return c.setFault("unblock", func() {
		c.faults.blocked = slices.DeleteFunc(c.faults.blocked, func(other *Cable) bool { return other.card == sender })
	})
}

func (c *Cable) setFault(action string, set func()) error {
	return c.change(action, func() error {
		set()
		return c.applyFaults()
	})
}

// applyFaults compiles the faults into the port's two filters. A port without
// faults has no filter, and so costs nothing.
func (c *Cable) applyFaults() error {
	var fromCard, toCard rules
	if c.faults.silent {
		fromCard.dropLongerThan(0)
		toCard.dropLongerThan(0)
	}
	if c.faults.sizeLimit > 0 {
		fromCard.dropLongerThan(c.faults.sizeLimit)
		toCard.dropLongerThan(c.faults.sizeLimit)
	}
	if c.faults.detour != 0 {
		fromCard.detour(c.faults.detour)
	}
	if c.faults.loss > 0 {
		toCard.dropAtRandom(c.faults.loss)
	}
	for _, sender := range c.faults.blocked {
		toCard.dropFrom(sender.MAC())
	}
	return c.fabric.setFilters(c.port, fromCard, toCard)
}
