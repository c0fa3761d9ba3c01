package workload

import (
	"encoding/binary"
)

const (
	// KeySize is that of each key in a table. The rest of an entry is its value.
	KeySize = 16

	batchEntries, batchBytes = 100, 4 << 20
)

// An Entry is a key and its value.
type Entry struct{ Key, Value []byte }

// An edition is a table's entries. Some, spread evenly, are revised: they have other
// values than in the first edition.
type edition struct{ entries, size, revised int }

func (e edition) isRevised(i int) bool { return i*e.revised%e.entries < e.revised }

// fill makes an entry's bytes, which look random, as no order or compression should help.
func (e edition) fill(entry []byte, i int) {
	state := uint64(i)
	next := func() uint64 { // one to one, so no two keys are equal
		state = (state + 1) * 0x9e3779b97f4a7c15
		state ^= state >> 32
		return state
	}
	for ; len(entry) >= 8; entry = entry[8:] {
		if len(entry) == e.size-KeySize && e.revised > 0 && e.isRevised(i) {
			state++
		}
		binary.LittleEndian.PutUint64(entry, next())
	}
	for at := range entry {
		entry[at] = byte(next())
	}
}

// batches yields all the entries. Each batch is valid until the next.
func (e edition) batches(yield func([]Entry) bool) {
	batch := make([]Entry, min(batchEntries, batchBytes/e.size))
	memory := make([]byte, len(batch)*e.size)
	for first := 0; first < e.entries; first += len(batch) {
		batch = batch[:min(len(batch), e.entries-first)]
		for i := range batch {
			entry := memory[i*e.size:][:e.size]
			e.fill(entry, first+i)
			batch[i] = Entry{entry[:KeySize], entry[KeySize:]}
		}
		if !yield(batch) {
			return
		}
	}
}

// unrevised yields the entries that are as in the first edition.
func (e edition) unrevised(yield func(key, value []byte) bool) {
	entry := make([]byte, e.size)
	for i := range e.entries {
		if e.fill(entry, i); !e.isRevised(i) && !yield(entry[:KeySize], entry[KeySize:]) {
			return
		}
	}
}
