package table

import (
	"encoding/binary"
	"errors"

	"github.com/midplane-net/midplane/table/internal/store"
)

// A part is a stretch of one copy's log: a header, and then each record that it has, as
// its distance from the last version and its flags in one varint, and its body. Parts are
// all that the group carries, and all that a fetch returns.
type header struct {
	Format uint8
	Log    uint64 // names the copy, whose versions the rest are
	Reign  reign
	From   uint64
	To     store.Cursor
}

const (
	format    = 1
	flagsBits = 3
)

var (
	headerSize   = binary.Size(header{})
	errMalformed = errors.New("table: a part is malformed")
)

// A reign is one run of a writer's function, as its copies know it.
type reign struct {
	// Lineage stays the same for as long as each writer has begun with all that the last
	// one had. What a reader has from that lineage, and its writer lacks, was deleted.
	Lineage uint64
	// Listed is the last of its generations to have finished a listing, if any has, so that
	// the same holds for entries from anywhere else.
	Listed uint32
	// Of two reigns, the later has the higher generation or, after a split, the higher term.
	Generation, Term uint32
}

func (h *header) put(part []byte) {
	_, _ = binary.Encode(part, binary.LittleEndian, h) // there is room, and its size is fixed
}

func appendRecord(part []byte, previous uint64, r store.Record) []byte {
	part = binary.AppendUvarint(part, (r.Version()-previous)<<flagsBits|uint64(r.Flags()&store.Travelling))
	return append(part, r.Body()...)
}

// A write is a record of a part.
type write struct {
	version    uint64
	key, value []byte
	flags      store.Flags
}

func parseHeader(part []byte) (h header, err error) {
	if _, err := binary.Decode(part, binary.LittleEndian, &h); err != nil || h.Format != format || h.To.Version < h.From {
		return h, errMalformed
	}
	return h, nil
}

// appendWrites appends those of a part that has that header.
func appendWrites(writes []write, h *header, part []byte) ([]write, error) {
	const lengthsSize = 4
	for rest, version := part[headerSize:], h.From; len(rest) > 0; {
		word, n := binary.Uvarint(rest)
		if n <= 0 || len(rest) < n+lengthsSize {
			return nil, errMalformed
		}
		key, value := store.Split(binary.LittleEndian.Uint32(rest[n:]))
		if rest, version = rest[n+lengthsSize:], version+word>>flagsBits; key > MaxKey || value > MaxValue || key+value > len(rest) || version > h.To.Version {
			return nil, errMalformed
		}
		writes = append(writes, write{version: version, key: rest[:key], value: rest[key:][:value], flags: store.Flags(word) & store.Travelling})
		rest = rest[key+value:]
	}
	return writes, nil
}
