// Package handle is an application's side of the rings that it shares with the
// engine. Nothing here blocks or locks, so it serves an engine in the same
// process, a daemon, and the simulator alike.
package handle

import (
	"encoding/binary"
	"errors"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// The ways for a write to an outbox to fail.
var (
	ErrFull = errors.New("the outbox has no room yet")
	ErrShut = errors.New("the stream takes no more messages")
)

// A Producer writes messages to an outbox.
type Producer struct {
	ring.Writer
	// Last is the id of the last whole message written.
	Last uint64

	limit   uint64   // of what may be written without another look at the outbox
	journal *journal // unless the outbox is its only one
}

// Fits reports whether there is room to write n bytes.
func (p *Producer) Fits(n int) bool { return p.Written()+uint64(n) <= p.limit || p.makeRoom(n) }

func (p *Producer) makeRoom(n int) bool {
	limit, needed := p.Limit(), p.Written()+uint64(n)
	if limit < needed {
		return false
	}
	if p.journal != nil {
		limit = p.journal.extend(p, needed, limit)
	}
	p.limit = limit
	return true
}

// NewProducer returns the producer of an empty outbox.
func NewProducer(outbox ring.Outbox) Producer { return Producer{Outbox: outbox} }

// Inline reports whether a message goes in with Put. Others go with PutChunk.
func Inline(size int, marking control.Marking) bool {
	return size <= control.MaxInline && marking == control.Marking{}
}

// chunkRoom keeps room for an abort behind each chunk.
func chunkRoom(left int) int { return 2*control.ChunkHeaderSize + min(left, control.MaxInline) }

// WholeRoom returns the room that all of a message needs at once.
func WholeRoom(size int, marking control.Marking) int {
	if Inline(size, marking) {
		return wire.PrefixSize + size
	}
	return size + (size/control.MaxInline+2)*control.ChunkHeaderSize
}

// Put writes an inline message.
func (p *Producer) Put(message []byte) error {
	if !p.Fits(wire.PrefixSize + len(message)) {
		return ErrFull
	}
	if b := p.Contiguous(wire.PrefixSize + len(message)); b != nil {
		copy(b[wire.PrefixSize:], message)
		return p.Commit(b)
	}
	var prefix [wire.PrefixSize]byte
	binary.BigEndian.PutUint16(prefix[:], uint16(len(message)))
	p.Write(prefix[:])
	p.Write(message)
	return p.finish()
}

// Commit publishes a record from Contiguous, whose message is in place behind
// the room for its prefix.
func (p *Producer) Commit(record []byte) error {
	binary.BigEndian.PutUint16(record, uint16(len(record)-wire.PrefixSize))
	p.Advance(len(record))
	return p.finish()
}

func (p *Producer) finish() error {
	if !p.Publish() {
		return ErrShut
	}
	p.Last++
	return nil
}

// PutChunks writes as much of a message as there is room for, from offset on,
// and returns the new offset. With ErrFull it also returns the room to wait for.
func (p *Producer) PutChunks(message []byte, marking control.Marking, offset int) (_, room int, _ error) {
	for {
		piece := message[offset:min(len(message), offset+control.MaxInline)]
		if room := chunkRoom(len(piece)); !p.Fits(room) {
			return offset, room, ErrFull
		}
		header := control.Chunk{Marking: marking, Total: uint32(len(message)), Offset: uint32(offset), Size: uint16(len(piece))}.Bytes()
		p.Write(header[:])
		p.Write(piece)
		if offset += len(piece); offset == len(message) {
			return offset, 0, p.finish()
		}
		if !p.Publish() {
			return offset, 0, ErrShut
		}
	}
}

// Abort discards a message of which PutChunks has written a part.
func (p *Producer) Abort() {
	header := control.AbortChunk.Bytes()
	p.Write(header[:])
	p.Publish()
}
