package driver

import (
	"context"
	"slices"
	"sync"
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

	mu      sync.Mutex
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
		c.add(inspect.Frame{Plane: plane, Outgoing: outgoing, Data: frame})
		d.pace.ring(&c.bell)
	}
}

func (c *capture) add(frame inspect.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.frames) == captureFrames || c.size+len(frame.Data) > captureBytes {
		c.dropped++
		return
	}
	frame.Time, frame.Data, frame.Dropped = time.Now(), slices.Clone(frame.Data), c.dropped
	c.frames, c.size, c.dropped = append(c.frames, frame), c.size+len(frame.Data), 0
}

func (c *capture) Next(ctx context.Context) (frames []inspect.Frame, err error) {
	collect := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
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
