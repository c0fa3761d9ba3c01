package receive

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	maxSubscribers = 64
	// Each stream takes a frame and a place, so an application that has stopped
	// consuming is left no more than maxStranded.
	maxStranded = 128
	// Nor is it given more once it has left maxMarkers.
	maxMarkers = 2 * control.MaxStreams
)

type nameKey struct {
	name  string
	group bool
}

// count leaves the listener that every node has out of its applications' limit.
func (k nameKey) count() int {
	if k == (nameKey{name: control.InspectService}) {
		return 0
	}
	return 1
}

// A name is an instance of a service, or a group's subscribers. Memory is charged to it.
type name struct {
	receivers []*Receiver
	openedAt  time.Duration
	listing   wire.Listing // zero if it is private
	owner     *memory.Owner
	census    census
}

// gathering reports whether more applications may be about to come back to a new daemon.
func (side *Side) gathering(n *name) bool {
	return n == nil || side.Now < n.openedAt+side.LinkTolerance/4
}

func (n *name) clogged() bool {
	return !slices.ContainsFunc(n.receivers, func(r *Receiver) bool { return !r.clogged() })
}

// A Receiver is an application's queue of deliveries, from any number of streams.
type Receiver struct {
	side    *Side
	name    *name
	spec    control.ReceiverSpec
	cursors *ring.Cursors
	sink    control.Sink
	notify  func()

	feeds     []*feed
	loose     feed          // datagrams, and the markers of connections
	orphans   int           // streams that are forgotten, but for their parcels here
	frames    int           // that its parcels lie in
	owner     *memory.Owner // of the last buffer that it was given
	histories recovery.Histories

	parcels    ring.Deque[parcel]
	pushed     int           // parcels that the sink has taken
	markers    int           // parcels that are no work
	end        uint32        // the position after the last parcel
	collected  uint32        // the consumed position, as last seen
	progressAt time.Duration // when that last moved, or it was given work after none
	generation uint32
	lease      time.Duration // as last published
	busy       bool          // in side.busy
	urgent     bool
}

// OpenReceiver starts to receive under a name. It calls notify when there may
// be something new to take from the sink.
func (side *Side) OpenReceiver(spec control.ReceiverSpec, cursors *ring.Cursors, sink control.Sink, notify func()) (*Receiver, error) {
	n, err := side.claim(&spec)
	if err != nil {
		return nil, err
	}
	r := &Receiver{side: side, name: n, spec: spec, cursors: cursors, sink: sink, notify: notify, histories: recovery.Histories{}}
	r.loose.receiver, n.receivers = r, append(n.receivers, r)
	for _, s := range side.streams {
		if s.name == n && s.session.joined() {
			s.feedOf(r).attach()
		}
	}
	for _, peer := range side.Roster {
		if peer.Linked {
			side.Wire.Send(peer, &wire.Invite{Name: spec.Name})
		}
	}
	return r, nil
}

// claim returns the name that a new receiver is to have, and lists it if it is new.
func (side *Side) claim(spec *control.ReceiverSpec) (*name, error) {
	key := nameKey{spec.Name, spec.Group}
	switch all := side.names[key]; {
	case all != nil && spec.Group && len(all[0].receivers) >= maxSubscribers:
		return nil, fmt.Errorf("%w: a group has at most %d subscribers on one node", control.ErrLimit, maxSubscribers)
	case all != nil && spec.Group:
		return all[0], nil
	case all != nil && (!spec.Shared || !all[0].receivers[0].spec.Shared):
		return nil, fmt.Errorf("%w: %q is served by process %d", control.ErrNameInUse, spec.Name, all[0].receivers[0].spec.PID)
	case side.nameCount >= control.MaxNames:
		return nil, fmt.Errorf("%w: a node receives under at most %d names", control.ErrLimit, control.MaxNames)
	}
	n, listing := &name{owner: new(memory.Owner), openedAt: side.Now}, wire.Listing{Name: spec.Name, Group: spec.Group}
	if !spec.Group {
		listing.PID = uint32(spec.PID)
	}
	if !control.Private(spec.Name) {
		n.listing = side.Slow.List(listing)
	}
	side.names[key], side.nameCount = append(side.names[key], n), side.nameCount+key.count()
	return n, nil
}

func (side *Side) release(key nameKey, n *name) {
	if side.names[key] = control.Without(side.names[key], n); len(side.names[key]) == 0 {
		delete(side.names, key)
	}
	if side.nameCount -= key.count(); n.listing.Name != "" {
		side.Slow.Unlist(n.listing)
	}
}

// Suspend is Close for a daemon that is stopping. Senders keep their messages for an
// application that returns.
func (r *Receiver) Suspend() {
	if r.collect(); r.spec.Returns {
		for _, f := range r.feeds {
			f.stream.leave(wire.ReasonRestarted)
		}
	}
	r.Close()
}

// Close frees every delivery, which the application must be done with.
func (r *Receiver) Close() {
	side := r.side
	r.collect()
	for _, f := range r.feeds {
		f.close()
	}
	for r.revoke(true); r.parcels.Len() > 0; r.pop() {
		r.parcels.At(0).cut(0)
	}
	side.busy, side.fresh = control.Without(side.busy, r), control.Without(side.fresh, r)
	if r.name.receivers = control.Without(r.name.receivers, r); len(r.name.receivers) == 0 {
		side.release(nameKey{r.spec.Name, r.spec.Group}, r.name)
	}
	r.feeds, r.cursors, r.sink, r.notify = nil, nil, nil, nil // a stream may yet refer to the receiver
}

// clogged reports whether the application is to be given no further streams.
func (r *Receiver) clogged() bool {
	return r.orphans >= maxStranded || r.markers >= maxMarkers || len(r.feeds)+r.orphans >= maxStranded && r.idleFor() >= r.side.LinkTolerance
}

func (r *Receiver) hasWork() bool { return r.parcels.Len() > r.markers }

// idleFor returns how long the application has had messages, and consumed none.
func (r *Receiver) idleFor() time.Duration {
	if !r.hasWork() {
		return 0
	}
	return r.side.Now - r.progressAt
}

func (r *Receiver) addOrphans(n int) {
	r.orphans += n
	r.side.orphans += n
}

// urge asks the application to kick the engine once it has caught up.
func (r *Receiver) urge() {
	if r.busy && !r.urgent {
		r.urgent = true
		r.cursors.State.Store(control.StateUrgent)
	}
}

// publish hands the application new parcels, and the lease.
func (r *Receiver) publish() {
	side, news := r.side, false
	// Renewing the lease at every turn would bounce its cache line for nothing.
	if !r.spec.Group && (side.Lease < r.lease || side.Lease-r.lease > side.Tick()) {
		news, r.lease = r.lease <= side.Now, side.Lease
		r.cursors.Lease.Store(int64(side.Lease))
	}
	for ; r.pushed < r.parcels.Len() && r.sink.Push(&r.parcels.At(r.pushed).delivery); r.pushed++ {
		news = true
	}
	if news {
		r.notify()
	}
}

// collect learns what the application has consumed.
func (r *Receiver) collect() {
	// A return is written before the cursor passes it, so it is read after.
	consumed := r.cursors.Consumed()
	if position, late, ok := r.cursors.Returned(); ok {
		r.returned(position, late)
	} else if consumed == r.collected { // most are, of many that are busy
		return
	}
	if consumed != r.collected {
		r.collected, r.progressAt = consumed, r.side.Now
	}
	for ; r.pushed > 0; r.pushed-- {
		oldest := r.parcels.At(0)
		passed := oldest.before(consumed)
		if oldest.consume(min(passed, oldest.valid)); passed < oldest.delivery.Count {
			return
		}
		r.pop()
	}
}

func (r *Receiver) returned(position uint32, late bool) {
	for i := range r.pushed {
		if p := r.parcels.At(i); position-p.position < p.delivery.Count {
			if p.markSeen(position - p.position + 1); late && p.revoked {
				p.cut(position - p.position)
			}
			return
		}
	}
}

// revoke takes back the items that the application has not begun: all of them,
// or those addressed to a role.
func (r *Receiver) revoke(all bool) {
	taken := r.cursors.Revoke()
	r.generation++
	for i := range r.parcels.Len() {
		if p := r.parcels.At(i); !p.revoked && (all || p.delivery.ForRole()) {
			p.revoked, p.feed.revoked = true, true
			r.side.inHand += int(p.valid - p.done)
			p.cut(p.before(taken))
			p.markSeen(p.valid)
		}
	}
	r.collect()
	r.urge()
	r.notify() // so that it skips them, which frees their frames
}

// pop frees the oldest parcel.
func (r *Receiver) pop() {
	p := r.parcels.At(0)
	f, d := p.feed, &p.delivery
	if d.Datagram && p.done < d.Count {
		r.side.dropDatagrams(d.From, r.spec.Name, int(d.Count-p.done), wire.ReasonNoReceiver)
	}
	if f.parcels--; f.parcels == 0 && f.stream != nil && f.stream.session == forgotten {
		r.addOrphans(-1)
	}
	switch {
	case d.Form.Notice():
		if f.notices--; d.Form.Marker() {
			r.markers--
		}
	case p.buffer != nil:
		p.buffer.Release()
	default:
		r.side.Budget.ReleaseFrame(p.frame)
		f.frames--
		r.frames--
	}
	r.parcels.Drop()
}
