package fastpath

import "github.com/midplane-net/midplane/wire"

const (
	initialFlight = 64
	minFlight     = 4
	// lossRun consecutive frames are lost when a queue overflows, and hardly
	// ever by chance.
	lossRun = 3
)

// congestion limits a stream's frames in flight, so that incast or a slow port
// does not collapse it. Scattered losses are taken for noise, not for a full
// queue: backing off would not cure them.
//
// It works in rounds. One ends when a frame sent after its start has arrived.
type congestion struct {
	flight    int // the limit
	threshold int // below it the limit doubles each round
	roundEnd  wire.Seq
	limited   bool     // the limit was reached in this round
	recovery  wire.Seq // losses before it have already been answered
	round     uint32
}

func newCongestion(start wire.Seq) congestion {
	return congestion{flight: initialFlight, threshold: maxWindow, roundEnd: start, recovery: start}
}

// progressed notes that frames up to arrived have reached every member.
func (c *congestion) progressed(arrived, sent wire.Seq) {
	if !c.roundEnd.Before(arrived) {
		return
	}
	switch {
	case !c.limited || arrived.Before(c.recovery):
	case c.flight < c.threshold:
		c.flight = min(2*c.flight, c.threshold)
	default:
		c.flight = min(c.flight+1+c.flight/64, maxWindow)
	}
	c.roundEnd, c.limited = sent, false
	c.round++
}

// heavy reports whether one member's losses in a round are too many for noise.
func (c *congestion) heavy(losses int) bool { return losses > 4+c.flight/8 }

// overflowed notes that frame lost met a full queue.
func (c *congestion) overflowed(lost, sent wire.Seq) {
	if lost.Before(c.recovery) {
		return
	}
	c.flight = max(c.flight*7/10, minFlight)
	c.threshold, c.recovery = c.flight, sent
}

// restart begins a round at a frame that may have been sent before.
func (c *congestion) restart(start wire.Seq) { c.roundEnd, c.recovery = start, start }
