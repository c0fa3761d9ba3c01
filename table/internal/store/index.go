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
	moveSlots  = 1024 // for each write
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

	// It grows a little at each write, since a reader that paused for millions of keys would
	// be dropped from its group. The old slots are numbered after the new, and still
	// have the keys whose homes there are from moved on.
	old            []byte
	oldBits, moved int
}

func newIndex() index { return index{seed: maphash.MakeSeed()} }

func (x *index) tagOf(key []byte) Tag { return Tag(max(maphash.Bytes(x.seed, key)>>placeBits, 1)) }

func (t Tag) top(bits int) int { return int(t >> (tagBits - bits)) }

func (x *index) home(tag Tag) int {
	if x.old != nil && tag.top(x.oldBits) >= x.moved {
		return len(x.slots)/slotSize + tag.top(x.oldBits)
	}
	return tag.top(x.bits)
}

func (x *index) at(slot int) []byte {
	if slot*slotSize < len(x.slots) {
		return x.slots[slot*slotSize:]
	}
	return x.old[slot*slotSize-len(x.slots):]
}

func (x *index) get(slot int) uint64 {
	if x.slots == nil {
		return 0
	}
	return binary.LittleEndian.Uint64(x.at(slot))
}

func (x *index) put(slot int, word uint64) { binary.LittleEndian.PutUint64(x.at(slot), word) }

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
	for words := x.at(slot); len(words) >= slotSize; words, slot = words[slotSize:], slot+1 {
		if t := Tag(binary.LittleEndian.Uint64(words) >> placeBits); t == 0 || t == tag {
			break
		}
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
	if x.slots == nil || x.used >= 3<<x.bits/4 || x.isCrowded(len(x.slots)) {
		x.grow(max(x.bits+1, minBits))
	}
	if x.old == nil {
		return
	}
	if x.isCrowded(len(x.slots) + len(x.old)) {
		x.move(len(x.old))
	}
	x.move(moveSlots)
}

// isCrowded reports whether one more key could take the last slot before end, which
// must stay empty.
func (x *index) isCrowded(end int) bool { return !x.empty(end/slotSize - 2) }

// expect makes room for that many keys in one step.
func (x *index) expect(keys int) {
	if need := bits.Len(uint(keys + keys/3)); need > max(x.bits, minBits) {
		x.grow(need)
	}
}

func (x *index) grow(bits int) {
	x.move(len(x.old))
	x.old, x.oldBits, x.moved = x.slots, x.bits, 0
	x.slots, x.bits = allocate((1<<bits+spareSlots)*slotSize, true), bits
}

// move takes at least so many of the old slots to the new, or all. It ends between runs.
func (x *index) move(slots int) {
	for ; x.old != nil; x.moved, slots = x.moved+1, slots-1 {
		if x.moved*slotSize == len(x.old) {
			free(x.old)
			x.old = nil
		} else if word := binary.LittleEndian.Uint64(x.old[x.moved*slotSize:]); word != 0 {
			x.put(x.next(Tag(word>>placeBits).top(x.bits), 0), word)
		} else if slots <= 0 {
			return
		}
	}
}

// page yields the places whose tags are from there on, as far as a few homes reach, and
// returns where the next page begins.
func (x *index) page(from Tag, yield func(place)) Tag {
	x.move(len(x.old))
	end := min(uint64(x.home(from)+pageSlots)<<(tagBits-x.bits), 1<<tagBits)
	for slot := x.home(from); slot <= x.home(Tag(end-1)) || !x.empty(slot); slot++ {
		if tag := x.tag(slot); tag != 0 && tag >= from && uint64(tag) < end {
			yield(x.place(slot))
		}
	}
	return Tag(end % (1 << tagBits))
}
