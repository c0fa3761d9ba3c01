package snapshot

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A group is a source, and all around it.
type group struct {
	Source
	settled  uint64
	forgiven uint64
	carriers []*carrier
}

type carrier struct {
	*Transfer
	sent, consumed        uint64
	state                 uint32
	interrupted, released bool
}

func newGroup() *group {
	g := new(group)
	g.Group = g
	return g
}

func (g *group) Settled(id uint64) bool          { return id <= g.settled }
func (g *group) Forgive(_ wire.Addr, end uint64) { g.forgiven = end }

// Carry begins with a part that the mirror has yet to take.
func (g *group) Carry(t *Transfer) Carrier {
	g.carriers = append(g.carriers, &carrier{Transfer: t, sent: 1})
	return g.carriers[len(g.carriers)-1]
}

func (g *group) ask(token int, now time.Duration) {
	g.Receive(line, binary.BigEndian.AppendUint64(nil, uint64(token)))
	g.Review(now)
}

func (c *carrier) Progress() (_, _ uint64, _ uint32) { return c.sent, c.consumed + 1, c.state }
func (c *carrier) Interrupt()                        { c.interrupted = true }
func (c *carrier) Release()                          { c.released = true }

// send returns the last part.
func (c *carrier) send(covered uint64, items ...[]byte) (last []byte) {
	c.sent = 0
	for last = range c.Parts(covered, slices.Values(items)) {
		c.sent++
	}
	return last
}

func TestALossIsForgivenOnceTheMirrorAndTheGroupHaveCaughtUp(t *testing.T) {
	g := newGroup()
	g.ask(1, 0)
	g.ask(1, 0)
	c := g.carriers[0]
	c.send(7, []byte("item"))
	c.consumed, g.settled = 2, 7
	g.Review(0)
	c.consumed, c.state, g.settled = 3, control.StateEnded, 6
	g.Review(0)
	if waiting, _ := g.Pending(0); !waiting || g.forgiven != 0 || len(g.carriers) != 1 {
		t.Fatalf("%d transfers have forgiven up to %d", len(g.carriers), g.forgiven)
	}
	if g.settled = 7; g.Review(0) || g.forgiven != 8 || !c.released {
		t.Errorf("it has forgiven up to %d", g.forgiven)
	}
	g.Receive(line, header(5))
	if g.Review(0) || g.forgiven != 6 {
		t.Errorf("a receipt has forgiven up to %d", g.forgiven)
	}
}

func TestASnapshotThatFailsForgivesNothing(t *testing.T) {
	g := newGroup()
	g.settled = 7
	g.ask(1, 0)
	g.ask(2, 0)
	lost, large := g.carriers[0], g.carriers[1]
	lost.send(7)
	lost.consumed, lost.state = 2, control.StateLossy
	if last := large.send(7, make([]byte, wire.MaxMessage)); last[0] != partFailure || !bytes.Contains(last, []byte("split it")) {
		t.Errorf("the last part is %.40q", last)
	}
	if large.consumed = 2; g.Review(0) || g.forgiven > 1 || !lost.released {
		t.Errorf("it has forgiven up to %d", g.forgiven)
	}
}

func TestStalledMirrorsYieldTheirTurnAndThenTheirCopies(t *testing.T) {
	g := newGroup()
	for token := range maxCopies + 1 {
		g.ask(token+1, 0)
	}
	now := time.Duration(0)
	for want := maxMoving; want <= maxCopies; want, now = want+maxMoving, now+pause {
		if g.Review(now); len(g.carriers) != want {
			t.Fatalf("at %v there are %d copies, want %d", now, len(g.carriers), want)
		}
	}
	moving := g.carriers[0]
	moving.sent, moving.consumed = 9, 1
	if g.Review(patience - 1); len(g.carriers) != maxCopies {
		t.Fatalf("there are %d copies", len(g.carriers))
	}
	g.Review(patience)
	if _, stalled := g.Pending(patience); len(stalled) != maxMoving-1 || len(g.carriers) != maxCopies+1 || moving.interrupted || !g.carriers[1].interrupted {
		t.Errorf("%d mirrors have stalled, and %d were served", len(stalled), len(g.carriers))
	}
}

func TestAnyFunctionThatEndsGetsItsSnapshot(t *testing.T) {
	const takes = 20 * patience
	g, now := newGroup(), time.Duration(0)
	for try := 1; ; try++ {
		g.ask(try, now)
		now += takes
		g.Review(now)
		c := g.carriers[try-1]
		if !c.interrupted {
			return
		}
		if c.state = control.StateEnded; try > 5 {
			t.Fatalf("it was interrupted %d times", try)
		}
	}
}

func TestASlowSourceIsNoStall(t *testing.T) {
	g := newGroup()
	g.ask(1, 0)
	g.carriers[0].consumed = 1
	if g.Review(time.Hour); g.carriers[0].interrupted {
		t.Error("a mirror with nothing to take was interrupted")
	}
}
