package sim

import (
	"math/bits"
	"math/rand/v2"
	"sync"

	"github.com/midplane-net/midplane/wire"
)

// spare keeps blocks of memory between runs, by size class. Clearing new ones
// would cost more than a run does.
var spare [32]sync.Pool

// borrow returns memory with any content, which is the chassis's until Close.
func (c *Chassis) borrow(size int) []byte {
	class := bits.Len(uint(size - 1))
	block, ok := spare[class].Get().(*[]byte)
	if !ok {
		block = new(make([]byte, 1<<class))
	}
	c.borrowed = append(c.borrowed, block)
	return (*block)[:size]
}

// Close gives the chassis's memory to later ones.
func (c *Chassis) Close() {
	for _, block := range c.borrowed {
		spare[bits.Len(uint(len(*block)-1))].Put(block)
	}
	c.borrowed = nil
}

// noiseOffsets is how many places in noise a message may begin at.
const noiseOffsets = 1 << 20

// noise holds the bytes of every message, so that none has to be made or kept.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, wire.MaxMessage+noiseOffsets)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
})
