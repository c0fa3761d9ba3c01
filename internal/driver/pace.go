package driver

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/engine"
)

var timing = backend.Timing{
	BurstKicks: 4, // fewer are only a steady sender catching up
	// Long enough that a parked peer can wake and answer. After that both spin, and neither parks.
	ReplySpin: 120 * time.Microsecond,
	PlainSpin: 20 * time.Microsecond, // long enough to follow a steady stream
	Yield:     30 * time.Microsecond,
}

const (
	// A kick is close if it follows the last by less than half of what sending a
	// frame took: a frame for each message would not keep up.
	minCloseGap = 500 * time.Nanosecond
	maxCloseGap = 20 * time.Microsecond
	// A burst is over once its kicks are steadyGap apart, or its messages far enough
	// apart to have a frame each.
	steadyGap = 50 * time.Microsecond

	// Waking for each frame of a flood costs its sender dearly. After bulkFrames
	// in a row a node naps between turns instead: for as long as napFrames take to
	// come, if that is within these bounds, and otherwise for the shortest.
	bulkFrames  = 32
	napFrames   = 56
	shortestNap = 200 * time.Microsecond
	longestNap  = time.Millisecond
	// refillNap is how often a sender that is ahead tops up the NIC's queue.
	refillNap = 100 * time.Microsecond
)

// pace is what decides who turns the engine, and when. Fields that are not
// atomic are under the driver's lock.
type pace struct {
	backend.Pacer
	spareCore bool // two goroutines can run at once

	deadline atomic.Int64 // the engine's
	sendTime atomic.Int64 // what a caller's last lone frame took to send

	callerAt time.Duration // of the last wait by a caller that did not then park
	bulkAt   time.Duration // of the last bulk frame
	streak   int           // of bulk frames
	frameGap time.Duration // between them, on average
	woke     bool          // this turn has made a goroutine runnable

	// handedOff is set while a goroutine does nothing but send. Unsent counts the
	// frames queued since it last looked.
	handedOff atomic.Bool
	unsent    int

	rest    rest          // the background goroutine's
	alarm   time.Duration // exactly what the sleeper was last given
	checkAt time.Duration
}

func (p *pace) ring(bell *backend.Bell) { p.woke = bell.Ring() || p.woke }

func (p *pace) bulk(now time.Duration) bool {
	return p.streak >= bulkFrames && now-p.bulkAt < shortestNap
}

// nap returns how long to leave a flood alone. A slow one may be waiting for
// this node's ACKs, and a long nap would only make it slower.
func (p *pace) nap() time.Duration {
	if p.handedOff.Load() {
		return refillNap
	}
	if nap := napFrames * p.frameGap; nap < longestNap {
		return max(nap, shortestNap)
	}
	return shortestNap
}

func (p *pace) note(report engine.Report, now time.Duration) {
	if report.Bulk == 0 {
		return
	}
	switch gap := now - p.bulkAt; {
	case gap > 2*longestNap:
		p.streak = 0
	case report.Lossy: // each repair waits for a nap, so they start again from the shortest
		p.frameGap = 0
	default: // an average over the frames of about four naps
		p.frameGap += (gap - time.Duration(report.Bulk)*p.frameGap) / time.Duration(max(4*napFrames, report.Bulk))
	}
	p.streak, p.bulkAt = p.streak+report.Bulk, now
}

// tempo judges a kick by how soon it follows the last, and by the messages between
// them, if their number is known.
func (p *pace) tempo(now time.Duration, messages int) send.Tempo {
	sentAt, sendTime := p.SentAt(), time.Duration(p.sendTime.Load())
	switch gap := now - sentAt; {
	case p.Burst(now, min(sendTime/2+minCloseGap, maxCloseGap)) || p.handedOff.Load(): // behind a batch, waiting costs nothing
		return send.Burst
	case sentAt == 0, gap < steadyGap && (messages == 0 || gap < time.Duration(messages)*sendTime):
		return send.Steady
	}
	return send.Lone
}

// letOthersRun comes before a nap, which would keep the only processor from
// other goroutines.
func (p *pace) letOthersRun() {
	if !p.spareCore {
		runtime.Gosched()
	}
}
