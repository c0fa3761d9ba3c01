package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	// maxWindow is the most frames that one stream holds at either end.
	maxWindow = 1024
	// maxRun is the most bytes of small messages that are cut up together. Each
	// stream is guaranteed that much message memory, as it is one frame.
	maxRun = 48 << 10
	// byteWindow is the message memory past which a stream may take only a
	// message as large as all it holds, which lets large ones overlap.
	byteWindow = 2 << 20
)

// A budget is what is left for the streams of one direction. Each stream is
// guaranteed one frame, which may overdraw it, and one run, which is kept apart.
type budget struct {
	frames, bytes int
	guaranteed    int // bytes
	// waiting holds the streams that were refused a large message while they
	// held nothing. They are served in order, or small takers could starve them.
	waiting []*account
}

// share returns how many frames a stream that holds some may hold in all: half
// of what no other stream has, so that however many stall, some is left.
func (b *budget) share(held int) int { return max((b.frames+held)/2, 1) }

func (b *budget) window(held int) int { return min(b.share(held), maxWindow) }

// hold keeps a frame that has arrived. It counts once, whether it waits for its
// turn, for applications, or for other members.
func (p *Path) hold(frame ring.Frame) {
	if p.holders[frame]++; p.holders[frame] == 1 {
		p.Pool.Hold(frame)
		p.receiving.frames--
	}
}

func (p *Path) release(frame ring.Frame) {
	if p.holders[frame]--; p.holders[frame] == 0 {
		p.Pool.Release(frame)
		p.receiving.frames++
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

// Held returns how many frames, and bytes of message memory, all streams hold.
func (p *Path) Held() (frames, bytes int) {
	for _, b := range []*budget{&p.sending, &p.receiving} {
		frames += p.SharedFrames - b.frames
		bytes += p.MessageMemory - b.bytes + b.guaranteed
	}
	return frames, bytes
}

// An account is one stream's part of a budget's message memory.
type account struct {
	budget *budget
	bytes  int
	// outOfTurn is set while what it takes may be held up by another processor's
	// want of memory. It must then leave room for the largest message; see turn.go.
	outOfTurn bool
	// service, for a connection that is received, counts the shared memory that
	// all streams to its application hold.
	service *int
}

// yields reports whether the stream must leave room for the largest message. So
// must one whose service holds memory for others, lest one that stalls take it all.
func (a *account) yields() bool { return a.outOfTurn || a.service != nil && *a.service > a.bytes }

// reserve returns a buffer for the whole of a message or a run, or nil if the
// stream must wait. Until it succeeds or calls stopWaiting, it must keep asking.
func (a *account) reserve(size int) *buffer {
	b, room := a.budget, a.budget.bytes
	if a.yields() {
		room -= wire.MaxMessage
	}
	guaranteed := a.bytes == 0 && size <= maxRun
	switch {
	case guaranteed:
	case a.bytes > 0:
		if a.bytes > max(byteWindow, size) || a.bytes+2*size > b.bytes || size > room || len(b.waiting) > 0 {
			return nil
		}
	case size > room || !a.first():
		if !slices.Contains(b.waiting, a) {
			b.waiting = append(b.waiting, a)
		}
		return nil
	}
	a.stopWaiting()
	a.charge(size, guaranteed)
	return newBuffer(a, size, guaranteed)
}

// first reports whether no waiting stream goes before this one. Those that
// yield hold up only each other.
func (a *account) first() bool {
	i := slices.IndexFunc(a.budget.waiting, func(other *account) bool { return a.yields() || !other.yields() })
	return i < 0 || a.budget.waiting[i] == a
}

func (a *account) charge(size int, guaranteed bool) {
	if a.bytes += size; guaranteed {
		a.budget.guaranteed += size
		return
	}
	a.budget.bytes -= size
	if a.service != nil {
		*a.service += size
	}
}

func (a *account) stopWaiting() { a.budget.waiting = remove(a.budget.waiting, a) }
