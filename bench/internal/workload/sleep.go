package workload

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Sleep is exact to some tens of microseconds, where time.Sleep rounds up to a
// millisecond.
func Sleep(d time.Duration) {
	left := unix.NsecToTimespec(max(d, 0).Nanoseconds())
	for {
		if err := unix.Nanosleep(&left, &left); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
