package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	// streamDepth is how many frames may be in a NIC before streams must wait.
	// It bounds how long a control frame, or an urgent stream, queues behind bulk.
	streamDepth = 256
	// controlDepth is the same for everything else, which is then dropped.
	controlDepth = 768

	// newsHellos, a tick apart, tell the peers of a new endpoint or MTU.
	newsHellos = 4

	// These are how many frames the engine may hold of a second plane.
	SpareSendFrames    = controlDepth
	SpareReceiveFrames = batchSize
)

// The output implements [control.Wire].
//
// Every frame goes out on every plane, and receivers drop the second copy, so
// losing a plane costs nothing and needs no detection. The protocol's frames
// are the first plane's.
type output struct {
	*control.Env
	planes  []*queue
	own     ring.Deque[ring.Packet] // sent to this processor itself
	capture func(plane int, outgoing bool, frame []byte)

	unread  bool     // a NIC has more frames than this turn took
	counter wire.Seq // of the control lane
	drafted []*control.Peer
	writer  wire.RecordWriter

	news   int // hellos still due
	newsAt time.Duration
}

// refresh reads the NICs' state, and reports whether any has a carrier.
func (o *output) refresh() (carrier bool) {
	mtu, changed := wire.MaxMTU, false
	for i, plane := range o.planes {
		if up := plane.Carrier(); up != plane.up {
			plane.up = up
			o.report(i, map[bool]string{true: "has a carrier", false: "has no carrier"}[up])
		}
		local := plane.Local()
		changed = changed || local != plane.local
		plane.local, mtu, carrier = local, min(mtu, plane.MTU()), carrier || plane.up
	}
	mtu = max(mtu, wire.MinMTU)
	// A node that knows no peer yet may still be claiming its address.
	if (changed || mtu != o.Self.MTU) && len(o.Roster) > 1 {
		o.news, o.newsAt = newsHellos, o.Now
	}
	o.Self.MTU = mtu
	return carrier
}

func (o *output) report(plane int, state string) {
	o.Host.Event(inspect.Event{Kind: inspect.CarrierChanged, Addr: o.Addr, Reason: fmt.Sprintf("plane %d %s", plane+1, state)})
}

// tellNews spares the peers the wait for a periodic hello, during which they
// would send frames that cannot arrive.
func (o *output) tellNews() {
	if o.news > 0 && o.Now >= o.newsAt && slices.ContainsFunc(o.planes, (*queue).usable) {
		o.news, o.newsAt = o.news-1, o.Now+o.Tick()
		o.Hello(control.Everyone, &wire.Hello{})
	}
}

func (o *output) reap() {
	for i, plane := range o.planes {
		plane.reap(o.Now)
		if hung := plane.stuckFor > o.LinkTolerance/2; hung != plane.hung {
			plane.hung = hung
			o.report(i, map[bool]string{true: "has stopped sending: its NIC completes no frame", false: "sends again"}[hung])
		}
	}
}

func (o *output) submit() (queued int) {
	o.tellNews()
	for _, plane := range o.planes {
		queued += plane.submit()
	}
	return queued
}

// sending reports whether a NIC has frames that it has not finished with.
func (o *output) sending() bool {
	return slices.ContainsFunc(o.planes, func(q *queue) bool { return q.lent > 0 })
}

// Room goes by the plane with the most, so that one that is stuck stops nothing.
func (o *output) Room() int {
	lent := -1
	for _, plane := range o.planes {
		if plane.usable() && (lent < 0 || plane.lent < lent) {
			lent = plane.lent
		}
	}
	return max(streamDepth-max(lent, o.own.Len()), 0)
}

func (o *output) Planes() (usable int) {
	for _, plane := range o.planes {
		if plane.usable() {
			usable++
		}
	}
	return usable
}

func (o *output) Readable() bool {
	for _, plane := range o.planes {
		if plane.Readable() {
			return true
		}
	}
	return false
}

func (o *output) Body(frame ring.Frame) []byte { return o.Pool.Buffer(frame)[o.planes[0].headroom:] }

func (o *output) Name(of control.Endpoints) string { return o.planes[0].Name(of[0]) }

func (o *output) Seal() *wire.Seal { return o.Self.Seals[0] }

// Busy is false for a frame that is stuck in the first NIC, since that NIC is
// passed over and the other gets a copy.
func (o *output) Busy(frame ring.Frame) bool { return o.Pool.Lent(frame) && o.planes[0].usable() }

func (o *output) Unicast(to *control.Peer, frame ring.Frame, length int) {
	if to != o.Self {
		o.transmit(&to.Endpoints, frame, length)
	} else if twin, ok := o.Pool.GetReceiving(); ok { // since it will be opened in place
		*o.own.Push() = ring.Packet{Frame: twin, Length: uint16(copy(o.Pool.Buffer(twin), o.Body(frame)[:length]))}
	} else {
		o.Counters.DroppedUnsendable++
	}
}

func (o *output) Multicast(group uint16, frame ring.Frame, length int) {
	var to control.Endpoints
	for i, plane := range o.planes {
		to[i] = plane.Group(o.Addr, group)
	}
	o.transmit(&to, frame, length)
}

func (o *output) transmit(to *control.Endpoints, frame ring.Frame, length int) {
	for i, plane := range o.planes {
		if !plane.usable() || plane.lent >= controlDepth {
			o.Counters.DroppedUnsendable++
		} else if i == 0 {
			o.transmitOn(i, to, frame, length)
		} else if twin, ok := o.take(plane.pool); ok {
			copy(plane.pool.Buffer(twin)[plane.headroom:], o.Body(frame)[:length])
			o.transmitOn(i, to, twin, length)
			plane.pool.Release(twin)
		}
	}
}

// transmitOn sends a frame of the ith plane's own pool.
func (o *output) transmitOn(i int, to *control.Endpoints, frame ring.Frame, length int) {
	plane := o.planes[i]
	packet := ring.Packet{Frame: frame, Length: uint16(plane.headroom + length)}
	bytes := plane.pool.Bytes(packet)
	plane.Wrap(bytes, to[i], plane.local)
	plane.send(packet)
	if o.capture != nil {
		o.capture(i, true, bytes)
	}
	o.Counters.FramesSent++
}

// take returns a frame to send from, or counts what is lost for want of one.
func (o *output) take(pool *ring.Pool) (ring.Frame, bool) {
	frame, ok := pool.Get()
	if !ok {
		o.Counters.DroppedUnsendable++
	}
	return frame, ok
}

func (o *output) Probing() (stuck bool) {
	if o.unread { // its echo may be among them
		return true
	}
	for _, plane := range o.planes {
		if plane.usable() && !plane.probing {
			return false
		}
		stuck = stuck || plane.up
	}
	return stuck
}

func (o *output) JoinGroup(sender wire.Addr, id uint16) error {
	for i, plane := range o.planes {
		if err := plane.Join(plane.Group(sender, id)); err != nil {
			leave(o.planes[:i], sender, id)
			return err
		}
	}
	return nil
}

func (o *output) LeaveGroup(sender wire.Addr, id uint16) { leave(o.planes, sender, id) }

func leave(planes []*queue, sender wire.Addr, id uint16) {
	for _, plane := range planes {
		_ = plane.Leave(plane.Group(sender, id)) // a filter left open only lets in frames that are dropped here
	}
}
