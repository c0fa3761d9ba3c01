package send

import (
	"bytes"
	"time"

	"github.com/midplane-net/midplane/wire"
)

const (
	// repairEcho is how long a NAK may have crossed the repair that it asks for.
	repairEcho = 100 * time.Microsecond
	// blackHoleRepairs of one frame in vain are not chance.
	blackHoleRepairs = 64
)

func (m *member) naked(n *wire.Nak) {
	s := m.sender
	if m.disown(n.Session); m.session != joined || n.Epoch != m.offer.Epoch {
		return
	}
	for _, r := range n.Ranges {
		if !r.First.Within(m.received, s.sent) {
			continue
		}
		for i := range min(wire.Seq(r.Count), s.sent-r.First) {
			m.noteLoss(r.First+i, r.Count)
			m.askRepair(r.First + i)
		}
		if r.First == m.received {
			m.vainRepairs++
		}
	}
	if m.vainRepairs >= blackHoleRepairs {
		m.host.drop(m, wire.ReasonBlackHole)
	}
}

// noteLoss decides whether a frame, one of a run, was lost to a full queue.
func (m *member) noteLoss(seq wire.Seq, run uint16) {
	if seq.Before(m.missed) {
		return
	}
	s := m.sender
	m.missed = seq + 1
	seg := s.replay.at(seq)
	seg.askers++
	// What all of several members miss was lost before their paths part.
	if run >= lossRun || s.congestion.excessive(&m.losses, seq) || seg.askers > 1 && seg.askers == s.audience().count {
		s.congestion.overflowed(seq, s.sent)
	}
}

// askRepair queues a frame that the member lacks. Once several lack the same
// frame, one multicast serves them all.
func (m *member) askRepair(seq wire.Seq) {
	s := m.sender
	seg := s.replay.at(seq)
	recent := seg.repairedAt != 0 && s.side.Now-seg.repairedAt < repairEcho
	switch m.repairs++; {
	case seg.repairQueued:
		if seg.asker != m {
			seg.asker = nil
		}
		return
	case !recent:
		seg.asker = m
	case seg.asker == m || seg.asker == nil:
		return
	default:
		seg.asker = nil
	}
	seg.repairQueued, *s.repairs.Push() = true, seq
	s.wake()
}

// repair sends the queued repairs, and returns what is left of quantum.
func (s *Sender) repair(quantum int) int {
	for ; s.repairs.Len() > 0; s.repairs.Drop() {
		seq := *s.repairs.At(0)
		if !s.replay.holds(seq) {
			continue
		}
		seg := s.replay.at(seq)
		// One that has arrived meanwhile may have given up its frame for good.
		if a := s.audience(); a.count > 0 && !seq.Before(s.replay.received) && (seg.asker == nil || seg.asker.pinned()) {
			if quantum == 0 || !s.prepare(seq, true) {
				s.wake()
				return 0
			}
			if seg.asker != nil {
				a.unicast, a.multicast = seg.asker.peer, false
			}
			s.broadcast(seg, &a)
			s.side.Counters.Repairs++
			quantum--
		}
		seg.repairQueued, seg.repairedAt = false, s.side.Now
	}
	return quantum
}

// prepare readies a segment to be sent again, and returns false if it must
// wait. An urgent one may overdraw the stream's share of frames.
func (s *Sender) prepare(seq wire.Seq, urgent bool) bool {
	side, seg := s.side, s.replay.at(seq)
	switch {
	case seg.seal == nil:
		if !urgent && s.replay.frames >= s.replay.window() || !s.poolHasFrame() {
			return false
		}
		s.replay.takeFrame(seg)
		s.seal(seg, seq, seg.payload)
	case side.Wire.Busy(seg.frame):
		s.wake()
		return false
	case seg.seal != side.Wire.Seal() && !side.Pool.Lent(seg.frame): // the chassis key has changed
		s.seal(seg, seq, s.payloadOf(seg))
	}
	return true
}

// payloadOf opens a copy of the frame if it must, since a NIC may yet read that.
func (s *Sender) payloadOf(seg *segment) []byte {
	if seg.payload != nil {
		return seg.payload
	}
	payload, err := seg.seal.Open(bytes.Clone(s.side.Wire.Body(seg.frame)[:seg.length]), wire.DataHeaderSize)
	if err != nil {
		panic(frameChanged)
	}
	return payload
}
