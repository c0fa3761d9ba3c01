package memory

import (
	"math/bits"
	"sync"
	"time"
)

// A Buffer is reference-counted memory for messages that span frames.
type Buffer struct {
	Bytes []byte

	movedAt    time.Duration
	account    *Account
	owner      *Owner
	shared     bool // it was taken out of turn
	references int
}

// Spare buffers are kept by size class, and the collector takes those left unused.
var spare [26]sync.Pool

// classSlack keeps a power of two plus a prefix within that power's class.
const classSlack = 64

func sizeClass(size int) int { return bits.Len(uint(max(size-classSlack, 2) - 1)) }

func newBuffer(account *Account, owner *Owner, size int) *Buffer {
	class := sizeClass(size)
	b, ok := spare[class].Get().(*Buffer)
	if !ok {
		b = &Buffer{Bytes: make([]byte, 1<<class+classSlack)}
	}
	*b = Buffer{Bytes: b.Bytes[:size], movedAt: account.budget.env.Now, account: account, owner: owner, references: 1}
	return b
}

// Moved says that bytes have gone in or out.
func (b *Buffer) Moved() { b.movedAt = b.account.budget.env.Now }

// Hold adds a reference to b, which may be nil, and returns it.
func (b *Buffer) Hold() *Buffer {
	if b != nil {
		b.references++
	}
	return b
}

// Release drops a reference to b, which may be nil.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	if b.references--; b.references == 0 {
		b.account.refund(b)
		b.account, b.owner = nil, nil
		spare[sizeClass(len(b.Bytes))].Put(b)
	}
}
