// Package clock reads the monotonic clock that every process on a card, and
// the XDP program, share.
package clock

import (
	"context"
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

// Sleep reports whether the time has passed before ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
