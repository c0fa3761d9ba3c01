package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/ring"
)

const (
	// maxWindow is the most frames that one stream holds at either end.
	maxWindow = 1024
	// maxRun is the most bytes of small messages that are cut up together.
	maxRun = 48 << 10
)

// hold keeps a frame that has arrived. It counts once, whether it waits for its
// turn, for applications, or for other members.
func (p *Path) hold(frame ring.Frame) {
	if p.holders[frame]++; p.holders[frame] == 1 {
		p.Pool.Hold(frame)
		p.receiving.CountFrames(1)
	}
}

func (p *Path) release(frame ring.Frame) {
	if p.holders[frame]--; p.holders[frame] == 0 {
		p.Pool.Release(frame)
		p.receiving.CountFrames(-1)
	}
}

// A census counts the streams that have lately held more than their guaranteed frame.
type census struct {
	period          time.Duration // the number of the present one
	present, before int
}

const censusPeriod = 50 * time.Millisecond

// count notes a frame of the stream that was last counted in that period.
func (c *census) count(last *time.Duration, now time.Duration) {
	period := now/censusPeriod + 1
	switch period {
	case c.period:
	case c.period + 1:
		*c = census{period: period, before: c.present}
	default:
		*c = census{period: period}
	}
	if *last != period {
		*last = period
		c.present++
	}
}

func (c *census) busy() int { return max(c.present, c.before) }

// Held returns how many frames, and bytes of message memory, all streams hold.
func (p *Path) Held() (frames, bytes int) {
	frames, bytes = p.sending.Held()
	moreFrames, moreBytes := p.receiving.Held()
	return frames + moreFrames, bytes + moreBytes
}

// A destination is what the streams to one service, or one group, are charged to.
type destination struct {
	memory.Owner
	frames, closing int
}

// A charge is what the streams under one name are charged to.
type charge struct {
	owner  *memory.Owner
	census census
}
