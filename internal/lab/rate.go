package lab

import (
	"errors"

	"github.com/vishvananda/netlink"
)

const (
	// portQueueBytes is about one port's share of a small switch's buffer.
	portQueueBytes = 256 << 10
	// portBurstBytes lets a port catch up after a late timer, and holds the
	// largest frame.
	portBurstBytes = 32 << 10
)

// LimitDownlink slows the frames that go to the card. What overflows the
// port's queue is dropped. Zero lifts the limit.
func (c *Cable) LimitDownlink(bitsPerSecond uint64) error {
	return c.change("limit the downlink", func() error { return c.fabric.setRate(c.port, bitsPerSecond) })
}

// LimitUplink is like LimitDownlink, for the frames that the card sends.
func (c *Cable) LimitUplink(bitsPerSecond uint64) error {
	return c.change("limit the uplink", func() error {
		if err := c.removeDetour(); err != nil {
			return err
		}
		if bitsPerSecond > 0 {
			if err := c.addDetour(bitsPerSecond); err != nil {
				return err
			}
		}
		return c.applyFaults()
	})
}

// addDetour builds a slow veth pair that leads back to the port. Only frames
// that leave an interface can be queued, and the card's frames arrive.
func (c *Cable) addDetour(bitsPerSecond uint64) error {
	entrance := netlink.NewVeth(c.card.chassis.linkAttrs(c.name("slow")))
	entrance.PeerName = c.name("back")
	if err := c.fabric.LinkAdd(entrance); err != nil {
		return err
	}
	c.faults.detour = entrance.Index
	exit, err := c.fabric.LinkByName(entrance.PeerName)
	if err != nil {
		return err
	}
	var back rules
	back.endDetour(c.port.Attrs().Index)
	return errors.Join(
		c.fabric.setFilters(exit, back, nil),
		c.fabric.setRate(entrance, bitsPerSecond),
		c.fabric.LinkSetUp(exit),
		c.fabric.LinkSetUp(entrance),
		c.fabric.awaitUp(entrance.Name),
	)
}

func (c *Cable) removeDetour() error {
	if c.faults.detour == 0 {
		return nil
	}
	entrance := &netlink.Veth{Index: c.faults.detour}
	c.faults.detour = 0
	return c.fabric.LinkDel(entrance)
}

func (n *namespace) setRate(link netlink.Link, bitsPerSecond uint64) error {
	rate := max(bitsPerSecond/8, 1)
	bucket := &netlink.Tbf{
		LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT,
		Rate:   rate,
		Limit:  portQueueBytes,
		Buffer: netlink.Xmittime(rate, portBurstBytes),
	}
	// Replacing first means that there is always a limit to lift.
	if err := n.QdiscReplace(bucket); err != nil || bitsPerSecond > 0 {
		return err
	}
	return n.QdiscDel(bucket)
}
