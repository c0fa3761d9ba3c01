package fastpath

import (
	"math/bits"
	"sync"
)

// A buffer is reference-counted memory for messages that span frames.
type buffer struct {
	bytes      []byte
	account    *account
	guaranteed bool
	references int
}

// buffers are kept by size class, and the collector takes those left unused.
var buffers [26]sync.Pool

// classSlack keeps a power of two plus a prefix within that power's class.
const classSlack = 64

func sizeClass(size int) int { return bits.Len(uint(max(size-classSlack, 2) - 1)) }

func newBuffer(a *account, size int, guaranteed bool) *buffer {
	class := sizeClass(size)
	b, ok := buffers[class].Get().(*buffer)
	if !ok {
		b = &buffer{bytes: make([]byte, 1<<class+classSlack)}
	}
	b.bytes, b.account, b.guaranteed, b.references = b.bytes[:size], a, guaranteed, 1
	return b
}

func (b *buffer) hold() *buffer {
	b.references++
	return b
}

// release drops a reference to b, which may be nil.
func (b *buffer) release() {
	if b == nil {
		return
	}
	if b.references--; b.references == 0 {
		b.account.charge(-len(b.bytes), b.guaranteed)
		b.account = nil
		buffers[sizeClass(len(b.bytes))].Put(b)
	}
}
