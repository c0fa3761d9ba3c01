package send

import (
	"testing"

	"github.com/midplane-net/midplane/wire"
)

// round sends all that the limit allows from sent on, and has it arrive.
func round(c *congestion, sent *wire.Seq) {
	*sent += wire.Seq(c.flight)
	c.limited = true
	c.progressed(*sent, *sent)
}

func TestFlightDoublesUntilAQueueOverflowsAndThenCreeps(t *testing.T) {
	sent := wire.Seq(1<<64 - 100)
	c := newCongestion(sent)
	if round(&c, &sent); c.flight != 2*initialFlight {
		t.Fatalf("after a round the flight is %d", c.flight)
	}
	sent += 10
	c.overflowed(sent-10, sent)
	c.overflowed(sent-9, sent)
	reduced := 2 * initialFlight * 7 / 10
	if c.flight != reduced {
		t.Fatalf("after two losses in one flight it is %d, want %d", c.flight, reduced)
	}
	if round(&c, &sent); c.flight <= reduced || c.flight > reduced+3 {
		t.Fatalf("a round later it is %d", c.flight)
	}
}

func TestFlightGrowsOnlyIfItWasUsed(t *testing.T) {
	c := newCongestion(0)
	if c.progressed(10, 10); c.flight != initialFlight {
		t.Fatalf("the flight is %d", c.flight)
	}
}

func TestLossThatBackingOffDoesNotCureIsNoise(t *testing.T) {
	c, losses, backOffs := newCongestion(0), lossCount{}, 0
	for lost := wire.Seq(0); lost < 100_000; lost += 10 {
		if c.excessive(&losses, lost) {
			c.overflowed(lost, lost+1)
			backOffs++
		}
	}
	if backOffs == 0 || backOffs > 10 || c.threshold != wire.MaxWindow {
		t.Fatalf("a tenth lost: %d back-offs, and the flight may double up to %d", backOffs, c.threshold)
	}
}
