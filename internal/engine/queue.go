package engine

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// batchSize is how many frames move to or from a NIC in one call.
const batchSize = 256

// A queue is a plane and the frames on their way out through it.
type queue struct {
	Plane
	pool     *ring.Pool
	headroom int
	up       bool             // as of this turn
	local    control.Endpoint // likewise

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

func (q *queue) usable() bool { return q.up && !q.hung }

// send queues a packet, whose frame must not be lent already.
func (q *queue) send(packet ring.Packet) {
	q.pool.Lend(packet.Frame)
	q.waiting = append(q.waiting, packet)
	q.lent++
}

// submit hands the NIC what it has room for, and returns how many.
func (q *queue) submit() int {
	if len(q.waiting) == 0 {
		return 0
	}
	n := q.Transmit(q.waiting)
	q.waiting = q.waiting[:copy(q.waiting, q.waiting[n:])]
	return n
}

// reap takes back the frames that the NIC has finished with. One that it failed
// to send is a loss like any other.
func (q *queue) reap(now time.Duration) {
	// A long time between turns is the engine's own pause, perhaps before a Kick.
	q.stuckFor, q.reapedAt = q.stuckFor+min(now-q.reapedAt, idleCompletion), now
	if q.lent == 0 {
		q.stuckFor = 0
	}
	for q.lent > len(q.waiting) {
		n := q.Complete(q.completed[:])
		if n > 0 {
			q.stuckFor = 0
		}
		for _, frame := range q.completed[:n] {
			q.pool.Return(frame)
			q.probing = q.probing && frame != q.probe
		}
		if q.lent -= n; n < len(q.completed) {
			return
		}
	}
}
