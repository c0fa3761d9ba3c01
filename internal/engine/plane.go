package engine

import (
	"time"

	"github.com/midplane-net/midplane/ring"
)

// batchSize is how many frames move to or from a NIC in one call.
const batchSize = 256

// A plane is a NIC and the frames on their way out through it.
type plane struct {
	NIC
	up      bool // as of this turn
	mac     [6]byte
	waiting []ring.Packet // for room in the NIC
	lent    int           // frames waiting or in the NIC

	// A NIC that has long finished with no frame is hung. It is given no more, so
	// that no stream waits for it.
	hung     bool
	stuckFor time.Duration
	reapedAt time.Duration

	// probe is the last liveness probe, if probing.
	probe   ring.Frame
	probing bool

	completed [batchSize]ring.Frame
}

func (p *plane) usable() bool { return p.up && !p.hung }

// send queues a packet, whose frame must not be lent already.
func (p *plane) send(packet ring.Packet) {
	p.Pool().Lend(packet.Frame)
	p.waiting = append(p.waiting, packet)
	p.lent++
}

// submit hands the NIC what it has room for, and returns how many.
func (p *plane) submit() int {
	if len(p.waiting) == 0 {
		return 0
	}
	n := p.Transmit(p.waiting)
	p.waiting = p.waiting[:copy(p.waiting, p.waiting[n:])]
	return n
}

// reap takes back the frames that the NIC has finished with. One that it failed
// to send is a loss like any other.
func (p *plane) reap(now time.Duration) {
	// A long time between turns is the engine's own pause, perhaps before a Kick.
	p.stuckFor, p.reapedAt = p.stuckFor+min(now-p.reapedAt, idleCompletion), now
	if p.lent == 0 {
		p.stuckFor = 0
	}
	for p.lent > len(p.waiting) {
		n := p.Complete(p.completed[:])
		if n > 0 {
			p.stuckFor = 0
		}
		for _, frame := range p.completed[:n] {
			p.Pool().Return(frame)
			p.probing = p.probing && frame != p.probe
		}
		if p.lent -= n; n < len(p.completed) {
			return
		}
	}
}
