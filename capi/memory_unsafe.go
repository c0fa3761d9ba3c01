package main

// #include "bridge.h"
import "C"

import (
	"math"
	"unsafe"
)

// array views C's memory, for the length of one call.
func array[T any](name string, first *T, count C.size_t) ([]T, error) {
	switch {
	case first == nil && count > 0:
		return nil, null(name)
	case count > math.MaxInt32:
		return nil, invalid("%s has an impossible length, %d", name, count)
	}
	return unsafe.Slice(first, count), nil
}

func bytesAt(name string, data C.const_bytes, size C.size_t) ([]byte, error) {
	return array(name, (*byte)(data), size)
}

func goString(text *C.const_char) string { return C.GoString(text) }

// setText writes a C string, cut short if need be.
func setText(field []C.char, text string) {
	field[copy(unsafe.Slice((*byte)(unsafe.Pointer(&field[0])), len(field)-1), text)] = 0
}

// setLastError relies on a call from C staying on its caller's thread.
func setLastError(text string) { setText(unsafe.Slice(C.last_error_buffer(), C.LAST_ERROR_SIZE), text) }

// A block is memory on C's heap, filled from the front.
type block struct {
	memory []byte
	used   int
}

// padded is the room that size bytes take in a block.
func padded(size int) int { return (size + 7) &^ 7 }

// reset empties the block, and makes room for size bytes. A block that one huge
// message has stretched shrinks again.
func (b *block) reset(size int) {
	const least, modest = 64, 1 << 20
	if b.used = 0; size >= len(b.memory) || len(b.memory) > max(modest, 4*size) {
		b.free()
		size += least // so that even an empty last item has an address inside
		b.memory = unsafe.Slice((*byte)(C.malloc(C.size_t(size))), size)
	}
}

func (b *block) put(data []byte) unsafe.Pointer {
	at := b.memory[b.used:]
	b.used += padded(copy(at, data))
	return unsafe.Pointer(&at[0])
}

func (b *block) free() {
	C.free(unsafe.Pointer(unsafe.SliceData(b.memory)))
	b.memory = nil
}

// newOutcomes points out at a zeroed array, with a block for its data in the same
// allocation.
func newOutcomes(out **C.midplane_outcome, count, dataSize int) ([]C.midplane_outcome, *block) {
	b := new(block)
	b.reset(count*C.sizeof_midplane_outcome + dataSize)
	first := b.put(make([]byte, count*C.sizeof_midplane_outcome))
	setPointer(out, first)
	return unsafe.Slice((*C.midplane_outcome)(first), count), b
}

// getenv sees what the program has set since it started, which os.Getenv does not.
func getenv(name string) string {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(C.getenv(text))
}

// setPointer stores a C pointer in C's memory, which may be uninitialized. A plain
// assignment's write barrier would show the garbage there to the collector.
func setPointer[T any](field *T, to unsafe.Pointer) { *(*uintptr)(unsafe.Pointer(field)) = uintptr(to) }
