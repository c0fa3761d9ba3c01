package store

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// Flags describe a record.
type Flags uint8

// The flags. The first three travel between cards.
const (
	Deleted Flags = 1 << iota
	Batched       // it was written with others, which must be seen together
	More          // and is not the last of those

	Doubted // the source has yet to confirm it
	Foreign // nor is the source's history the one that it came from
	Fresh   // the application has never had its key
	dead    // a later record has its key

	Blind // for Write alone

	Travelling = Deleted | Batched | More
)

// A Record is one write, as it lies in the log: flags 1, version 7, lengths 4, key, value.
type Record []byte

const (
	headerSize = 12
	lengthsAt  = 8
	keyBits    = 11
)

// Lengths packs those of a key and a value, as they begin a body.
func Lengths(key, value []byte) uint32 { return uint32(len(value)<<keyBits | len(key)) }

// Split undoes Lengths.
func Split(lengths uint32) (key, value int) {
	return int(lengths & (1<<keyBits - 1)), int(lengths >> keyBits)
}

func recordAt(b []byte) Record {
	key, value := Split(binary.LittleEndian.Uint32(b[lengthsAt:]))
	return b[: headerSize+key+value : headerSize+key+value]
}

// Flags returns the record's flags.
func (r Record) Flags() Flags { return Flags(r[0]) }

// Is reports whether the record has any of the flags.
func (r Record) Is(flags Flags) bool { return r.Flags()&flags != 0 }

// Version returns the version of the write.
func (r Record) Version() uint64 { return binary.LittleEndian.Uint64(r) >> 8 }

// Body returns the lengths, the key and the value.
func (r Record) Body() []byte { return r[lengthsAt:] }

// Key returns the key.
func (r Record) Key() []byte { return r[headerSize:r.valueAt()] }

// Value returns the value.
func (r Record) Value() []byte { return r[r.valueAt():] }

func (r Record) valueAt() int {
	key, _ := Split(binary.LittleEndian.Uint32(r[lengthsAt:]))
	return headerSize + key
}

// Hash is of the key and the value, and the same on every card.
func (r Record) Hash() uint64 { return xxhash.Sum64(r.Body()) }
