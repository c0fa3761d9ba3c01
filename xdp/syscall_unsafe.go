package xdp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The system calls that x/sys/unix does not wrap.

func getOption[T any](fd, option int) (T, error) {
	var value T
	size := uint32(unsafe.Sizeof(value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_XDP, uintptr(option),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&size)), 0)
	return value, asError(errno)
}

// registerUMEM takes memory from mmap, which the Go runtime does not move.
func registerUMEM(fd int, memory []byte, chunkSize int) error {
	umem := unix.XDPUmemReg{
		Addr: uint64(uintptr(unsafe.Pointer(&memory[0]))),
		Len:  uint64(len(memory)),
		Size: uint32(chunkSize),
	}
	_, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&umem)), unsafe.Sizeof(umem), 0)
	return asError(errno)
}

// ethtoolCounts has the layout of both struct ethtool_channels, whose names it
// uses, and struct ethtool_ringparam.
type ethtoolCounts struct {
	command            uint32
	_                  [4]uint32 // the maxima
	rx, _, _, combined uint32
}

// getCounts returns zeros if the driver does not answer.
func getCounts(fd int, name string, command uint32) ethtoolCounts {
	counts := ethtoolCounts{command: command}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data *ethtoolCounts
		_    [16]byte // the rest of struct ifreq
	}{data: &counts}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	return counts
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
