package store

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
)

// A Tag is a key's hash in one store. Its seed is secret, so no source can choose keys
// that collide.
type Tag uint32

const (
	placeBits = chunkBits + offsetBits
	tagBits   = 64 - placeBits
	slotSize  = 8
	minBits   = 8
	// A run may go on past the last home, into spare slots, so that none wraps.
	spareSlots = 256
	pageSlots  = 256
)

// An index is a hash table with linear probing. A slot has a tag and a place, or zero.
// Its home is the top of the tag, so the table grows with no look at a record, and the
// order of keys stays about the same.
type index struct {
	seed  maphash.Seed
	slots []byte // nil until the first write
	bits  int
	used  int
	sink  uint64 // keeps touch from being optimized away
}

func newIndex() index { return index{seed: maphash.MakeSeed()} }

func (x *index) tagOf(key []byte) Tag { return Tag(max(maphash.Bytes(x.seed, key)>>placeBits, 1)) }

func (x *index) home(tag Tag) int { return int(tag >> (tagBits - x.bits)) }

func (x *index) get(slot int) uint64 {
	if slot*slotSize >= len(x.slots) {
		return 0
	}
	return binary.LittleEndian.Uint64(x.slots[slot*slotSize:])
}

func (x *index) put(slot int, word uint64) {
	binary.LittleEndian.PutUint64(x.slots[slot*slotSize:], word)
}

func (x *index) empty(slot int) bool { return x.get(slot) == 0 }

func (x *index) tag(slot int) Tag { return Tag(x.get(slot) >> placeBits) }

func (x *index) place(slot int) place { return place(x.get(slot) % (1 << placeBits)) }

func (x *index) touch(tags []Tag) {
	var sum uint64
	for _, tag := range tags {
		sum += x.get(x.home(tag))
	}
	x.sink = sum
}

// next returns the first slot from there on that is empty, or has the tag.
func (x *index) next(slot int, tag Tag) int {
	for t := x.tag(slot); t != 0 && t != tag; t = x.tag(slot) {
		slot++
	}
	return slot
}

func (x *index) slotOf(tag Tag, at place) int {
	slot := x.next(x.home(tag), tag)
	for x.place(slot) != at {
		slot = x.next(slot+1, tag)
	}
	return slot
}

func (x *index) set(slot int, tag Tag, at place) {
	if x.empty(slot) {
		x.used++
	}
	x.put(slot, uint64(tag)<<placeBits|uint64(at))
}

// remove closes the hole with later slots of the run, where their homes allow it.
func (x *index) remove(hole int) {
	for slot := hole + 1; !x.empty(slot); slot++ {
		if x.home(x.tag(slot)) <= hole {
			x.put(hole, x.get(slot))
			hole = slot
		}
	}
	x.put(hole, 0)
	x.used--
}

// reserve makes room for one more key, wherever its home is.
func (x *index) reserve() {
	if x.slots != nil && x.used < 3<<x.bits/4 && x.empty(len(x.slots)/slotSize-1) {
		return
	}
	x.grow(max(x.bits+1, minBits))
}

// expect makes room for that many keys in one step.
func (x *index) expect(keys int) {
	if need := bits.Len(uint(keys + keys/3)); need > max(x.bits, minBits) {
		x.grow(need)
	}
}

func (x *index) grow(bits int) {
	old := *x
	x.bits = bits
	x.slots = allocate((1<<x.bits+spareSlots)*slotSize, true)
	for from := range len(old.slots) / slotSize {
		if word := old.get(from); word != 0 {
			x.put(x.next(x.home(old.tag(from)), 0), word)
		}
	}
	free(old.slots)
}

// page yields the places whose tags are from there on, as far as a few homes reach, and
// returns where the next page begins.
func (x *index) page(from Tag, yield func(place)) Tag {
	end := min(uint64(x.home(from)+pageSlots)<<(tagBits-x.bits), 1<<tagBits)
	for slot := x.home(from); slot <= x.home(Tag(end-1)) || !x.empty(slot); slot++ {
		if tag := x.tag(slot); tag != 0 && tag >= from && uint64(tag) < end {
			yield(x.place(slot))
		}
	}
	return Tag(end % (1 << tagBits))
}
