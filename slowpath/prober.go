package slowpath

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// silenceMisses in a row are not chance: at 5% loss each way, one in 10^12.
	silenceMisses = 12
	// After a miss, probes follow at this pace, or slower on a slow path.
	minPace = 250 * time.Microsecond
	maxPace = 16 * time.Millisecond
	// pingRetry spaces the sealed pings to a processor that leaves them unanswered.
	pingRetry = 10 * time.Millisecond
)

// A prober tells whether one processor is alive. Its kernel echoes probes
// however busy it is, so silence means dead, cut off or hung. But an echo is not
// authenticated, so it counts only while sealed pings have not gone unanswered
// for too long. Misses are counted, not timed: the prober may be the one that stalled.
type prober struct {
	*Path
	target wire.Addr

	next     wire.Seq // of the next probe
	oldest   wire.Seq // the first probe since the last sign of life
	awaiting bool
	misses   int
	pace     time.Duration
	sentAt   time.Duration
	due      time.Duration
	heard    uint64 // the target's count of frames at the last probe

	ping       uint64 // the id of the pings not yet answered, or zero
	pingAt     time.Duration
	unanswered time.Duration // of probing, since the first of them
}

func (p *Path) newProber(target wire.Addr) *prober {
	start := wire.Seq(p.Rand.Uint64())
	return &prober{Path: p, target: target, next: start, oldest: start, pace: minPace, sentAt: p.Now, due: p.Now}
}

func (pr *prober) silent() bool { return pr.misses >= silenceMisses }

// trusting reports whether a sign of life short of a sealed answer still counts.
// The target's lease runs by its own hang timeout, which may be the longer.
func (pr *prober) trusting() bool {
	patience := max(pr.LinkTolerance, pr.HangTimeout)
	if peer := pr.present(pr.target); peer != nil {
		patience = max(patience, peer.HangTimeout)
	}
	return pr.unanswered <= patience
}

// step counts a miss and sends a probe, if that is due. It reports whether it
// found a sign of life instead.
func (pr *prober) step() (alive bool) {
	if pr.Now < pr.due {
		return false
	}
	pr.due = pr.Now + pr.pace
	if pr.Wire.Probing() {
		return false
	}
	peer := pr.present(pr.target)
	endpoints, token := control.Everyone, uint32(0)
	if peer != nil {
		endpoints, token = peer.Endpoints, peer.Incarnation.Token()
		// Behind a queue of its own data, its echo may simply be late.
		busy := peer.Heard != pr.heard
		if pr.heard = peer.Heard; busy && pr.awaiting && pr.trusting() {
			pr.reset()
			return true
		}
	}
	if pr.awaiting {
		pr.misses++
	}
	if pr.silent() {
		pr.due = pr.Now + max(pr.pace, pr.ProbeInterval)
	}
	if pr.misses%2 == 1 { // its endpoints may have changed, and its word of that be late
		endpoints = control.Everyone
	}
	pr.pingIfDue(peer)
	pr.Wire.Probe(endpoints, pr.target, token, pr.next)
	pr.next++
	pr.awaiting, pr.sentAt = true, pr.Now
	return false
}

func (pr *prober) pingIfDue(peer *control.Peer) {
	wait := pr.Tick()
	if pr.ping != 0 {
		wait = pingRetry
		pr.unanswered += min(pr.Now-pr.sentAt, 2*max(pr.ProbeInterval, pr.pace, inquiryGap))
	}
	// Within a burst of misses, pings stand in where the kernel cannot echo.
	if pr.Now >= pr.pingAt+wait || pr.misses%3 == 2 && !pr.silent() {
		if pr.ping == 0 {
			pr.ping = pr.nonce()
		}
		pr.pingAt = pr.Now
		pr.signal(peer, wire.SignalPing, pr.ping)
	}
}

// echoed reports whether an echo is a sign of life.
func (pr *prober) echoed(seq wire.Seq) bool {
	if !pr.awaiting || !seq.Within(pr.oldest, pr.next-1) || !pr.trusting() {
		return false
	}
	if overtaken := pr.next - 1 - seq; overtaken >= 3 {
		pr.pace = min(2*pr.pace, maxPace)
	} else if overtaken == 0 {
		pr.pace = max(pr.pace-pr.pace/16, minPace)
	}
	pr.reset()
	return true
}

// ponged reports whether a pong answers this prober's ping.
func (pr *prober) ponged(id uint64) bool {
	if id != pr.ping || id == 0 {
		return false
	}
	pr.ping, pr.unanswered = 0, 0
	pr.reset()
	return true
}

// reset starts the count of misses again.
func (pr *prober) reset() {
	pr.awaiting, pr.misses, pr.oldest = false, 0, pr.next
	pr.due = pr.sentAt + pr.ProbeInterval
}
