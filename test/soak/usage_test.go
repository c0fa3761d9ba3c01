package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// metricsAddr is in each card's own namespace.
const metricsAddr = "127.0.0.1:9477"

// usage is what a daemon holds.
type usage struct {
	residentKiB, liveHeapKiB                                 int
	descriptors, sharedMappings, goroutines, frames, streams int
	collections                                              int // of garbage, so far
}

func (c *card) usage() (usage, error) {
	status, streams, err := c.report()
	if err != nil {
		return usage{}, err
	}
	mappings, err := c.sharedMappings()
	if err != nil {
		return usage{}, err
	}
	page, err := c.scrape()
	metric := func(name string) int {
		var value float64
		_, rest, _ := strings.Cut(page, "\n"+name+" ")
		if _, bad := fmt.Sscan(rest, &value); bad != nil && err == nil {
			err = fmt.Errorf("%v has no metric %s: %w", c.Addr, name, bad)
		}
		return int(value)
	}
	u := usage{
		residentKiB: metric("process_resident_memory_bytes") >> 10,
		// The collector's goal is so many percent above what it last found alive.
		liveHeapKiB:    metric("go_memstats_next_gc_bytes") * 100 / (100 + metric("go_gc_gogc_percent")) >> 10,
		descriptors:    metric("process_open_fds"),
		sharedMappings: mappings,
		goroutines:     metric("go_goroutines"),
		collections:    metric("go_gc_duration_seconds_count"),
		frames:         status.Frames - status.FreeFrames,
		streams:        len(streams),
	}
	return u, err
}

func (c *card) sharedMappings() (int, error) {
	process, err := procfs.NewProc(c.daemon.PID)
	if err != nil {
		return 0, err
	}
	all, err := process.ProcMaps()
	return len(slices.DeleteFunc(all, func(m *procfs.ProcMap) bool { return !m.Perms.Shared })), err
}

func (c *card) scrape() (string, error) {
	dial := func(_ context.Context, network, addr string) (conn net.Conn, err error) {
		err = c.Do(func() error {
			conn, err = net.Dial(network, addr)
			return err
		})
		return conn, err
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get("http://" + metricsAddr + "/metrics")
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, response.Body.Close())
}

func (c *chassis) measure(on *card) (u usage) {
	c.Helper()
	c.until(func() (err error) {
		u, err = on.usage()
		return err
	})
	return u
}

// awaitRest waits until a daemon with no application holds what a fresh one does.
func (c *chassis) awaitRest(on *card) {
	c.Helper()
	// The connections that measure may not be gone yet, and the NIC gives
	// frames back in its own time.
	const spareDescriptors, spareMappings, spareGoroutines, spareFrames = 4, 4, 8, 64
	c.until(func() error {
		now, err := on.usage()
		if fresh := on.fresh; now.descriptors > fresh.descriptors+spareDescriptors || now.goroutines > fresh.goroutines+spareGoroutines ||
			now.sharedMappings > fresh.sharedMappings+spareMappings || now.frames > fresh.frames+spareFrames || now.streams > fresh.streams {
			return fmt.Errorf("%v leaks: it began with %+v, and rests with %+v", on.Addr, fresh, now)
		}
		return err
	})
}
