package wire

import (
	"math/bits"
	"slices"
)

// A codec either appends fields to bytes or reads them from it, so that each
// layout is written down once, in a fields method. Reading stops at the first
// error, and leaves what follows the last known field unread.
type codec struct {
	bytes   []byte
	writing bool
	err     error
}

// take returns the next n bytes, or nil if there are too few.
func (c *codec) take(n int) []byte {
	if len(c.bytes) < n {
		c.bytes, c.err = nil, ErrMalformed
		return nil
	}
	b := c.bytes[:n]
	c.bytes = c.bytes[n:]
	return b
}

// added is for a field that a layout has gained at its end. From a sender that
// does not know of it, it reads as zero.
func added[T any](c *codec, v *T, field func(*codec, *T)) {
	if c.writing || len(c.bytes) > 0 {
		field(c, v)
	} else {
		*v = *new(T)
	}
}

func number[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *codec, v *T) {
	size := bits.Len64(uint64(^T(0))) / 8
	if c.writing {
		end := len(c.bytes) + size
		c.bytes = slices.Grow(c.bytes, size)[:end]
		for i := range size {
			c.bytes[end-1-i] = byte(uint64(*v) >> (8 * i))
		}
		return
	}
	var word uint64
	for _, b := range c.take(size) {
		word = word<<8 | uint64(b)
	}
	*v = T(word)
}

func (c *codec) flag(v *bool) {
	var b uint8
	if *v {
		b = 1
	}
	number(c, &b)
	*v = b != 0
}

func (c *codec) array(v []byte) {
	if c.writing {
		c.bytes = append(c.bytes, v...)
	} else {
		copy(v, c.take(len(v)))
	}
}

// text is a string of at most 255 bytes, behind its length.
func (c *codec) text(v *string) {
	length := uint8(min(len(*v), 255))
	number(c, &length)
	if c.writing {
		c.bytes = append(c.bytes, (*v)[:length]...)
	} else if b := c.take(int(length)); string(b) != *v { // no allocation for a name that repeats
		*v = string(b)
	}
}

// list is at most 255 elements, behind their number. Reading reuses the slice.
func list[T any](c *codec, v *[]T, fields func(*T, *codec)) {
	count := uint8(len(*v))
	number(c, &count)
	if !c.writing {
		*v = slices.Grow((*v)[:0], int(count))[:count]
	}
	for i := range *v {
		fields(&(*v)[i], c)
	}
}
