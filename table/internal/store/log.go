package store

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
)

const (
	offsetBits = 21
	chunkSize  = 1 << offsetBits // which has room for the largest record
	chunkBits  = 15
	// markEvery bounds how many records a search for a version reads in turn.
	markEvery = 32
)

// A place is where a record lies: its chunk's id, and its offset there.
type place uint64

// A log is records in the order of their versions.
type log struct {
	chunks []*chunk // in order
	byID   []*chunk
	// A cursor before holes may have missed a superseded record, one before torn such a
	// record of a batch, and one before Floor a deletion.
	holes, torn, Floor uint64
}

type chunk struct {
	id      int
	memory  []byte
	used    int
	last    uint64 // the version of its last record
	records int
	marks   []uint32 // the offset of every markEvery-th
	// Dead bytes can go at any time, and those of deletions once no cursor needs them.
	dead, deletions int
}

func (l *log) at(p place) Record {
	return recordAt(l.byID[p>>offsetBits].memory[p%chunkSize:])
}

// reserve makes room for a record. It may move others.
func (s *Store) reserve(size int) {
	s.index.reserve()
	if s.tailHasRoom(size) {
		return
	}
	// More than one for each that is filled, so that garbage cannot gain.
	if s.compact(4); s.tailHasRoom(size) {
		return
	}
	c := &chunk{id: slices.Index(s.byID, nil), last: s.Version, memory: allocate(chunkSize, len(s.chunks) > 0)}
	if c.id < 0 {
		c.id, s.byID = len(s.byID), append(s.byID, nil)
	}
	s.chunks, s.byID[c.id] = append(s.chunks, c), c
}

func (l *log) tailHasRoom(size int) bool {
	return len(l.chunks) > 0 && l.chunks[len(l.chunks)-1].used+size <= chunkSize
}

func (l *log) append(version uint64, flags Flags, key, value []byte) (place, Record) {
	c := l.chunks[len(l.chunks)-1]
	r := Record(c.memory[c.used:][:headerSize+len(key)+len(value)])
	binary.LittleEndian.PutUint64(r, version<<8|uint64(flags))
	binary.LittleEndian.PutUint32(r[lengthsAt:], Lengths(key, value))
	copy(r[headerSize+copy(r[headerSize:], key):], value)
	return c.add(r), r
}

// add counts the record that lies at the chunk's end.
func (c *chunk) add(r Record) place {
	at := place(c.id<<offsetBits | c.used)
	if c.records%markEvery == 0 {
		c.marks = append(c.marks, uint32(c.used))
	}
	c.used, c.records, c.last = c.used+len(r), c.records+1, r.Version()
	c.weigh(r, 1)
	return at
}

func (c *chunk) weigh(r Record, n int) {
	switch {
	case r.Is(dead) || r.Is(Deleted) && r.Is(Fresh):
		c.dead += n * len(r)
	case r.Is(Deleted):
		c.deletions += n * len(r)
	}
}

func (l *log) supersede(p place, r Record) {
	c := l.byID[p>>offsetBits]
	c.weigh(r, -1)
	r[0] |= byte(dead)
	c.weigh(r, 1)
}

// records yields those after a version, superseded or not.
func (l *log) records(after uint64) func(yield func(Record) bool) {
	return func(yield func(Record) bool) {
		first, _ := slices.BinarySearchFunc(l.chunks, after+1, func(c *chunk, v uint64) int { return cmp.Compare(c.last, v) })
		for _, c := range l.chunks[first:] {
			for offset := c.near(after); offset < c.used; {
				r := recordAt(c.memory[offset:])
				if offset += len(r); r.Version() > after && !yield(r) {
					return
				}
			}
		}
	}
}

// near returns an offset shortly before that of the first record after a version.
func (c *chunk) near(after uint64) int {
	beyond := sort.Search(len(c.marks), func(i int) bool { return Record(c.memory[c.marks[i]:]).Version() > after })
	if beyond == 0 {
		return 0
	}
	return int(c.marks[beyond-1])
}
