package send

import (
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Datagrams are a stream with no members, which keeps nothing. Only those that
// never leave this processor are known to be lost.
type datagrams struct{ target }

func (d *datagrams) serve(quantum int) outcome {
	side := d.side
	peer := side.Peers[d.processor()]
	if peer == nil || peer.Gone || d.parked() {
		if d.framer.queue.Refresh(); !d.framer.drained() && d.orphanedFor(side.LinkTolerance) {
			d.discard(wire.ReasonSilent)
		}
		return cutFull
	}
	d.orphanedAt = 0
	for made := range quantum {
		var next piece
		result := d.cut(&next, min(peer.MTU, side.Self.MTU)-wire.DatagramOverhead(d.spec.Name), made > 0, false)
		if result <= cutLast {
			d.send(peer, &next)
		}
		if result != cutFull {
			return result
		}
	}
	d.wake()
	return cutFull
}

func (d *datagrams) send(to *control.Peer, p *piece) {
	defer p.spill.Release()
	side, messages := d.side, wire.Span{First: p.first, End: p.end}
	side.datagram = wire.Datagram{To: to.Incarnation.Tag(), Authority: d.authority, Target: d.spec.Target, First: p.first, Service: d.spec.Name}
	switch {
	case p.lead > 0 || p.split:
		side.Counters.DroppedUnsendable++
		d.loss.add(messages, wire.ReasonTooLarge)
	case !side.Wire.Datagram(to, &side.datagram, p.payload):
		d.loss.add(messages, wire.ReasonSilent)
	case !d.spec.Target.IsProcessor():
		d.probeMate(to)
	}
}

// probeMate now and then asks the processor that datagrams do not go to whether
// they should. The one that they go to may be dead.
func (d *datagrams) probeMate(to *control.Peer) {
	side, role, assumed := d.side, d.spec.Target, wire.Active
	if role == role.Node() {
		assumed = wire.Standby
	}
	side.datagramFrames[role]++
	if mate := side.Peers[to.Addr.Mate()]; mate != nil && side.datagramFrames[role]%side.RoleProbeEvery == 0 {
		side.Slow.ProbeRole(mate, assumed)
	}
}

func (d *datagrams) discard(reason wire.Reason) {
	first := d.framer.nextID
	d.framer.discard()
	d.side.Counters.DroppedDatagram += d.framer.nextID - first
	d.loss.add(wire.Span{First: first, End: d.framer.nextID}, reason)
}

func (d *datagrams) sendOne() {}

func (d *datagrams) needed() (wire.Seq, uint64) { return d.replay.base, d.framer.nextID }

func (d *datagrams) finish() {
	d.loss.add(wire.Span{First: d.settled, End: d.framer.nextID}, wire.ReasonClosed)
}
