package receive

import (
	"fmt"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// maxOverdraft leaves a listener its one frame of datagrams when stalled streams
// have taken all that are shared.
const maxOverdraft = control.MaxStreams / 8

// Datagrams takes an authentic frame of datagrams.
func (side *Side) Datagrams(from *control.Peer, d *wire.Datagram, frame ring.Frame, payload []byte) {
	size, count := wire.WholeMessages(payload)
	switch service := side.names[nameKey{name: d.Service}]; {
	case size != len(payload) || count == 0:
		side.Counters.DroppedMalformed++
	case from.Fenced(d.Authority):
		side.Counters.DroppedFenced++
		side.Slow.CorrectRole(from)
	case !side.serves(d.Target):
		side.dropDatagrams(from.Addr, d.Service, count, wire.ReasonWrongRole)
		side.Slow.CorrectRole(from)
	case service == nil:
		side.dropDatagrams(from.Addr, d.Service, count, wire.ReasonNoReceiver)
	case !service[0].receivers[0].hasRoomForDatagrams():
		side.dropDatagrams(from.Addr, d.Service, count, wire.ReasonBusy)
	default:
		service[0].receivers[0].loose.push(&control.Delivery{Data: payload, Envelope: control.Envelope{
			Sender: from.Incarnation.Tag(), From: from.Addr, Authority: d.Authority, Target: d.Target,
			First: d.First, End: d.First + uint64(count), Count: uint32(count), Datagram: true,
		}}, storage{frame: frame})
	}
}

func (r *Receiver) hasRoomForDatagrams() bool {
	budget, held := r.side.Budget, r.loose.frames
	return budget.Overdraft() < maxOverdraft && held < min(budget.FrameShare(held, 0), wire.MaxWindow)
}

// dropDatagrams counts them all, and leaves an event now and then.
func (side *Side) dropDatagrams(from wire.Addr, service string, count int, reason wire.Reason) {
	if side.Counters.DroppedDatagram += uint64(count); side.complaint.Due(side.Now, time.Minute, time.Minute) {
		side.Host.Event(inspect.Event{Kind: inspect.MessagesLost, Addr: side.Addr, Stream: service, Reason: fmt.Sprintf("dropped datagrams from %v: %v", from, reason)})
	}
}
