package soak

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/procfs"
)

// usage is what a daemon holds.
type usage struct{ residentMiB, descriptors, frames, streams int }

func (c *card) usage() (usage, error) {
	status, streams, err := c.report()
	if err != nil {
		return usage{}, err
	}
	process, err := procfs.NewProc(c.daemon.Pid)
	if err != nil {
		return usage{}, err
	}
	stat, err1 := process.Stat()
	descriptors, err2 := process.FileDescriptorsLen()
	return usage{stat.ResidentMemory() >> 20, descriptors, status.Frames - status.FreeFrames, len(streams)}, errors.Join(err1, err2)
}

func (c *chassis) measure(on *card) (u usage) {
	c.Helper()
	c.until(func() (err error) {
		u, err = on.usage()
		return err
	})
	return u
}

// awaitRest waits until a daemon with no application holds what it did before it had one.
func (c *chassis) awaitRest(on *card, fresh usage) {
	c.Helper()
	// The connection that measures may not be gone yet, and the NIC gives
	// frames back in its own time.
	const spareDescriptors, spareFrames = 4, 64
	c.until(func() error {
		now, err := on.usage()
		if now.descriptors > fresh.descriptors+spareDescriptors || now.frames > fresh.frames+spareFrames || now.streams > fresh.streams {
			return fmt.Errorf("%v leaks: it began with %+v, and rests with %+v", on.Addr, fresh, now)
		}
		return err
	})
}

// checkMemory compares the least that a daemon needed near its end with the most
// in its first half, so that neither a burst nor the collector's timing counts.
func (c *chassis) checkMemory(on *card, residentMiB []int) {
	const fewestSamples, spareMiB = 40, 16
	count := len(residentMiB)
	if count < fewestSamples {
		return // it is still warming up
	}
	early, late := slices.Max(residentMiB[:count/2]), slices.Min(residentMiB[count-count/8:])
	c.Logf("%v over %d rounds: at most %d MiB early, at least %d MiB late", on.Addr, count, early, late)
	if late > early+spareMiB {
		c.Errorf("the memory of %v grows: %v MiB", on.Addr, residentMiB)
	}
}
