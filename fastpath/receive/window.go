package receive

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A window holds a session's frames from base on, until they are unpacked. It has
// a slot for each that is known to have been sent and that there is room for.
type window struct {
	budget   *memory.Budget
	slots    ring.Deque[slot]
	present  int // frames
	base     wire.Seq
	received wire.Seq // the first one missing
	known    wire.Seq // the first one not known to have been sent
}

// A slot is a frame's place in the window. Its Payload is nil until that arrives.
type slot struct {
	recovery.Frame
	missedAt, askedAt time.Duration // when it was first missed or asked for, and last asked for
	asks              int
}

func (w *window) end() wire.Seq { return w.base + wire.Seq(w.slots.Len()) }

func (w *window) at(seq wire.Seq) *slot { return w.slots.At(int(seq - w.base)) }

// filled reports whether a slot has that frame.
func (w *window) filled(seq wire.Seq) bool {
	return seq-w.base < wire.Seq(w.slots.Len()) && w.at(seq).Payload != nil
}

// learn notes that every frame before next has been sent, and makes slots up to limit.
func (w *window) learn(next, limit wire.Seq) {
	w.known = w.known.Max(next)
	for end := w.known.Min(limit); w.end().Before(end); {
		w.slots.Push()
	}
}

// fill keeps a frame in its slot.
func (w *window) fill(at *slot, frame recovery.Frame) {
	w.budget.HoldFrame(frame.Buffer)
	at.Frame = frame
	w.present++
}

// pop frees the oldest slot.
func (w *window) pop() {
	w.vacate(w.slots.At(0))
	w.slots.Drop()
	w.base++
}

func (w *window) vacate(at *slot) {
	if at.Payload != nil {
		w.budget.ReleaseFrame(at.Buffer)
		at.Payload = nil
		w.present--
	}
}

func (w *window) clear() {
	for w.slots.Len() > 0 {
		w.pop()
	}
	w.received = w.base
}

// Received implements [recovery.Stream].
func (w *window) Received() wire.Seq { return w.received }

// DropStrays implements [recovery.Stream].
func (w *window) DropStrays() {
	for seq := w.received; seq != w.end(); seq++ {
		w.vacate(w.at(seq))
	}
}

// strays appends the frames beyond the first one missing to ranges. With too many,
// the last range is the newest: it bounds what is in flight.
func (w *window) strays(ranges []wire.Range) []wire.Range {
	for seq := w.received; seq != w.end(); seq++ {
		if w.at(seq).Payload == nil {
			continue
		}
		if ranges = extend(ranges, seq); len(ranges) > wire.MaxRanges {
			ranges = append(ranges[:wire.MaxRanges-1], ranges[wire.MaxRanges])
		}
	}
	return ranges
}

// extend adds seq, which is beyond them all, to ranges.
func extend(ranges []wire.Range, seq wire.Seq) []wire.Range {
	if n := len(ranges); n > 0 && ranges[n-1].First+wire.Seq(ranges[n-1].Count) == seq {
		ranges[n-1].Count++
		return ranges
	}
	return append(ranges, wire.Range{First: seq, Count: 1})
}
