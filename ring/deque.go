package ring

// A Deque is a growing queue with access by index. Its zero value is empty. It
// is not safe for concurrent use.
type Deque[T any] struct {
	slots       []T // a power of two of them
	first, used int
}

// Len returns the number of items.
func (d *Deque[T]) Len() int { return d.used }

// At returns the item at index i, counted from the oldest. The pointer is
// valid until the next Push.
func (d *Deque[T]) At(i int) *T {
	if uint(i) >= uint(d.used) {
		panic("ring: deque index out of range")
	}
	return &d.slots[(d.first+i)&(len(d.slots)-1)]
}

// Push appends a zero item and returns it.
func (d *Deque[T]) Push() *T {
	if d.used == len(d.slots) {
		grown := make([]T, max(4, 2*len(d.slots)))
		n := copy(grown, d.slots[d.first:])
		copy(grown[n:], d.slots[:d.first])
		d.slots, d.first = grown, 0
	}
	d.used++
	return d.At(d.used - 1)
}

// Pop removes the oldest item and returns it.
func (d *Deque[T]) Pop() T {
	item := *d.At(0)
	d.Drop()
	return item
}

// Drop removes the oldest item.
func (d *Deque[T]) Drop() {
	var zero T
	*d.At(0) = zero
	d.first = (d.first + 1) & (len(d.slots) - 1)
	if d.used--; d.used == 0 {
		d.first = 0 // so a deque that is often empty stays in the cache, however large it has grown
	}
}
