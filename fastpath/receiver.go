package fastpath

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

type receiverKey struct {
	name  string
	group bool
}

// A Receiver is an application's queue of deliveries, from any number of streams.
type Receiver struct {
	path    *Path
	spec    control.ReceiverSpec
	cursors *ring.Cursors
	sink    control.Sink
	notify  func()

	taps      []*tap
	datagrams *tap
	orphans   int // streams that are forgotten, but for their parcels here
	frames    int // that its parcels lie in
	charge    *charge
	owner     *memory.Owner         // of the last buffer that it was given
	histories map[wire.Addr]history // by logical node

	parcels    ring.Deque[parcel]
	pushed     int           // parcels that the sink has taken
	end        uint32        // the position after the last parcel
	collected  uint32        // the consumed position, as last seen
	progressAt time.Duration // when that last moved, or it was last given work
	generation uint32
	lease      time.Duration // as last published
	busy       bool          // in path.busy
	urgent     bool
}

// A parcel is a delivery that is not yet consumed.
type parcel struct {
	delivery control.Delivery
	tap      *tap
	storage
	position uint32
	// Its first done items are consumed. Only the first valid ones can be: the
	// application skips the rest, which were revoked.
	done, valid uint32
	revoked     bool
}

// OpenReceiver starts to receive under a name. It calls notify when there may
// be something new to take from the sink.
func (p *Path) OpenReceiver(spec control.ReceiverSpec, cursors *ring.Cursors, sink control.Sink, notify func()) (*Receiver, error) {
	key := receiverKey{spec.Name, spec.Group}
	switch others := p.receivers[key]; {
	case !spec.Group && len(others) > 0:
		return nil, fmt.Errorf("%w: %q is served by process %d", control.ErrNameInUse, spec.Name, others[0].spec.PID)
	case len(others) >= maxSubscribers:
		return nil, fmt.Errorf("%w: a group has at most %d subscribers on one node", control.ErrLimit, maxSubscribers)
	case len(others) == 0 && len(p.receivers) >= control.MaxStreams:
		return nil, fmt.Errorf("%w: a node receives under at most %d names", control.ErrLimit, control.MaxStreams)
	}
	r := &Receiver{path: p, spec: spec, cursors: cursors, sink: sink, notify: notify}
	r.datagrams, r.charge = &tap{receiver: r}, &charge{owner: new(memory.Owner)}
	if others := p.receivers[key]; len(others) > 0 {
		r.charge = others[0].charge
	}
	p.receivers[key] = append(p.receivers[key], r)
	for _, in := range p.streams {
		if in.active && in.group != 0 && spec.Group && in.name == spec.Name {
			in.tapFor(r).attach()
		}
	}
	for _, peer := range p.Roster {
		if peer.Linked {
			p.Wire.Send(peer, &wire.Invite{Name: spec.Name})
		}
	}
	return r, nil
}

const (
	maxSubscribers = 64
	// Each stream is guaranteed some memory, so an application that has stopped
	// consuming must not be left the remains of one stream after another.
	maxOrphans = 128
)

// clogged reports whether the application is to be given no further streams.
// Nor may one that has stopped use up the node's streams.
func (r *Receiver) clogged() bool {
	return r.orphans >= maxOrphans || len(r.taps)+r.orphans >= maxOrphans && r.idleFor() >= r.path.LinkTolerance
}

// idleFor returns how long the application has had messages, and consumed none.
func (r *Receiver) idleFor() time.Duration {
	if r.parcels.Len() == 0 {
		return 0
	}
	return r.path.Now - r.progressAt
}

func anyUnclogged(receivers []*Receiver) bool {
	return slices.ContainsFunc(receivers, func(r *Receiver) bool { return !r.clogged() })
}

func (r *Receiver) addOrphans(n int) {
	r.orphans += n
	r.path.orphans += n
}

// Close frees every delivery, which the application must be done with.
func (r *Receiver) Close() {
	p := r.path
	r.collect()
	for _, t := range r.taps {
		t.stream.untap(t)
	}
	r.revoke(true)
	for r.parcels.Len() > 0 {
		r.parcels.At(0).cut(0)
		r.pop()
	}
	r.taps, p.busy, p.fresh = nil, remove(p.busy, r), remove(p.fresh, r)
	r.cursors, r.sink, r.notify = nil, nil, nil // a stream may yet refer to the receiver
	key := receiverKey{r.spec.Name, r.spec.Group}
	if p.receivers[key] = remove(p.receivers[key], r); len(p.receivers[key]) == 0 {
		delete(p.receivers, key)
	}
}

// urge asks the application to kick the engine once it has caught up.
func (r *Receiver) urge() {
	if r.busy && !r.urgent {
		r.urgent = true
		r.cursors.State.Store(control.StateUrgent)
	}
}

func (r *Receiver) collect() {
	// A return is written before the cursor passes it, so it is read after.
	consumed := r.cursors.Consumed()
	if position, late, ok := r.cursors.Returned(); ok {
		r.returned(position, late)
	} else if consumed == r.collected { // most are, of many that are busy
		return
	}
	if consumed != r.collected {
		r.collected, r.progressAt = consumed, r.path.Now
	}
	for r.pushed > 0 {
		oldest := r.parcels.At(0)
		passed := oldest.before(consumed)
		oldest.consume(min(passed, oldest.valid))
		if passed < oldest.delivery.Count {
			return
		}
		r.pop()
		r.pushed--
	}
}

func (r *Receiver) returned(position uint32, late bool) {
	for i := range r.pushed {
		if c := r.parcels.At(i); position-c.position < c.delivery.Count {
			c.markSeen(position - c.position + 1)
			if late && c.revoked {
				c.cut(position - c.position)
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
		if c := r.parcels.At(i); !c.revoked && (all || c.delivery.ForRole()) {
			c.revoked, c.tap.revoked = true, true
			r.path.inHand += int(c.valid - c.done)
			c.cut(c.before(taken))
			c.markSeen(c.valid)
		}
	}
	r.collect()
	r.urge()
	r.notify() // so that it skips them, which frees their frames
}

func (r *Receiver) pop() {
	c := r.parcels.At(0)
	if d := &c.delivery; d.Datagram && c.done < d.Count {
		r.path.dropDatagrams(d.From, r.spec.Name, int(d.Count-c.done), wire.ReasonNoReceiver)
	}
	if c.tap.parcels--; c.tap.parcels == 0 && c.tap.stream != nil && c.tap.stream.forgotten {
		r.addOrphans(-1)
	}
	switch {
	case c.delivery.Form.Notice():
		c.tap.notices--
	case c.buffer != nil:
		c.buffer.Release()
	default:
		r.path.release(c.frame)
		c.tap.frames--
		r.frames--
	}
	r.parcels.Drop()
}

// before returns how many of the parcel's items lie before a position.
func (c *parcel) before(position uint32) uint32 {
	return min(uint32(max(int32(position-c.position), 0)), c.delivery.Count)
}

// consume notes that the first n items are consumed.
func (c *parcel) consume(n uint32) {
	if n <= c.done {
		return
	}
	t, p := c.tap, c.tap.receiver.path
	c.settle(n - c.done)
	c.done = n
	t.consumed, t.progressAt, p.watchGap = c.delivery.First+uint64(n), p.Now, 0
	if n == c.delivery.Count {
		t.consumed = c.delivery.End
	}
	if t.caughtUp() && !t.revoked {
		t.consumed = t.next
	}
	if in := t.stream; in != nil {
		in.owed = in.owed || !in.active && t.caughtUp()
		in.touch()
	}
}

// cut leaves only the first n items valid, or as many as are consumed.
func (c *parcel) cut(n uint32) {
	n = min(max(n, c.done), c.valid)
	c.settle(c.valid - n)
	c.valid = n
}

// settle notes that n more items are no longer to be waited for.
func (c *parcel) settle(n uint32) {
	c.tap.pending -= int(n)
	if c.revoked {
		c.tap.receiver.path.inHand -= int(n)
	}
}

// markSeen notes that the application was shown the first n items.
func (c *parcel) markSeen(n uint32) {
	if in := c.tap.stream; in != nil && in.group == 0 && n > 0 && !c.delivery.Form.Notice() {
		in.seen = max(in.seen, c.delivery.First+uint64(n))
	}
}

// publish hands the application new parcels, and the lease.
func (r *Receiver) publish() {
	p, news := r.path, false
	// Renewing the lease at every turn would bounce its cache line for nothing.
	if !r.spec.Group && (p.Lease < r.lease || p.Lease-r.lease > p.Tick()) {
		news = r.lease <= p.Now
		r.lease = p.Lease
		r.cursors.Lease.Store(int64(p.Lease))
	}
	for r.pushed < r.parcels.Len() && r.sink.Push(&r.parcels.At(r.pushed).delivery) {
		r.pushed++
		news = true
	}
	if news {
		r.notify()
	}
}
