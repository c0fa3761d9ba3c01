package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
)

// A Cable joins one interface of a card to its port on one plane's switch.
// Faults are set on it, and all take effect in the switch, because AF_XDP
// bypasses the card's own queues and filters.
type Cable struct {
	card   *Card
	plane  int
	fabric *namespace

	mu     sync.Mutex
	port   netlink.Link // the switch's end
	faults faults
}

// Interface returns the name of the card's end: eth0 on plane 0, eth1 on plane 1.
func (c *Cable) Interface() string { return fmt.Sprint("eth", c.plane) }

// MAC returns the address of the card's end.
func (c *Cable) MAC() net.HardwareAddr {
	return net.HardwareAddr{0x02, 0, 0, 0, byte(c.plane), byte(c.card.index + 1)}
}

// IP returns the address that [Config.IPv4] gives to the card's end. It is in
// the range that RFC 2544 sets aside for test networks.
func (c *Cable) IP() netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte(c.plane), byte(c.card.index + 1)})
}

// AtCard is like [Card.Do], and gives f the index of the card's end.
func (c *Cable) AtCard(f func(index int) error) error { return c.card.namespace.at(c.Interface(), f) }

// AtSwitch is like AtCard, for the switch's end.
func (c *Cable) AtSwitch(f func(index int) error) error { return c.fabric.at(c.name("port"), f) }

// Cut pulls the cable: the card loses carrier.
func (c *Cable) Cut() error {
	return c.change("cut", func() error { return c.fabric.LinkSetDown(c.port) })
}

// Restore undoes Cut and CutSilently. Frames flow when it returns.
func (c *Cable) Restore() error {
	return c.change("restore", func() error {
		c.faults.silent = false
		if err := c.applyFaults(); err != nil {
			return err
		}
		return c.plugIn()
	})
}

// Choke lets only the shortest frames pass, until it is called with false. The
// carrier stays up, and the card's driver reports each send that fails.
func (c *Cable) Choke(choked bool) error {
	const leastMTU = 68
	mtu := c.card.chassis.config.MTU
	if choked {
		mtu = leastMTU
	}
	return c.change("choke", func() error { return c.fabric.LinkSetMTU(c.port, mtu) })
}

// Delete removes the card's interface, as if its NIC were unplugged. The
// cable's faults and rate limits go with it.
func (c *Cable) Delete() error {
	return c.change("delete", func() error {
		err := errors.Join(c.fabric.LinkDel(c.port), c.removeDetour())
		c.faults = faults{}
		return err
	})
}

// Recreate undoes Delete. The interface has its old name and addresses, and a
// new index.
func (c *Cable) Recreate() error { return c.change("recreate", c.create) }

// change runs f under the cable's lock, and gives its error a context.
func (c *Cable) change(action string, f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := f(); err != nil {
		return fmt.Errorf("lab: card %d, %s: %s: %w", c.card.index, c.Interface(), action, err)
	}
	return nil
}

// name returns a name for one of the cable's interfaces in the switch.
func (c *Cable) name(kind string) string {
	return fmt.Sprintf("%s%d-%d", kind, c.plane, c.card.index)
}

func (c *Cable) create() error {
	chassis := c.card.chassis
	port := netlink.NewVeth(chassis.linkAttrs(c.name("port")))
	port.MasterIndex = chassis.bridges[c.plane].Attrs().Index
	port.NumRxQueues = chassis.config.Queues
	port.NumTxQueues = chassis.config.Queues
	port.PeerName = c.Interface()
	port.PeerHardwareAddr = c.MAC()
	port.PeerNamespace = netlink.NsFd(c.card.namespace.descriptor)
	if err := c.fabric.LinkAdd(port); err != nil {
		return fmt.Errorf("add a veth pair: %w", err)
	}
	c.port = port
	if err := c.configureCardEnd(chassis.config); err != nil {
		return err
	}
	return c.plugIn()
}

func (c *Cable) configureCardEnd(config Config) error {
	ns := c.card.namespace
	link, err := ns.LinkByName(c.Interface())
	if err != nil {
		return err
	}
	if err := ns.LinkSetUp(link); err != nil {
		return err
	}
	if config.NoSegmentationOffload {
		if err := ns.do(func() error { return disableSegmentationOffload(c.Interface()) }); err != nil {
			return fmt.Errorf("switch off segmentation offload: %w", err)
		}
	}
	if !config.IPv4 {
		return nil
	}
	address := &net.IPNet{IP: c.IP().AsSlice(), Mask: net.CIDRMask(24, 32)}
	if err := ns.AddrAdd(link, &netlink.Addr{IPNet: address}); err != nil || c.plane != 0 {
		return err
	}
	multicast := &net.IPNet{IP: net.IPv4(224, 0, 0, 0), Mask: net.CIDRMask(4, 32)}
	return ns.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: multicast, Scope: netlink.SCOPE_LINK})
}

func (c *Cable) plugIn() error {
	if err := c.fabric.LinkSetUp(c.port); err != nil {
		return err
	}
	return errors.Join(c.fabric.awaitUp(c.port.Attrs().Name), c.card.namespace.awaitUp(c.Interface()))
}
