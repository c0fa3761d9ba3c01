package workload

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Now reads the monotonic clock, which all processes on a machine share.
func Now() time.Duration { return clockBase + time.Since(clockStart) }

// time.Since needs no system call, but counts from a moment that only this
// process knows. These are the same moment by both clocks.
var clockBase, clockStart = alignClocks()

// alignClocks keeps the reading that was disturbed least.
func alignClocks() (base time.Duration, start time.Time) {
	best := time.Hour
	for range 10 {
		var now unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
		if took := time.Since(before); took < best {
			best, base, start = took, time.Duration(now.Nano()), before.Add(took/2)
		}
	}
	return base, start
}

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
