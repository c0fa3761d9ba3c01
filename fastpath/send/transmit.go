package send

import (
	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// An audience is what a stream's members allow it to send, and where.
type audience struct {
	limit    wire.Seq // the first frame that some member has no room for
	arrived  wire.Seq // the first frame beyond all that reached the slowest
	capacity int      // of a payload
	count    int
	shared   bool // by several members, counting those that are joining

	unicast   *control.Peer // a connection's member, or a group's on this processor
	multicast bool
}

func (s *Sender) audience() audience {
	self := s.side.Self
	a := audience{limit: s.sent + wire.MaxWindow, arrived: s.sent, capacity: self.MTU - wire.DataOverhead}
	sessions := 0
	for _, m := range s.members {
		if m.inSession() {
			sessions++
		}
		if m.peer != nil && (m.inSession() || m.standIn || m.pinned()) {
			a.capacity = min(a.capacity, m.peer.MTU-wire.DataOverhead)
		}
		if !m.pinned() {
			continue
		}
		a.limit, a.arrived, a.count = a.limit.Min(m.limit), a.arrived.Min(m.arrived), a.count+1
		if m.peer == self || s.groupID == 0 {
			a.unicast = m.peer
		} else {
			a.multicast = true
		}
	}
	a.shared = sessions > 1
	return a
}

// transmit sends up to quantum frames: first any that a connection's new member
// has not had, then new ones. It returns cutFull if it stopped for want of a
// window.
func (s *Sender) transmit(quantum int) outcome {
	a := s.audience()
	s.congestion.progressed(a.arrived, s.sent)
	for made := 0; s.sent.Before(a.limit); made++ {
		if a.count > 0 && int(s.sent-a.arrived) >= s.congestion.flight { // with no member, no ACK would end the wait
			s.congestion.limited = true
			break
		}
		if made == quantum {
			s.wake()
			break
		}
		result := cutFull
		switch {
		case s.sent == s.replay.next():
			if result = s.append(&a, made > 0); s.sent == s.replay.next() {
				return result
			}
			s.side.Counters.DataFramesSent++
		case s.prepare(s.sent, s.sent == a.arrived):
			s.side.Counters.Replays++
		default:
			return cutFull
		}
		s.broadcast(s.replay.at(s.sent), &a)
		if s.sent++; result == cutLast {
			return result
		}
	}
	return cutFull
}

// append cuts and seals the next frame, if the stream may hold another. This is
// the one pass over a message's bytes.
func (s *Sender) append(a *audience, continuing bool) outcome {
	side, window := s.side, s.replay.window()
	if s.replay.frames >= window {
		if a.count == 0 {
			s.wake() // nobody holds them back
		}
		return cutFull
	}
	if !s.poolHasFrame() {
		return cutFull
	}
	var next piece
	if result := s.cut(&next, a.capacity, continuing, true); result > cutLast {
		return result
	}
	seg := s.replay.segments.Push()
	seg.piece, seg.cutAt = next, side.Now
	seg.header = wire.Data{Authority: s.authority, Lead: next.lead, Priority: max(next.marking.Priority, s.spec.Priority), Request: next.marking.Request}
	if a.shared {
		seg.header.Keep = wire.KeepFrom(s.replay.received, s.sent)
	}
	// A stream of short frames is in no hurry, and each ACK costs as much as one of them.
	unasked := min(s.congestion.flight, window) / 4
	if len(next.payload) < a.capacity/2 {
		unasked *= 3
	}
	if int(s.sent-s.askedAt) >= unasked {
		seg.header.AckNow, s.askedAt = true, s.sent
	}
	if s.replay.takeFrame(seg); continuing {
		side.Pool.WarmNext(side.Self.MTU)
	}
	if s.seal(seg, s.sent, next.payload); next.spill == nil {
		seg.payload = nil
	}
	return s.framer.cutOutcome()
}

const frameChanged = "send: a frame changed in the replay buffer"

// seal fills a segment's frame. One that has been sealed before must come out the same.
func (s *Sender) seal(seg *segment, seq wire.Seq, payload []byte) {
	side := s.side
	body, header := side.Wire.Body(seg.frame), wire.Header{Kind: wire.KindData, Source: side.Addr, Lane: s.lane, Seq: seq}
	if seg.seal = side.Wire.Seal(); seg.original == (wire.Imprint{}) {
		seg.header.Put(body)
		seg.length = seg.seal.Close(body, header, wire.DataHeaderSize, payload)
		seg.original = seg.seal.Imprint(body[:seg.length])
	} else if seg.seal.Reseal(body, side.scratch, seg.original, header, &seg.header, payload) == 0 {
		panic(frameChanged)
	}
}

func (s *Sender) poolHasFrame() bool {
	return s.side.Pool.Free() > 0 || s.reached(s.side.Now+memory.Retry)
}

// broadcast sends a segment once, however many members there are.
func (s *Sender) broadcast(seg *segment, a *audience) {
	if a.unicast != nil {
		s.side.Wire.Unicast(a.unicast, seg.frame, seg.length)
	}
	if a.multicast {
		s.side.Wire.Multicast(s.groupID, seg.frame, seg.length)
	}
}
