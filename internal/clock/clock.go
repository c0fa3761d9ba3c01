// Package clock reads the monotonic clock that every process on a card, and
// the XDP program, share.
package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// The runtime reads the same clock without a system call, but hides its origin.
var start, origin = calibrate()

func calibrate() (best time.Time, reading time.Duration) {
	narrowest := time.Hour
	for range 5 { // a thread may be preempted between the two readings
		before := time.Now()
		var ts unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
			panic(err)
		}
		if took := time.Since(before); took < narrowest {
			narrowest, best, reading = took, before, time.Duration(ts.Nano())
		}
	}
	return best, reading
}

// Now returns the reading of CLOCK_MONOTONIC.
func Now() time.Duration { return origin + time.Since(start) }

// Nap blocks the calling thread for about d. The runtime's own timers may round
// a short sleep up to a millisecond.
func Nap(d time.Duration) {
	duration := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&duration, nil) // an interrupted nap is only shorter
}
