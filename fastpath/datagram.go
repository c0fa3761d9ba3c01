package fastpath

import (
	"fmt"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// sendDatagrams sends up to quantum frames, and keeps none. While the target is
// undiscovered or switching over, they wait for at most the link tolerance.
func (s *Sender) sendDatagrams(quantum int) outcome {
	p, target := s.path, s.spec.Target
	peer := p.Peers[s.route.Resolve(target)]
	if peer == nil || peer.Gone || s.route.Parked && !target.IsProcessor() {
		s.awaitRoute()
		return cutFull
	}
	s.conn.orphanedAt = 0
	for made := range quantum {
		var next piece
		result := s.cut(&next, min(peer.MTU, p.Self.MTU)-wire.DatagramOverhead(s.spec.Name), made > 0)
		if result > cutLast {
			return result
		}
		p.datagram = wire.Datagram{To: peer.Incarnation.Tag(), Authority: s.authority, Target: target, First: next.first, Service: s.spec.Name}
		switch sent := (wire.Span{First: next.first, End: next.end}); {
		case next.lead > 0 || next.split: // too large for the peer's MTU
			p.Counters[control.DroppedUnsendable]++
			s.members[0].loss.add(sent, wire.ReasonTooLarge)
		case !p.Wire.Datagram(peer, &p.datagram, next.payload):
			s.members[0].loss.add(sent, wire.ReasonSilent)
		default:
			p.probeOtherSide(peer, target)
		}
		next.spill.Release()
		if result == cutLast {
			return result
		}
	}
	s.wake()
	return cutFull
}

func (s *Sender) awaitRoute() {
	p, since := s.path, &s.conn.orphanedAt
	if s.framer.queue.Refresh(); s.framer.drained() {
		return
	}
	if *since == 0 {
		*since = p.Now
	}
	if p.Now < *since+p.LinkTolerance {
		s.dueBy(*since + p.LinkTolerance)
		return
	}
	before := s.framer.nextID
	s.framer.discard()
	p.Counters[control.DroppedDatagram] += s.framer.nextID - before
	s.members[0].loss.add(wire.Span{First: before, End: s.framer.nextID}, wire.ReasonSilent)
}

// probeOtherSide now and then asks the processor that datagrams do not go to
// whether they should. The one that they go to may be dead.
func (p *Path) probeOtherSide(peer *control.Peer, target wire.Addr) {
	if target.IsProcessor() {
		return
	}
	p.datagramFrames[target]++
	if other := p.Peers[peer.Addr.Mate()]; other != nil && p.datagramFrames[target]%p.RoleProbeEvery == 0 {
		if target == target.Node() {
			p.Slow.ProbeRole(other, wire.Standby)
		} else {
			p.Slow.ProbeRole(other, wire.Active)
		}
	}
}

func (p *Path) forgetDatagramsTo(peer *control.Peer) {
	delete(p.datagramFrames, peer.Addr.Node())
	delete(p.datagramFrames, peer.Addr.Standby())
}

// Datagrams takes an authentic frame of datagrams.
func (p *Path) Datagrams(from *control.Peer, d *wire.Datagram, frame ring.Frame, payload []byte) {
	size, count := wire.WholeMessages(payload)
	listeners := p.receivers[receiverKey{name: d.Service}]
	switch {
	case size != len(payload) || count == 0:
		p.Counters[control.DroppedMalformed]++
	case from.Fenced(d.Authority):
		p.Counters[control.DroppedFenced]++
		p.Slow.CorrectRole(from)
	case !p.serves(d.Target):
		p.dropDatagrams(from.Addr, d.Service, count, wire.ReasonWrongRole)
		p.Slow.CorrectRole(from)
	case len(listeners) == 0:
		p.dropDatagrams(from.Addr, d.Service, count, wire.ReasonNoReceiver)
	case !listeners[0].hasRoomForDatagrams():
		p.dropDatagrams(from.Addr, d.Service, count, wire.ReasonBusy)
	default:
		listeners[0].datagrams.push(&control.Delivery{Data: payload, Envelope: control.Envelope{
			Sender: from.Incarnation.Tag(), From: from.Addr, Authority: d.Authority, Target: d.Target,
			First: d.First, End: d.First + uint64(count), Count: uint32(count), Datagram: true,
		}}, storage{frame: frame})
	}
}

func (r *Receiver) hasRoomForDatagrams() bool {
	budget, held := r.path.receiving, r.datagrams.frames
	return budget.Overdraft() < control.MaxStreams/8 && held < min(budget.FrameShare(held, 0), maxWindow)
}

func (p *Path) dropDatagrams(from wire.Addr, service string, count int, reason wire.Reason) {
	p.Counters[control.DroppedDatagram] += uint64(count)
	if p.complaint.Due(p.Now, time.Minute, time.Minute) {
		p.Host.Event(inspect.Event{Kind: inspect.MessagesLost, Addr: p.Addr, Stream: service, Reason: fmt.Sprintf("dropped datagrams from %v: %v", from, reason)})
	}
}
