package send

import (
	"math"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A segment is one frame of a stream, kept until its messages are consumed.
type segment struct {
	piece  // whose payload is nil if only the frame has it
	header wire.Data
	cutAt  time.Duration

	// frame holds the sealed bytes, unless seal is nil.
	frame    ring.Frame
	length   int
	seal     *wire.Seal
	original wire.Imprint // zero until it is first sealed

	// A repair is queued for asker alone, or for all if that is nil. Afterwards
	// asker says who the repair at repairedAt went to.
	repairQueued bool
	asker        *member
	askers       int // members that have missed it
	repairedAt   time.Duration
}

// A replay is the buffer of a stream's unconsumed segments, in order.
type replay struct {
	pool     *ring.Pool
	budget   *memory.Budget
	to       *destination
	frames   int // held by segments
	segments ring.Deque[segment]
	base     wire.Seq // of the oldest segment
	received wire.Seq // by every member; no segment before it needs its frame for a repair
}

// next returns the number of the next segment to be added.
func (r *replay) next() wire.Seq { return r.base + wire.Seq(r.segments.Len()) }

func (r *replay) holds(seq wire.Seq) bool { return seq-r.base < wire.Seq(r.segments.Len()) }

func (r *replay) at(seq wire.Seq) *segment { return r.segments.At(int(seq - r.base)) }

// window returns how many frames the stream may hold.
func (r *replay) window() int {
	return min(r.budget.FrameShare(r.frames, r.to.frames-r.frames), wire.MaxWindow)
}

// takeFrame gives a segment a frame, of which the pool must have one.
func (r *replay) takeFrame(s *segment) {
	s.frame, _ = r.pool.Get()
	r.countFrames(1)
}

func (r *replay) countFrames(n int) {
	r.frames += n
	r.to.frames += n
	r.budget.CountFrames(n)
}

func (r *replay) freeFrame(s *segment) {
	if s.seal != nil {
		r.pool.Release(s.frame)
		r.countFrames(-1)
		s.seal = nil
	}
}

// trim frees what no member needs, given that all have the frames before
// received, and have consumed the messages before consumed.
func (r *replay) trim(received wire.Seq, consumed uint64) {
	for r.base.Before(received) && r.segments.At(0).end <= consumed {
		oldest := r.segments.At(0)
		r.freeFrame(oldest)
		oldest.spill.Release()
		r.segments.Drop()
		r.base++
	}
	for seq := r.received.Max(r.base); seq.Before(received); seq++ {
		if s := r.at(seq); s.spill != nil {
			r.freeFrame(s)
		}
	}
	r.received = received
}

// recut replaces every segment by some with payloads of at most that capacity.
// They get new numbers, since other bytes need other nonces.
func (r *replay) recut(capacity int, payloadOf func(*segment) []byte) {
	end := r.next()
	for seq := r.base; seq != end; seq++ {
		old := *r.at(seq)
		for rest, owed, id := payloadOf(&old), int(old.lead), old.first; len(rest) > 0; {
			s := r.segments.Push()
			s.piece, s.header, s.cutAt = piece{spill: old.spill.Hold(), first: id}, old.header, old.cutAt
			owed = s.take(rest[:min(len(rest), capacity)], owed)
			rest, id = rest[len(s.payload):], s.end
			s.header.Lead, s.length, s.split = s.lead, len(s.payload)+wire.DataOverhead, s.split || len(rest) == 0 && old.split
		}
	}
	r.trim(end, math.MaxUint64)
}

// fits reports whether every segment has a payload of at most that capacity.
func (r *replay) fits(capacity int) bool {
	for i := range r.segments.Len() {
		if r.segments.At(i).length > capacity+wire.DataOverhead {
			return false
		}
	}
	return true
}

// consumedThrough returns the first segment with a message at or above consumed.
func (r *replay) consumedThrough(consumed uint64) wire.Seq {
	seq := r.base
	for r.holds(seq) && r.at(seq).end <= consumed {
		seq++
	}
	return seq
}
