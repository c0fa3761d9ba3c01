package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nap blocks the calling goroutine for d, which must be at most a millisecond:
// it keeps its processor. The runtime's timers may round so short a sleep up, and
// an ordinary system call would have its monitor thread wake many times in each.
func Nap(d time.Duration) {
	duration := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&duration)), 0, 0) // an interrupted nap is only shorter
}
