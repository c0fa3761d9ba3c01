// Package store holds a table's entries in the order of their last write, outside the
// Go heap.
//
// Each write takes the next version, and is appended to a log (log.go). An index finds
// a key's record (index.go). So "what has changed since version v" is simply the rest of
// the log, which serves the network, a slow application and a late card alike (scan.go).
// Records that are superseded are squeezed out in place, which keeps that order (compact.go).
//
// A Store is not safe for concurrent use. The bytes that it returns are valid until the
// next write.
package store

import (
	"bytes"
	"iter"
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// The limits of a record's layout.
const (
	MaxKey   = 1 << 10
	MaxValue = 1 << 20
)

// A Store is one copy of a table. Its zero value is not ready.
type Store struct {
	// Version is that of the last write.
	Version uint64
	// These describe the entries. Digest is the sum of their hashes.
	Len, Bytes, Foreign int
	Digest              uint64

	// Kept is the version after which deletions must stay in the log, for a cursor there.
	Kept uint64
	// Shown is how far an application has been shown the log, if Tracks is set. A key
	// that comes and goes beyond that leaves no trace.
	Shown  uint64
	Tracks bool

	log
	index index
}

// New returns an empty store, which must be freed.
func New() *Store { return &Store{index: newIndex()} }

// Free gives back the memory, and leaves the store empty.
func (s *Store) Free() {
	for _, c := range s.chunks {
		free(c.memory)
	}
	free(s.index.slots)
	free(s.index.old)
	*s = Store{index: newIndex()}
}

// Expect says how many entries there will soon be.
func (s *Store) Expect(entries int) { s.index.expect(entries) }

// Get returns a key's value.
func (s *Store) Get(key []byte) ([]byte, bool) {
	if _, r := s.find(s.index.tagOf(key), key); r != nil && !r.Is(Deleted) {
		return r.Value(), true
	}
	return nil, false
}

// Prefetch yields the number and the tag of each of so many keys, once its part of the index
// is in the cache. Waiting for a few dozen of those takes little longer than for one.
func (s *Store) Prefetch(count int, key func(int) []byte) iter.Seq2[int, Tag] {
	return func(yield func(int, Tag) bool) {
		var room [64]Tag
		for first := 0; first < count; first += len(room) {
			tags := room[:min(len(room), count-first)]
			for i := range tags {
				tags[i] = s.index.tagOf(key(first + i))
			}
			s.index.touch(tags)
			for i, tag := range tags {
				if !yield(first+i, tag) {
					return
				}
			}
		}
	}
}

// Write puts a value, or with Deleted among the flags deletes the key, and reports
// whether that is a change. If it is none, the entry is no longer Doubted or Foreign.
// A key that is not there is deleted only with Blind.
func (s *Store) Write(key, value []byte, flags Flags) bool {
	return s.WriteTagged(s.index.tagOf(key), key, value, flags)
}

// WriteTagged is Write for a key that has been prefetched.
func (s *Store) WriteTagged(tag Tag, key, value []byte, flags Flags) bool {
	s.reserve(headerSize + len(key) + len(value))
	slot, old := s.find(tag, key)
	present := old != nil && !old.Is(Deleted)
	switch deletes := flags&Deleted != 0; {
	case deletes && !present && (old != nil || flags&Blind == 0):
		return false
	case !deletes && present && bytes.Equal(old.Value(), value):
		s.Flag(old, 0)
		return false
	}
	if flags &^= Blind; s.Tracks && s.isNews(old) {
		flags |= Fresh
	}
	if old != nil {
		s.count(old, -1)
		s.supersede(s.index.place(slot), old)
	}
	s.Version++
	at, r := s.append(s.Version, flags, key, value)
	s.count(r, 1)
	s.index.set(slot, tag, at)
	return true
}

// EndBatch says that the last write is the last of its batch.
func (s *Store) EndBatch() {
	for r := range s.records(s.Version - 1) {
		r[0] &^= byte(More)
	}
}

// isNews reports whether the application is without the key that has that record, or none.
func (s *Store) isNews(r Record) bool {
	switch {
	case r == nil:
		return true
	case r.Is(Deleted):
		return r.Is(Fresh) || r.Version() <= s.Kept
	}
	return r.Is(Fresh) && r.Version() > s.Shown
}

func (s *Store) count(r Record, n int) {
	if r.Is(Deleted) {
		return
	}
	s.Len, s.Bytes, s.Digest = s.Len+n, s.Bytes+n*(len(r)-headerSize), s.Digest+uint64(n)*r.Hash()
	if r.Is(Foreign) {
		s.Foreign += n
	}
}

// Flag sets which of Doubted and Foreign an entry is.
func (s *Store) Flag(r Record, flags Flags) {
	if was := r.Flags() & (Doubted | Foreign); was != flags {
		s.Foreign += bits.OnesCount8(uint8(flags&Foreign)) - bits.OnesCount8(uint8(was&Foreign))
		r[0] ^= byte(was ^ flags)
	}
}

// Sweep deletes the entries that are Doubted, unless they have any of the flags in except.
// The deletions have the other flags.
func (s *Store) Sweep(except, flags Flags) {
	for after, end := uint64(0), s.Version; ; {
		// A deletion may move the records, so the next is sought anew.
		r := s.nextDoubted(after, end, except)
		if r == nil {
			break
		}
		after = r.Version()
		s.Write(bytes.Clone(r.Key()), nil, flags|Deleted)
	}
	s.compact(len(s.chunks))
}

func (s *Store) nextDoubted(after, end uint64, except Flags) Record {
	for r := range s.Entries(after, end) {
		if r.Is(Doubted) && !r.Is(except) {
			return r
		}
	}
	return nil
}

// KeyHash is the same on every card.
func KeyHash(key []byte) uint32 { return uint32(xxhash.Sum64(key) >> 32) }

// find returns a key's slot and record, or else the slot that it would have.
func (s *Store) find(tag Tag, key []byte) (int, Record) {
	for slot := s.index.next(s.index.home(tag), tag); ; slot = s.index.next(slot+1, tag) {
		if s.index.empty(slot) {
			return slot, nil
		}
		if r := s.at(s.index.place(slot)); bytes.Equal(r.Key(), key) {
			return slot, r
		}
	}
}

// Page yields the entries of one part of the table, and returns the next part, or zero
// after the last. The first is zero. A key is always in the same part, whatever is written.
func (s *Store) Page(from Tag, yield func(Record)) (next Tag) {
	return s.index.page(from, func(at place) {
		if r := s.at(at); !r.Is(Deleted) {
			yield(r)
		}
	})
}
