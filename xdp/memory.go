package xdp

import (
	"sync"

	"golang.org/x/sys/unix"
)

// A layout is the size of a port's memory, and of the first part, which is sent from.
type layout struct{ size, sending int }

// A closed port's memory goes back to the kernel, but its addresses stay mapped
// for the next port. So a goroutine that is late with a frame reads wrong bytes,
// where it would otherwise crash the process as it shuts down. That port must have
// the same layout, or what such a goroutine writes could be sent.
var retired = struct {
	sync.Mutex
	mappings map[layout][][]byte
}{mappings: map[layout][][]byte{}}

// mapMemory returns page-aligned memory.
func mapMemory(l layout) ([]byte, error) {
	retired.Lock()
	defer retired.Unlock()
	spare := retired.mappings[l]
	if len(spare) == 0 {
		return unix.Mmap(-1, 0, l.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	}
	retired.mappings[l] = spare[1:]
	return spare[0], nil
}

func retireMemory(memory []byte, l layout) error {
	// A NIC that still has the old pages pinned keeps them, apart from any new ones.
	if err := unix.Madvise(memory, unix.MADV_DONTNEED); err != nil { // the process has locked its memory
		return unix.Munmap(memory)
	}
	retired.Lock()
	defer retired.Unlock()
	retired.mappings[l] = append(retired.mappings[l], memory)
	return nil
}
