// Package lab builds a chassis out of network namespaces: one for the switch,
// with a bridge per plane, and one for each card, cabled to it by veth.
//
// The namespaces have no names. Only descriptors and child processes hold
// them, so however the process ends, the kernel removes everything. Nothing is
// ever created in the caller's own namespace.
package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
)

// The limits come from the addressing: a card's number is one byte of its MAC
// and IPv4 addresses.
const (
	maxCards  = 250
	maxPlanes = 2
)

// Config describes a chassis. Only Cards is required.
type Config struct {
	Cards  int
	Planes int // separate switches that every card is cabled to; 1 by default
	MTU    int // 1500 by default
	Queues int // receive and transmit queues of each interface; 1 by default

	// IPv4 gives each interface an address, and routes multicast to plane 0.
	IPv4 bool
	// NoSegmentationOffload makes each card cut TCP and UDP into frames before
	// they reach the cable. Otherwise veth carries 64 KB packets, as no wire does.
	NoSegmentationOffload bool
}

// A Chassis is a switch and its cards. Its methods, and those of its cards and
// cables, are safe for concurrent use until Close, except those that change Cards.
type Chassis struct {
	Cards []*Card

	config   Config
	fabric   *namespace
	bridges  []netlink.Link // by plane
	launches chan func()
	children []*os.Process // added to by launches only
}

// New builds a chassis. Every port is forwarding when it returns.
func New(config Config) (*Chassis, error) {
	config.Planes = cmp.Or(config.Planes, 1)
	config.MTU = cmp.Or(config.MTU, 1500)
	config.Queues = cmp.Or(config.Queues, 1)
	if config.Cards < 1 || config.Cards > maxCards {
		return nil, fmt.Errorf("lab: %d cards: a chassis holds 1 to %d", config.Cards, maxCards)
	}
	if config.Planes < 1 || config.Planes > maxPlanes {
		return nil, fmt.Errorf("lab: %d planes: a chassis has 1 to %d", config.Planes, maxPlanes)
	}
	if err := CheckPrivileges(); err != nil {
		return nil, err
	}
	fabric, err := newNamespace()
	if err != nil {
		return nil, fmt.Errorf("lab: %w", err)
	}
	c := &Chassis{config: config, fabric: fabric, launches: make(chan func())}
	go c.launch()
	if err := c.build(); err != nil {
		return nil, errors.Join(fmt.Errorf("lab: %w", err), c.Close())
	}
	return c, nil
}

// Close kills the processes that were started on the cards, and lets go of the
// namespaces.
func (c *Chassis) Close() error {
	close(c.launches)
	for _, child := range c.children {
		_ = child.Kill() // fails only for one that has ended
	}
	err := c.fabric.close()
	for _, card := range c.Cards {
		err = errors.Join(err, card.namespace.close())
	}
	return err
}

func (c *Chassis) build() error {
	for plane := range c.config.Planes {
		if err := c.addBridge(plane); err != nil {
			return fmt.Errorf("add the bridge of plane %d: %w", plane, err)
		}
	}
	for range c.config.Cards {
		if _, err := c.AddCard(); err != nil {
			return err
		}
	}
	return nil
}

// addBridge adds a switch that floods multicast. Spanning tree is off by
// default, so a port forwards as soon as it has carrier.
func (c *Chassis) addBridge(plane int) error {
	bridge := &netlink.Bridge{LinkAttrs: c.linkAttrs(fmt.Sprint("plane", plane)), MulticastSnooping: new(false)}
	if err := c.fabric.LinkAdd(bridge); err != nil {
		return err
	}
	c.bridges = append(c.bridges, bridge)
	return c.fabric.LinkSetUp(bridge)
}

// AddCard plugs in one more card. It has the MAC and IPv4 addresses of the first free slot.
func (c *Chassis) AddCard() (*Card, error) {
	card := &Card{chassis: c}
	for slices.ContainsFunc(c.Cards, func(other *Card) bool { return other.index == card.index }) {
		card.index++
	}
	if card.index == maxCards {
		return nil, fmt.Errorf("the chassis is full, with %d cards", maxCards)
	}
	var err error
	if card.namespace, err = newNamespace(); err != nil {
		return nil, err
	}
	c.Cards = append(c.Cards, card)
	for plane := range c.config.Planes {
		cable := &Cable{card: card, plane: plane, fabric: c.fabric}
		if err = cable.create(); cable.port != nil {
			card.Cables = append(card.Cables, cable)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("add card %d: %w", card.index, err), c.RemoveCard(card))
		}
	}
	return card, nil
}

// RemoveCard pulls a card out, and lifts the blocks against it, which would meet the
// next in its slot. The caller ends its processes.
func (c *Chassis) RemoveCard(card *Card) (err error) {
	c.Cards = slices.DeleteFunc(c.Cards, func(other *Card) bool { return other == card })
	for plane, cable := range card.Cables {
		err = errors.Join(err, cable.Delete())
		for _, other := range c.Cards {
			err = errors.Join(err, other.Cables[plane].UnblockFrom(card))
		}
	}
	return errors.Join(err, card.namespace.close())
}

func (c *Chassis) linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	attrs.MTU = c.config.MTU
	return attrs
}

// A Card is one network namespace, with an interface on each plane.
type Card struct {
	Cables []*Cable // by plane

	chassis   *Chassis
	index     int
	namespace *namespace
}

// Do calls f on the calling goroutine, with its thread inside the card's
// namespace. Sockets that f opens stay there; goroutines that it starts do not.
func (c *Card) Do(f func() error) error { return c.namespace.do(f) }

// NamespacePath returns a path by which another process can enter the card's
// namespace. It is valid for as long as the card is in the chassis.
func (c *Card) NamespacePath() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), c.namespace.descriptor)
}
