package xdp

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A closed port's memory goes back to the kernel, but its addresses stay mapped
// for the next port. So a goroutine that is late with a frame reads wrong bytes,
// where it would otherwise crash the process as it shuts down.
var retired struct {
	sync.Mutex
	mappings [][]byte
}

// mapMemory returns zeroed, page-aligned memory.
func mapMemory(size int) ([]byte, error) {
	retired.Lock()
	defer retired.Unlock()
	i := slices.IndexFunc(retired.mappings, func(mapping []byte) bool { return cap(mapping) >= size })
	if i < 0 {
		return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	}
	memory := retired.mappings[i][:size]
	retired.mappings = slices.Delete(retired.mappings, i, i+1)
	return memory, nil
}

func retireMemory(memory []byte) error {
	// A NIC that still has the old pages pinned keeps them, apart from any new ones.
	if err := unix.Madvise(memory, unix.MADV_DONTNEED); err != nil { // the process has locked its memory
		return unix.Munmap(memory[:cap(memory)])
	}
	retired.Lock()
	defer retired.Unlock()
	retired.mappings = append(retired.mappings, memory)
	return nil
}
