package xdp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// An ordinary system call keeps its goroutine's processor until the runtime's
// monitor takes it back, up to 20 ms later. With GOMAXPROCS at 1, every other
// goroutine would stall that long each time that a Poller went to sleep. The
// runtime exports these two, for gVisor, to give the processor up at once.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// ppoll waits for the descriptors, and reports whether any is ready. Its
// arguments must be on the heap, and timeout may be nil.
//
//go:nosplit
//go:norace
func ppoll(fds []unix.PollFd, timeout *unix.Timespec) bool {
	entersyscallblock()
	n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
	return errno == 0 && n > 0
}
