package send

import "github.com/midplane-net/midplane/wire"

const (
	initialFlight = 64
	minFlight     = 4
	// lossRun consecutive frames are lost when a queue overflows, and hardly
	// ever by chance.
	lossRun = 3

	// Other losses are judged by their share of lossSample frames. More than
	// lossMargin of them above the noise are taken for a full queue.
	lossSample = 512
	lossMargin = 16
	// What is lost with only quietFlight frames in flight is noise.
	quietFlight = 8
)

// congestion limits a stream's frames in flight, so that incast or a slow port
// does not collapse it. It tells a full queue from a noisy link by whether
// backing off cures the losses.
//
// It works in rounds. One ends when a frame sent after its start has arrived.
type congestion struct {
	flight    int // the limit
	threshold int // below it the limit doubles each round
	roundEnd  wire.Seq
	limited   bool     // the limit was reached in this round
	recovery  wire.Seq // losses before it have already been answered
	noise     int      // losses in a sample
}

func newCongestion(start wire.Seq) congestion {
	return congestion{flight: initialFlight, threshold: wire.MaxWindow, roundEnd: start, recovery: start}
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
		c.flight = min(c.flight+1+c.flight/64, wire.MaxWindow)
	}
	c.roundEnd, c.limited = sent, false
}

// A lossCount is one member's losses in the sample that began at from.
type lossCount struct {
	from  wire.Seq
	count int
}

// excessive counts a loss, and reports whether there are too many for noise.
func (c *congestion) excessive(losses *lossCount, lost wire.Seq) bool {
	span := int(min(lost-losses.from, 1<<20))
	if span >= lossSample || losses.from.Before(c.recovery) {
		if span >= lossSample {
			c.noise = min(c.noise, 2*losses.count*lossSample/span)
		}
		*losses, span = lossCount{from: lost}, 0
	}
	if losses.count++; losses.count <= lossMargin+c.noise*3/2 {
		return false
	}
	if c.flight > quietFlight {
		return true
	}
	c.noise, c.threshold = min(losses.count*lossSample/max(span, 1), lossSample/4), wire.MaxWindow
	*losses = lossCount{from: lost}
	return false
}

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
