package ipc

import (
	"sync/atomic"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

const (
	inboxEntries = 512
	inPlaceSize  = 512 << 10
	piecesSize   = 256 << 10
	maxInPlace   = inPlaceSize / 4
	maxPiece     = piecesSize / 4
	cacheLine    = 64
)

// An inbox is the shared memory of a receiving handle.
//
// A delivery's bytes normally lie in inPlace, where the application reads
// them, until they are consumed. Those too large for it pass through
// pieces, which the client copies out. So do those that find it full of
// messages that the application has seen and not yet acknowledged, since it may
// be waiting for more before it does.
type inbox struct {
	cursors ring.Cursors

	// The daemon writes these. Counts are of entries, and wrap.
	lapsed atomic.Bool // the client sets it too, if the daemon dies
	_      [cacheLine - 4]byte
	pushed atomic.Uint32
	kickAt atomic.Uint32 // the count of popped at which the daemon wants a kick
	_      [cacheLine - 8]byte

	popped atomic.Uint32
	_      [cacheLine - 4]byte

	entries [inboxEntries]entry
	inPlace [inPlaceSize]byte
	pieces  [piecesSize]byte
}

// An entry is a delivery in place, or a piece of one.
type entry struct {
	control.Envelope
	offset, size uint32
	total        uint32 // of the delivery if this is a piece, and otherwise zero
}

// unread returns the entries that the client has not popped.
func (in *inbox) unread() (envelopes []control.Envelope) {
	for i, pushed := in.popped.Load(), in.pushed.Load(); i != pushed; i++ {
		envelopes = append(envelopes, in.entries[i%inboxEntries].Envelope)
	}
	return envelopes
}

// reached compares counts that wrap.
func reached(count, mark uint32) bool { return int32(count-mark) >= 0 }

// An arena hands out runs of a ring of bytes, and takes them back in order.
type arena struct {
	size       uint32 // a power of two
	head, tail uint32
	runs       ring.Deque[run]
}

type run struct{ end, freeAt uint32 }

// take returns the offset of size bytes, which are free again once a count has
// reached freeAt.
func (a *arena) take(size int, freeAt uint32) (offset uint32, ok bool) {
	start, rounded := a.head, uint32(size+cacheLine-1)&^(cacheLine-1)
	if left := a.size - start%a.size; rounded > left {
		start += left
	}
	if start+rounded-a.tail > a.size {
		return 0, false
	}
	if size > 0 {
		a.head = start + rounded
		*a.runs.Push() = run{a.head, freeAt}
	}
	return start % a.size, true
}

func (a *arena) free(count uint32) {
	for a.runs.Len() > 0 && reached(count, a.runs.At(0).freeAt) {
		a.tail = a.runs.Pop().end
	}
}

// A sink is the daemon's end of an inbox. It implements [control.Sink].
type sink struct {
	shared *inbox
	wake   func()
	broken func() // the client has written an impossible count

	inPlace, pieces arena
	pushed, popped  uint32
	inPlaceUpTo     uint32 // pushed, after the last entry in place
	position        uint32 // in items, as the cursors count
	passed          int    // bytes of the current delivery that went in pieces
}

func newSink(shared *inbox, wake, broken func()) *sink {
	return &sink{shared: shared, wake: wake, broken: broken, inPlace: arena{size: inPlaceSize}, pieces: arena{size: piecesSize}}
}

// Push reads what the client writes only once it has run out of room, to leave
// those cache lines alone.
func (s *sink) Push(d *control.Delivery) bool {
	before := s.pushed
	done := s.put(d, false) || s.refresh() && s.put(d, true)
	if !done {
		s.shared.kickAt.Store(s.popped + (s.pushed-s.popped+1)/2)
		// A client that has moved since may have missed that, and gone to sleep.
		if s.pushed != before || s.shared.popped.Load() != s.popped {
			s.wake()
		}
		return false
	}
	s.position, s.passed = s.position+d.Count, 0
	return true
}

func (s *sink) refresh() bool {
	popped := s.shared.popped.Load()
	if popped-s.popped > s.pushed-s.popped {
		s.broken()
		return false
	}
	if s.popped = popped; s.pushed-s.inPlaceUpTo > s.pushed-popped {
		s.inPlaceUpTo = popped // so that it is never left half a wrap behind
	}
	s.pieces.free(popped)
	s.inPlace.free(s.shared.cursors.Consumed())
	return true
}

// put writes as much of a delivery as there is room for, and reports whether
// that was all. Only with fresh counts does it resort to pieces.
func (s *sink) put(d *control.Delivery, fresh bool) bool {
	for s.pushed-s.popped < inboxEntries {
		if s.passed == 0 && len(d.Data) <= maxInPlace {
			if offset, ok := s.inPlace.take(len(d.Data), s.position+d.Count); ok {
				s.publish(d, offset, copy(s.shared.inPlace[offset:], d.Data), 0)
				s.inPlaceUpTo = s.pushed
				return true
			}
			if !fresh || s.inPlaceUpTo != s.popped {
				return false
			}
		}
		piece := d.Data[s.passed:min(s.passed+maxPiece, len(d.Data))]
		offset, ok := s.pieces.take(len(piece), s.pushed+1)
		if !ok {
			return false
		}
		s.publish(d, offset, copy(s.shared.pieces[offset:], piece), len(d.Data))
		if s.passed += len(piece); s.passed == len(d.Data) {
			return true
		}
	}
	return false
}

func (s *sink) publish(d *control.Delivery, offset uint32, size, total int) {
	s.shared.entries[s.pushed%inboxEntries] = entry{d.Envelope, offset, uint32(size), uint32(total)}
	s.pushed++
	s.shared.pushed.Store(s.pushed)
}

// A source is the client's end of an inbox. It implements [control.Source].
type source struct {
	shared *inbox
	kick   func()

	pushed, popped uint32
	answered       uint32 // the last kickAt that was acted on
	position       uint32

	assembly []byte // the latest delivery to come in pieces
	partial  bool
	freeAt   uint32 // the position at which assembly can be used again
}

func (s *source) Pop(d *control.Delivery) bool {
	for s.more() {
		e := s.shared.entries[s.popped%inboxEntries]
		data := s.bytes(&e)
		s.popped++
		s.shared.popped.Store(s.popped)
		if !s.partial {
			d.Envelope, d.Data = e.Envelope, data
			s.position += e.Count
			return true
		}
	}
	return false
}

// more reports whether there is an entry, and asks for more if that is due.
func (s *source) more() bool {
	if at := s.shared.kickAt.Load(); at != s.answered && reached(s.popped, at) {
		s.answered = at
		s.kick()
	}
	if s.popped == s.pushed {
		s.pushed = s.shared.pushed.Load()
	}
	return s.popped != s.pushed
}

// bytes returns as much of an entry's delivery as has come.
func (s *source) bytes(e *entry) []byte {
	if e.total == 0 {
		return s.shared.inPlace[e.offset:][:e.size:e.size]
	}
	if !s.partial {
		if cap(s.assembly) < int(e.total) || !reached(s.shared.cursors.Consumed(), s.freeAt) {
			s.assembly = make([]byte, e.total)
		}
		s.assembly, s.freeAt = s.assembly[:0], s.position+e.Count
	}
	s.assembly = append(s.assembly, s.shared.pieces[e.offset:][:e.size]...)
	s.partial = len(s.assembly) < int(e.total)
	return s.assembly[:len(s.assembly):len(s.assembly)]
}
