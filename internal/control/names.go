package control

import (
	"iter"
	"strings"

	"github.com/midplane-net/midplane/wire"
)

// PrivatePrefix begins the names that midplane uses for itself. They come and go
// with calls and snapshots, and are known to those who need them, so they are not listed.
const PrivatePrefix = "midplane/"

// Private reports whether a name is kept out of the directory.
func Private(name string) bool { return strings.HasPrefix(name, PrivatePrefix) }

// InspectService is where a node takes other cards' questions about itself. The names
// that the answers go to begin with it too.
const InspectService = PrivatePrefix + "inspect"

// Unobserved reports whether a name serves only to look at a node, and so is left out
// of all that there is to see.
func Unobserved(name string) bool { return strings.HasPrefix(name, InspectService) }

// Names are one incarnation's part of the directory. They count only while it is up.
type Names struct {
	// Version is that of the last change that is here, and Announced what the
	// incarnation's first hello said.
	Version, Announced uint32
	Slots              []wire.Listing
	byName             map[string][]uint16
}

// Set changes a slot, and returns what it held.
func (n *Names) Set(l wire.Listing) (old wire.Listing) {
	if n.byName == nil {
		n.byName = map[string][]uint16{}
	}
	n.Slots = append(n.Slots, make([]wire.Listing, max(int(l.Slot)+1-len(n.Slots), 0))...)
	old, n.Slots[l.Slot], n.Version = n.Slots[l.Slot], l, l.Version
	if n.byName[old.Name] = Without(n.byName[old.Name], l.Slot); len(n.byName[old.Name]) == 0 {
		delete(n.byName, old.Name)
	}
	if l.Name != "" {
		n.byName[l.Name] = append(n.byName[l.Name], l.Slot)
	}
	return old
}

// Listings yields the peer's listeners of a service, or its subscription to a group.
func (p *Peer) Listings(name string, group bool) iter.Seq[wire.Listing] {
	return func(yield func(wire.Listing) bool) {
		for _, slot := range p.Names.byName[name] {
			if l := p.Names.Slots[slot]; p.Up && l.Group == group && !yield(l) {
				return
			}
		}
	}
}

// Lists reports whether Listings has any.
func (p *Peer) Lists(name string, group bool) bool {
	for range p.Listings(name, group) {
		return true
	}
	return false
}

// Unlisted returns the processors that are up, and cannot announce names.
func (d *Directory) Unlisted() (addrs []wire.Addr) {
	for _, peer := range d.Roster {
		if peer.Up && !peer.Can(wire.CanName) {
			addrs = append(addrs, peer.Addr)
		}
	}
	return addrs
}
