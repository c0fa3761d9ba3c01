package xdp

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A sharedRing is one of the four rings between a socket and the kernel. Each
// has one producer and one consumer, and indices that run freely.
//
// We never ask whether a ring that we produce to has room. Every entry comes
// back on another ring, and we keep no more outstanding than either holds.
type sharedRing[T any] struct {
	producer *atomic.Uint32
	consumer *atomic.Uint32
	flags    *atomic.Uint32
	entries  []T
	cursor   uint32 // our index, which is ahead of the shared one within a batch
}

// newRing gives the socket a ring and maps it. The socket unmaps it on closing.
func newRing[T any](s *socket, option int, page int64, layout unix.XDPRingOffset, size int) (sharedRing[T], error) {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, option, size); err != nil {
		return sharedRing[T]{}, fmt.Errorf("make a ring of %d entries: %w", size, err)
	}
	var entry T
	length := int(layout.Desc) + size*int(unsafe.Sizeof(entry))
	memory, err := unix.Mmap(s.fd, page, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return sharedRing[T]{}, fmt.Errorf("map a ring of %d entries: %w", size, err)
	}
	s.mappings = append(s.mappings, memory)
	return sharedRing[T]{
		producer: (*atomic.Uint32)(unsafe.Pointer(&memory[layout.Producer])),
		consumer: (*atomic.Uint32)(unsafe.Pointer(&memory[layout.Consumer])),
		flags:    (*atomic.Uint32)(unsafe.Pointer(&memory[layout.Flags])),
		entries:  unsafe.Slice((*T)(unsafe.Pointer(&memory[layout.Desc])), size),
	}, nil
}

// next returns the entry to write or read, and moves past it.
func (r *sharedRing[T]) next() *T {
	entry := &r.entries[r.cursor&uint32(len(r.entries)-1)]
	r.cursor++
	return entry
}

// available returns how many entries the kernel has produced for next.
func (r *sharedRing[T]) available() int { return int(r.producer.Load() - r.cursor) }

// submit publishes the entries written so far.
func (r *sharedRing[T]) submit() { r.producer.Store(r.cursor) }

// release gives back the entries read so far.
func (r *sharedRing[T]) release() { r.consumer.Store(r.cursor) }

// empty, like needsWakeup, reads only shared words, so any goroutine may ask.
func (r *sharedRing[T]) empty() bool { return r.producer.Load() == r.consumer.Load() }

func (r *sharedRing[T]) needsWakeup() bool { return r.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }
