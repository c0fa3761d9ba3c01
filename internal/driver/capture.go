package driver

import (
	"context"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/engine"
)

// A capture holds this much for its reader, and drops the rest.
const (
	captureFrames = 4096
	captureBytes  = 4 << 20
)

type capture struct {
	driver *Driver
	bell   backend.Bell

	// These are under the driver's lock.
	frames  []inspect.Frame
	size    int
	dropped uint64
}

// Capture implements [backend.Node].
func (d *Driver) Capture() (backend.Capture, error) {
	c := &capture{driver: d}
	return c, d.Do(func(e *engine.Engine) {
		d.captures = append(d.captures, c)
		e.SetCapture(d.captureFrame)
	})
}

func (d *Driver) captureFrame(plane int, outgoing bool, frame []byte) {
	for _, c := range d.captures {
		if len(c.frames) == captureFrames || c.size+len(frame) > captureBytes {
			c.dropped++
			continue
		}
		c.frames = append(c.frames, inspect.Frame{Time: time.Now(), Plane: plane, Outgoing: outgoing, Data: slices.Clone(frame), Dropped: c.dropped})
		c.size, c.dropped = c.size+len(frame), 0
		d.pace.ring(&c.bell)
	}
}

func (c *capture) Next(ctx context.Context) (frames []inspect.Frame, err error) {
	collect := func() bool {
		c.driver.mu.Lock()
		defer c.driver.mu.Unlock()
		frames, c.frames, c.size = c.frames, nil, 0
		return len(frames) > 0
	}
	err = c.bell.Wait(ctx, c.driver.life, collect)
	return frames, err
}

func (c *capture) Close() {
	d := c.driver
	_ = d.Do(func(e *engine.Engine) { // a stopped node has no frames
		if d.captures = slices.DeleteFunc(d.captures, func(other *capture) bool { return other == c }); len(d.captures) == 0 {
			e.SetCapture(nil)
		}
	})
}
