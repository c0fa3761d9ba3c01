package send

import (
	"encoding/binary"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// maxRun is the most bytes of small messages that are cut up together.
const maxRun = 48 << 10

// A framer cuts an application's queue into payloads.
//
// Where whole messages fill a frame well, the payload is simply the queue's
// bytes. Otherwise a run of messages, or one large one, is first copied to a
// spill, which is cut up regardless of message boundaries. A spill lasts until
// its messages are consumed, so its frames can be freed once received. That is
// how a message larger than the window streams through it.
type framer struct {
	queue   ring.Reader
	account *memory.Account
	owner   *memory.Owner
	scratch []byte
	nextID  uint64 // of the next message to begin in a payload
	held    int    // messages, as of the last cutHeld

	spill   *memory.Buffer
	cutAt   int // in spill
	owed    int // bytes at cutAt of a message that has already begun
	marking control.Marking

	intake   *memory.Buffer // a chunked message that has not all arrived
	taken    int            // bytes of it, without its prefix
	skipping bool           // the first part of a message was discarded, and the rest is to follow
}

// A piece is one frame's payload.
type piece struct {
	payload []byte         // valid until the queue is released, unless in a spill
	spill   *memory.Buffer // a reference, if the payload is in one
	lead    uint16
	marking control.Marking
	// The messages from first up to end begin here. The last to have bytes here
	// goes on in the next piece if split is set.
	first, end uint64
	split      bool
}

// whole returns the id below which all messages are complete after this piece.
func (p *piece) whole() uint64 {
	if p.split {
		return p.end - 1
	}
	return p.end
}

// take makes the payload of as much of b as ends outside a prefix, given the bytes
// that are owed to a message which has begun. It returns those still owed.
func (p *piece) take(b []byte, owed int) int {
	lead := min(owed, len(b))
	size, count := wire.WholeMessages(b[lead:])
	size, owed = size+lead, owed-lead
	if length, prefix := wire.ParsePrefix(b[size:]); prefix > 0 {
		owed, size, count = size+prefix+length-len(b), len(b), count+1
	}
	p.payload, p.lead, p.end, p.split = b[:size], uint16(lead), p.first+uint64(count), owed > 0
	return owed
}

// An outcome is what came of asking for a piece.
type outcome uint8

const (
	cutFull  outcome = iota // a piece, with more behind it
	cutLast                 // a piece, which empties the queue
	cutEmpty                // nothing to cut
	cutHeld                 // less than a frame or one message, and told to wait for more
	cutNoMemory
	cutCorrupt
)

// drained reports whether every whole message in the queue has been cut.
func (f *framer) drained() bool { return f.queue.Len() == 0 && f.spill == nil }

// cut makes the next piece, of at most capacity bytes. With hold set it leaves
// a last, partly filled one, or a last message, uncut. With span unset it splits
// only a message that no frame could hold.
func (f *framer) cut(p *piece, capacity int, hold, span bool) outcome {
	for f.spill == nil {
		if f.queue.Len() < maxRun && !f.queue.Refresh() {
			return cutCorrupt
		}
		if f.queue.Len() == 0 {
			return cutEmpty
		}
		b := f.queue.Peek(f.scratch[:capacity])
		if chunk, ok := control.ParseChunk(b); ok {
			if result := f.takeChunk(chunk); result != cutFull {
				return result
			}
			continue
		}
		f.abortIntake()

		size, count := wire.WholeMessages(b)
		if hold && (size == f.queue.Len() || count == 0 && f.alone(b)) {
			f.held = max(count, 1)
			return cutHeld
		}
		wasteful := capacity-size > capacity/16 && f.queue.Len() > 2*capacity
		if count == 0 || span && wasteful {
			result := f.spillRun(capacity, count, hold, span)
			if f.spill != nil {
				break
			}
			if count == 0 {
				return result
			}
		}
		*p = piece{payload: b[:size], first: f.nextID, end: f.nextID + uint64(count)}
		f.nextID = p.end
		f.queue.Skip(size)
		return f.cutOutcome()
	}
	f.cutSpill(p, capacity)
	return f.cutOutcome()
}

// alone reports whether the message that b begins with is all that the queue has.
func (f *framer) alone(b []byte) bool {
	length, prefix := wire.ParsePrefix(b)
	return prefix+length == f.queue.Len()
}

func (f *framer) cutOutcome() outcome {
	if f.drained() {
		return cutLast
	}
	return cutFull
}

// spillRun spills more messages than the count that fit in a frame, if it can.
// It stops at one that leaves its last frame nearly full. With hold set it leaves
// the last message, since an empty queue would end the burst.
func (f *framer) spillRun(capacity, fitting int, hold, span bool) outcome {
	b := f.queue.Peek(f.scratch)
	size, count := 0, 0
	for size+wire.PrefixSize <= len(b) {
		end := size + wire.PrefixSize + int(binary.BigEndian.Uint16(b[size:]))
		if end > len(b) || hold && end == f.queue.Len() {
			break
		}
		size = end
		count++
		if count > fitting && (!span || capacity-1-(size-1)%capacity < capacity/32) {
			break
		}
	}
	if count <= fitting {
		return cutCorrupt // unless there are some that fit
	}
	if f.spill = f.account.Reserve(f.owner, size, true); f.spill == nil {
		return cutNoMemory
	}
	copy(f.spill.Bytes, b)
	f.queue.Skip(size)
	f.cutAt, f.marking = 0, control.Marking{}
	return cutFull
}

// takeChunk moves a chunk from the queue to the intake, which becomes the
// spill once it is complete. It returns cutFull if cutting can go on.
func (f *framer) takeChunk(c control.Chunk) outcome {
	total, offset, size := int(c.Total), int(c.Offset), int(c.Size)
	if c == control.AbortChunk {
		f.abortIntake()
		f.queue.Skip(control.ChunkHeaderSize)
		return cutFull
	}
	if c.Total > wire.MaxMessage || c.Offset > c.Total || size > total-offset ||
		control.ChunkHeaderSize+size > f.queue.Len() || c.Priority > wire.MaxPriority {
		return cutCorrupt
	}
	prefix := wire.PrefixSize
	if total > control.MaxInline {
		prefix = wire.LongPrefixSize
	}
	if offset == 0 {
		f.abortIntake()
		if f.intake = f.account.Reserve(f.owner, prefix+total, true); f.intake == nil {
			return cutNoMemory
		}
		if prefix == wire.PrefixSize {
			binary.BigEndian.PutUint16(f.intake.Bytes, uint16(total))
		} else {
			wire.PutLongPrefix(f.intake.Bytes, total)
		}
	}
	if f.intake == nil || offset != f.taken || prefix+total != len(f.intake.Bytes) {
		return cutCorrupt
	}
	f.queue.Skip(control.ChunkHeaderSize)
	f.queue.CopyTo(f.intake.Bytes[prefix+offset:][:size])
	f.queue.Skip(size)
	f.intake.Moved()
	if f.taken += size; f.taken == total {
		f.spill, f.cutAt, f.marking = f.intake, 0, c.Marking
		f.intake, f.taken = nil, 0
	}
	return cutFull
}

// readAhead takes in the next message while the spill is being sent, or the wire
// would be idle for as long as that takes. It leaves the last chunk, which would
// replace the spill, and any fault, to cut.
func (f *framer) readAhead() {
	for f.spill != nil {
		chunk, ok := control.ParseChunk(f.queue.Peek(f.scratch[:control.ChunkHeaderSize]))
		if !ok || chunk.Offset+uint32(chunk.Size) >= chunk.Total || f.takeChunk(chunk) != cutFull {
			return
		}
	}
}

func (f *framer) abortIntake() {
	f.intake.Release()
	f.intake, f.taken = nil, 0
}

func (f *framer) cutSpill(p *piece, capacity int) {
	f.spill.Moved()
	rest := f.spill.Bytes[f.cutAt:]
	*p = piece{spill: f.spill.Hold(), marking: f.marking, first: f.nextID}
	f.owed = p.take(rest[:min(len(rest), capacity)], f.owed)
	f.nextID = p.end
	size := len(p.payload)
	// Only a client that scribbles on its queue leaves a rest that begins nothing.
	if f.cutAt += size; size == len(rest) || size == 0 {
		f.spill.Release()
		f.spill, f.owed = nil, 0
	}
}

// discard throws away what is queued, counting its messages. It needs no memory.
func (f *framer) discard() {
	for p := new(piece); f.spill != nil; p.spill.Release() {
		f.cutSpill(p, control.MaxInline)
	}
	f.skipping = f.skipping || f.intake != nil
	f.abortIntake()
	f.account.StopWaiting()
	for f.queue.Refresh(); f.queue.Len() > 0; {
		f.skip()
	}
}

// discardRest throws away what has come of a message that is partly discarded.
func (f *framer) discardRest() {
	for f.queue.Refresh(); f.skipping && f.queue.Len() > 0; {
		f.skip()
	}
}

// skip passes over a message or a chunk.
func (f *framer) skip() {
	b := f.queue.Peek(f.scratch[:control.ChunkHeaderSize])
	size, last := control.ParseRecord(b)
	if chunk, _ := control.ParseChunk(b); last {
		f.nextID, f.skipping = f.nextID+1, false
	} else {
		f.skipping = chunk != control.AbortChunk
	}
	f.queue.Skip(min(max(size, 1), f.queue.Len()))
}
