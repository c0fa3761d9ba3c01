package store

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Memory comes straight from the kernel. In the Go heap a table would not be scanned
// either, but it would let as much garbage again pile up between collections.

// allocate returns zeros. With eager set they are all to be used soon, which one fault
// for many pages makes much cheaper. Beyond a chunk that would be too long a pause.
func allocate(size int, eager bool) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		panic(fmt.Errorf("table: out of memory: %w", err)) // as the Go heap would
	}
	if eager { // both are only advice
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
		_ = unix.Madvise(memory[:min(size, chunkSize)], unix.MADV_POPULATE_WRITE)
	}
	return memory
}

// release gives back the pages after the first used bytes, until they are written again.
func release(memory []byte, used int) {
	page := os.Getpagesize()
	_ = unix.Madvise(memory[min((used+page-1)/page*page, len(memory)):], unix.MADV_DONTNEED) // or they stay
}

func free(memory []byte) {
	if memory != nil {
		_ = unix.Munmap(memory) // it fails only for what is not mapped
	}
}
