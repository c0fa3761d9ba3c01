package slowpath

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// names keeps the directory. Each processor owns its part, and tells every peer of
// the slots that have changed since the version which that one has confirmed, a page
// at a time. A freed slot stands in for the name that it held, so no log is needed,
// and a peer that has been away for any time catches up in the same way.
type names struct {
	*Path
	byVersion []uint16 // own slots
	changed   []string // own names that the fast path has yet to hear of
	retryAt   time.Duration
	page      wire.Names // reused, since Send makes it escape
}

// A reader is how far a peer has come in this processor's names.
type reader struct {
	version uint32
	retry   control.Retry
}

// List implements [control.SlowPath].
func (p *Path) List(l wire.Listing) wire.Listing {
	slots := p.Self.Names.Slots
	free := slices.IndexFunc(slots, func(l wire.Listing) bool { return l.Name == "" })
	if l.Slot = uint16(free); free < 0 {
		l.Slot = uint16(len(slots))
	}
	return p.names.set(l)
}

// Unlist implements [control.SlowPath].
func (p *Path) Unlist(l wire.Listing) { p.names.set(wire.Listing{Slot: l.Slot}) }

func (ns *names) set(l wire.Listing) wire.Listing {
	l.Version = ns.Self.Names.Version + 1
	old := ns.Self.Names.Set(l)
	ns.byVersion = append(control.Without(ns.byVersion, l.Slot), l.Slot)
	ns.changed, ns.retryAt = append(ns.changed, cmp.Or(l.Name, old.Name)), ns.Now
	return l
}

// peerChanged says that a peer has come up or gone down, and its names with it.
func (ns *names) peerChanged(l *link) {
	l.reader.retry, ns.retryAt = control.Retry{}, ns.Now
	ns.Host.NamesChanged()
}

func (ns *names) run() {
	if ns.Now < ns.retryAt {
		return
	}
	for _, name := range ns.changed {
		ns.Fast.NameChanged(ns.Self, name)
		ns.Host.NamesChanged()
	}
	ns.changed, ns.retryAt = nil, control.Never
	for _, l := range ns.links.all {
		if r := &l.reader; l.peer.Up && l.peer.Can(wire.CanName) && r.version != ns.Self.Names.Version {
			if r.retry.Due(ns.Now, firstRetry, ns.Tick()) {
				ns.Wire.Send(l.peer, ns.pageAfter(r.version))
			}
			ns.retryAt = min(ns.retryAt, r.retry.At)
		}
	}
}

func (ns *names) pageAfter(version uint32) *wire.Names {
	slots, room := ns.Self.Names.Slots, wire.NamesPage
	first, _ := slices.BinarySearchFunc(ns.byVersion, version+1, func(slot uint16, v uint32) int { return cmp.Compare(slots[slot].Version, v) })
	ns.page = wire.Names{After: version, List: ns.page.List[:0]}
	for _, slot := range ns.byVersion[first:] {
		if room -= slots[slot].Size(); room < 0 {
			break
		}
		ns.page.List = append(ns.page.List, slots[slot])
	}
	return &ns.page
}

func (ns *names) confirmed(from *control.Peer, version uint32) {
	if r := &ns.links.byAddr[from.Addr].reader; version != r.version && version <= ns.Self.Names.Version {
		*r, ns.retryAt = reader{version: version}, ns.Now
	}
}

// told takes a page, unless something before it is missing.
func (ns *names) told(from *control.Peer, page *wire.Names) {
	for _, l := range page.List {
		if page.After > from.Names.Version || l.Version <= from.Names.Version || l.Slot >= control.MaxNames {
			continue
		}
		old := from.Names.Set(l)
		ns.Fast.NameChanged(from, old.Name)
		ns.Fast.NameChanged(from, l.Name)
		ns.Host.NamesChanged()
	}
	ns.confirm(from)
}

func (ns *names) confirm(to *control.Peer) {
	ns.Wire.Send(to, &wire.NamesAck{Version: to.Names.Version})
}

// DescribeNames lists the chassis's names that begin with prefix.
func (p *Path) DescribeNames(prefix string) inspect.Directory {
	d := inspect.Directory{Names: []inspect.Name{}, Unlisted: p.Unlisted()}
	for _, peer := range p.Roster {
		for _, l := range peer.Names.Slots {
			if !peer.Up || l.Name == "" || !strings.HasPrefix(l.Name, prefix) {
				continue
			}
			name := inspect.Name{Name: l.Name, Kind: inspect.Service, Addr: peer.Addr, PID: int(l.PID), Instance: l.Version}
			if l.Group {
				name.Kind = inspect.Subscription
			}
			d.Names = append(d.Names, name)
		}
	}
	slices.SortFunc(d.Names, func(a, b inspect.Name) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Instance, b.Instance))
	})
	return d
}
