package snapshot

import (
	"encoding/binary"
	"iter"
)

// maxBacklog bounds the bytes of messages that a mirror sets aside.
const maxBacklog = 64 << 20

// A backlog is the messages from first up to end. Each is behind a varint: twice
// its length, and one more for a request, which is not for the table.
type backlog struct {
	first, end uint64
	bytes      []byte
	overflowed bool // messages before first were thrown away
}

func backlogFrom(id uint64) backlog { return backlog{first: id, end: id} }

// add starts afresh when the backlog is full, since a snapshot may yet cover
// what is in it.
func (b *backlog) add(m *Message, limit int) {
	if full := len(b.bytes)+len(m.Data) > limit; full || m.ID != b.end {
		*b = backlog{first: m.ID, bytes: b.bytes[:0], overflowed: full}
	}
	prefix := uint64(len(m.Data)) << 1
	if m.Request {
		prefix |= 1
	}
	b.bytes, b.end = append(binary.AppendUvarint(b.bytes, prefix), m.Data...), m.ID+1
}

// take empties the backlog, and returns its messages for the table from the one
// with id next on.
func (b *backlog) take(next uint64) iter.Seq[[]byte] {
	id, rest := b.first, b.bytes
	*b = backlogFrom(b.end)
	return func(yield func([]byte) bool) {
		for ; len(rest) > 0; id++ {
			prefix, size := binary.Uvarint(rest)
			message := rest[size:][:prefix>>1]
			if rest = rest[size+len(message):]; id >= next && prefix&1 == 0 && !yield(message) {
				return
			}
		}
	}
}
