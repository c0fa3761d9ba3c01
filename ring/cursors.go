package ring

import "sync/atomic"

// Cursors tell the engine how far an application has come through the items
// delivered to it. They hold no pointer, so they can lie in memory that
// processes share. Positions count items, and wrap.
//
// An item is taken just before the application sees it, and consumed when the
// application has finished. Taking and revoking are atomic changes to one word,
// so the engine learns exactly which items a revocation came too late for.
type Cursors struct {
	taken    atomic.Uint64 // the generation, then the position
	consumed atomic.Uint32
	returned atomic.Uint64 // flags and a position
	_        [40]byte

	// The engine writes the rest.

	// Lease is the reading of the monotonic clock until which items that are
	// addressed to a role may be taken.
	Lease atomic.Int64
	// State means what the two sides agree.
	State atomic.Uint32
	_     [52]byte
}

const (
	returnedBit = 1 << (32 + iota)
	lateBit
)

func pack(generation, position uint32) uint64 { return uint64(generation)<<32 | uint64(position) }

// Generation returns the number of revocations so far.
func (c *Cursors) Generation() uint32 { return uint32(c.taken.Load() >> 32) }

// Move sets the taken position, unless there was a revocation since generation.
func (c *Cursors) Move(generation, from, to uint32) bool {
	return c.taken.CompareAndSwap(pack(generation, from), pack(generation, to))
}

// Consume marks every item before position as consumed.
func (c *Cursors) Consume(position uint32) { c.consumed.Store(position) }

// ConsumeNext is Consume for one item. It fails unless that is the first unconsumed.
func (c *Cursors) ConsumeNext(position uint32) bool {
	return c.consumed.CompareAndSwap(position-1, position)
}

// Return says that the item at position was seen and put back. It is late if
// a revocation counted it as taken: it will be skipped, and Consume passing it
// is not to count.
func (c *Cursors) Return(position uint32, late bool) {
	word := returnedBit | uint64(position)
	if late {
		word |= lateBit
	}
	c.returned.Store(word)
}

// Revoke begins a new generation, and returns the position taken until then.
func (c *Cursors) Revoke() uint32 { return uint32(c.taken.Add(1 << 32)) }

// Consumed returns the position before which every item is consumed.
func (c *Cursors) Consumed() uint32 { return c.consumed.Load() }

// Returned returns what was last given to Return, once.
func (c *Cursors) Returned() (position uint32, late, ok bool) {
	if c.returned.Load() == 0 {
		return 0, false, false
	}
	word := c.returned.Swap(0)
	return uint32(word), word&lateBit != 0, true
}
