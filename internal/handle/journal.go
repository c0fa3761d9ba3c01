package handle

import (
	"math/bits"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// A journal keeps each message until it is settled, so that a stream can outlive the
// engine that reads its outbox. Most are settled before the ring comes round to them,
// and cost nothing. The rest are copied just before they would be overwritten.
type journal struct {
	// Every byte before the oldest mark is of a settled message.
	marks ring.Deque[mark]
	// saved has the bytes from there up to savedTo, by their positions.
	saved   ring.Outbox
	savedTo uint64
}

// A mark is the position of a record, and the id of the message that it is part of.
type mark struct{ position, id uint64 }

// KeepMessages must come before the first is written. It allows Unsettled and Move.
func (p *Producer) KeepMessages() { p.journal = new(journal) }

// extend lets the producer write up to needed at least, and returns how far. It goes a
// quarter of the ring at a time, so that the marks are close enough to be of use.
func (j *journal) extend(p *Producer, needed, limit uint64) uint64 {
	size := uint64(len(p.Bytes))
	limit = min(limit, needed+size/4)
	*j.marks.Push() = mark{p.Written(), p.Last + 1}
	for settled := p.Settled.Load(); j.marks.Len() > 1 && j.marks.At(1).id < settled; {
		j.marks.Drop()
	}
	start := j.marks.At(0).position
	j.savedTo = max(j.savedTo, start)
	if overwritten := max(limit, size) - size; overwritten > j.savedTo {
		j.reserve(start, overwritten)
		for j.savedTo < overwritten {
			at := j.saved.Bytes[j.savedTo%uint64(len(j.saved.Bytes)):]
			at = at[:min(uint64(len(at)), overwritten-j.savedTo)]
			p.ReadAt(at, j.savedTo)
			j.savedTo += uint64(len(at))
		}
	} else if j.savedTo == start && len(j.saved.Bytes) > 4*max(len(p.Bytes), control.DefaultQueue) {
		j.saved.Bytes = nil // a large message has passed, and not merely one beyond a small ring
	}
	return limit
}

func (j *journal) reserve(start, end uint64) {
	if end-start > uint64(len(j.saved.Bytes)) {
		kept := make([]byte, j.savedTo-start)
		j.saved.ReadAt(kept, start)
		j.saved.Bytes = make([]byte, 1<<bits.Len64(end-start))
		j.saved.WriteAt(kept, start)
	}
}

// Unsettled returns all that has been written from message first on, which must not
// be below any that the outbox has shown as settled.
func (p *Producer) Unsettled(first uint64) []byte {
	j := p.journal
	if j.marks.Len() == 0 {
		return nil
	}
	start := *j.marks.At(0)
	b := make([]byte, p.Written()-start.position)
	j.saved.ReadAt(b[:j.savedTo-start.position], start.position)
	p.ReadAt(b[j.savedTo-start.position:], j.savedTo)
	for id := start.id; id < first && len(b) > 0; {
		size, last := control.ParseRecord(b)
		if b = b[size:]; last {
			id++
		}
	}
	return b
}

// Move has the producer go on in an empty outbox, which it begins with the messages from
// first on, unless that is shut. Its preface must be as long as Unsettled has been since
// the last engine let go. Whatever the producer had room for, it still has.
func (p *Producer) Move(outbox ring.Outbox, first uint64) bool {
	next := ring.Writer{Outbox: outbox}
	if next.Write(p.Unsettled(first)); !next.Publish() {
		return false
	}
	next.Flush.Store(p.Flush.Load())
	begun := p.journal.marks.Len() > 0
	p.Writer, p.limit, p.journal = next, next.Written()+p.limit-p.Written(), new(journal)
	if begun {
		*p.journal.marks.Push() = mark{0, first}
	}
	return true
}
