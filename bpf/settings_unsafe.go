package bpf

import (
	"structs"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// settings is struct settings of steer.c, in memory shared with the kernel.
type settings struct {
	_        structs.HostLayout
	mac      atomic.Uint64
	identity atomic.Uint64
	deadline atomic.Uint64
	native   atomic.Uint32

	etherType uint16
	vlan      uint16
}

const settingsSize = unsafe.Sizeof(steerSettings{})

func mapSettings(fd int) (*settings, error) {
	memory, err := unix.MmapPtr(fd, 0, nil, settingsSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*settings)(memory), nil
}

func (s *settings) unmap() error { return unix.MunmapPtr(unsafe.Pointer(s), settingsSize) }
