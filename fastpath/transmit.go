package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// minQuantum is the fewest frames that a stream is offered at one go.
	minQuantum = 8
	// As a burst goes on the application kicks ever more rarely, down to once in
	// bellFrames. A part of a frame waits at most collectTime for more.
	bellFrames  = 32
	collectTime = 50 * time.Microsecond
	// memoryRetry is how often a stream that was refused memory asks again.
	memoryRetry = time.Millisecond
	// repairEcho is how long a NAK may have crossed the repair that it asks for.
	repairEcho = 100 * time.Microsecond
)

// An audience is what a stream's members allow it to send.
type audience struct {
	limit         wire.Seq // the first frame that some member has no room for
	arrived       wire.Seq // the first frame beyond all that reached the slowest
	capacity      int      // of a payload
	count         int
	local, remote bool
	shared        bool // by several members, counting those that are joining
}

func (s *Sender) audience() audience {
	a := audience{limit: s.sent + maxWindow, arrived: s.sent, capacity: s.path.Self.MTU - wire.DataOverhead}
	sessions := 0
	for _, m := range s.members {
		if m.state != absent {
			sessions++
		}
		// A connection's frames must also suit the processor that it may move to.
		if peer := m.peer; peer != nil && (m.state != absent || s.group == 0) {
			a.capacity = min(a.capacity, peer.MTU-wire.DataOverhead)
		}
		if m.pinned {
			a.limit, a.arrived = earlier(a.limit, m.limit), earlier(a.arrived, m.arrived)
			a.count++
			a.local = a.local || m.peer == s.path.Self
			a.remote = a.remote || m.peer != s.path.Self
		}
	}
	a.shared = s.group != 0 && sessions > 1
	return a
}

// transmit sends up to quantum frames: first any that a connection's new member
// has not had, then new ones. It returns cutFull if it stopped for want of a
// window.
func (s *Sender) transmit(quantum int) outcome {
	p := s.path
	a := s.audience()
	if s.group == 0 && (a.count == 0 || s.route.Parked && !s.spec.Target.IsProcessor()) {
		return cutFull
	}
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
		if s.sent == s.replay.next() {
			if result = s.append(a, made > 0); result > cutLast {
				return result
			}
			if s.sent == s.replay.next() {
				break
			}
			p.Counters[control.DataFramesSent]++
		} else {
			if !s.prepare(s.sent, s.sent == a.arrived) {
				break
			}
			p.Counters[control.Replays]++
		}
		s.broadcast(s.replay.at(s.sent), a)
		s.sent++
		if result == cutLast {
			return result
		}
	}
	return cutFull
}

// append cuts and seals the next frame, if the stream may hold another.
func (s *Sender) append(a audience, continuing bool) outcome {
	window := s.replay.window()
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
	if result := s.cut(&next, a.capacity, continuing); result > cutLast {
		return result
	}
	seg := s.replay.segments.Push()
	seg.piece, seg.cutAt = next, s.path.Now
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
	s.replay.takeFrame(seg)
	if continuing {
		s.path.Pool.WarmNext(s.path.Self.MTU)
	}
	s.seal(seg, s.sent, next.payload)
	seg.original = imprint{seg.seal, [wire.TagSize]byte(s.path.Wire.Body(seg.frame)[seg.length-wire.TagSize:])}
	if next.spill == nil {
		seg.payload = nil
	}
	return s.framer.cutOutcome()
}

func (s *Sender) poolHasFrame() bool {
	if s.path.Pool.Free() == 0 {
		s.dueBy(s.path.Now + memoryRetry)
		return false
	}
	return true
}

// cut asks the framer for a piece, holding a last one back during a burst.
func (s *Sender) cut(next *piece, capacity int, continuing bool) outcome {
	now := s.path.Now
	overdue := !continuing && s.collectAt != 0 && now >= s.collectAt
	hold := (s.bursting || continuing) && !s.prompt && !overdue && s.err == nil && s.flush <= s.framer.nextID
	result := s.framer.cut(next, capacity, hold, s.reliable())
	switch result {
	case cutHeld:
		if s.collectAt == 0 {
			s.path.collecting = append(s.path.collecting, s)
		}
		if s.collectAt == 0 || continuing {
			s.collectAt = now + collectTime
		}
		s.bursting = true
		s.dueBy(s.collectAt)
	case cutLast, cutEmpty:
		s.endBurst()
	case cutNoMemory:
		s.dueBy(now + memoryRetry)
	case cutFull:
		s.cutBytes += capacity
	case cutCorrupt:
	}
	return result
}

// Gathering returns about how many messages come between two kicks of a burst that
// is filling one frame. It is zero for any other stream.
func (s *Sender) Gathering() int {
	if s.collectAt == 0 || s.cutBytes > 0 {
		return 0
	}
	return s.framer.held // see setBell
}

func (s *Sender) endBurst() {
	if s.collectAt != 0 {
		s.path.collecting = remove(s.path.collecting, s)
	}
	s.bursting, s.collectAt = false, 0
}

// EndBursts sends what is held back, because an application is about to wait.
func (p *Path) EndBursts() {
	for _, s := range p.collecting {
		s.bursting, s.collectAt = false, 0
		s.wake()
	}
	clear(p.collecting)
	p.collecting = p.collecting[:0]
}

// setBell tells the application when to kick. Even a stream that waits for an
// ACK wants a kick now and then, in case nobody else is turning the engine.
func (s *Sender) setBell(result outcome) {
	queue := &s.framer.queue
	waiting := queue.Len()
	more := min(max(waiting+2*s.cutBytes, 1), s.longestBell())
	if result == cutLast || result == cutEmpty {
		waiting, more = 0, 1
	}
	if !queue.RingAt(waiting + more) {
		s.wake()
	}
}

func (s *Sender) longestBell() int {
	return min(bellFrames*s.path.Self.MTU, len(s.framer.queue.Bytes)/4)
}

// seal is the one pass over a message's bytes.
func (s *Sender) seal(seg *segment, seq wire.Seq, payload []byte) {
	p := s.path
	body := p.Wire.Body(seg.frame)
	seg.header.Put(body)
	seg.seal = p.Wire.Seal()
	seg.length = seg.seal.Close(body, wire.Header{Kind: wire.KindData, Source: p.Addr, Lane: s.lane, Seq: seq}, wire.DataHeaderSize, payload)
}

// prepare readies a segment to be sent again, and returns false if it must
// wait. An urgent one may overdraw the stream's share of frames.
func (s *Sender) prepare(seq wire.Seq, urgent bool) bool {
	p, seg := s.path, s.replay.at(seq)
	switch {
	case seg.seal == nil:
		if !urgent && s.replay.frames >= s.replay.window() || !s.poolHasFrame() {
			return false
		}
		// The same bytes under the same nonce make the same frame again, so this
		// reveals no more than any retransmission does.
		s.replay.takeFrame(seg)
		s.reseal(seg, seq, seg.payload)
	case p.Wire.Busy(seg.frame):
		s.wake()
		return false
	case seg.seal != p.Wire.Seal() && !p.Pool.Lent(seg.frame): // the chassis key has changed
		frame := p.scratch[maxRun/2:][:seg.length]
		copy(frame, p.Wire.Body(seg.frame))
		payload, _ := seg.seal.Open(frame, wire.DataHeaderSize)
		s.reseal(seg, seq, payload)
	}
	return true
}

func (s *Sender) reseal(seg *segment, seq wire.Seq, payload []byte) {
	p := s.path
	seg.seal = p.Wire.Seal()
	header := wire.Header{Kind: wire.KindData, Source: p.Addr, Lane: s.lane, Seq: seq}
	if _, same := seg.original.reseal(p.Wire.Body(seg.frame), p.scratch, seg.seal, header, &seg.header, payload); !same {
		panic("fastpath: a frame changed in the replay buffer")
	}
}

// broadcast sends a segment once, however many members there are.
func (s *Sender) broadcast(seg *segment, a audience) {
	p := s.path
	if s.group == 0 {
		p.Wire.Unicast(s.conn.member.peer, seg.frame, seg.length)
		s.conn.sentID = max(s.conn.sentID, seg.end)
		return
	}
	if a.local {
		p.Wire.Unicast(p.Self, seg.frame, seg.length)
	}
	if a.remote {
		p.Wire.Multicast(s.group, seg.frame, seg.length)
	}
}

// askRepair queues a frame for a member that lacks it. Once several lack the
// same frame, one multicast serves them all.
func (s *Sender) askRepair(m *member, seq wire.Seq) {
	seg := s.replay.at(seq)
	recent := seg.repairedAt != 0 && s.path.Now-seg.repairedAt < repairEcho
	switch {
	case seg.repairQueued:
		if seg.asker != m {
			seg.asker = nil
		}
		return
	case recent && (seg.asker == m || seg.asker == nil):
		return
	case recent && s.group != 0:
		seg.asker = nil
	default:
		seg.asker = m
	}
	seg.repairQueued = true
	*s.repairs.Push() = seq
	s.wake()
}

// repair sends the queued repairs, and returns what is left of quantum.
func (s *Sender) repair(quantum int) int {
	for s.repairs.Len() > 0 {
		seq := *s.repairs.At(0)
		if !s.replay.holds(seq) {
			s.repairs.Pop()
			continue
		}
		seg := s.replay.at(seq)
		// One that has arrived meanwhile may have given up its frame for good.
		if a := s.audience(); a.count > 0 && !seq.Before(s.replay.received) && (seg.asker == nil || seg.asker.pinned) {
			if quantum == 0 || !s.prepare(seq, true) {
				s.wake()
				return 0
			}
			if seg.asker == nil {
				s.broadcast(seg, a)
			} else {
				s.path.Wire.Unicast(seg.asker.peer, seg.frame, seg.length)
			}
			s.path.Counters[control.Repairs]++
			quantum--
		}
		seg.repairQueued, seg.repairedAt = false, s.path.Now
		s.repairs.Pop()
	}
	return quantum
}
