package fastpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/wire"
)

// A sender waits for a member that waits for memory, however long the queue for
// that is. But what stalled applications hold may never come back, and only the
// member can tell. It then leaves, so that the group goes on without it. So does
// one whose sender is lost, since the next sender waits for its stream to end.

// starvationChecks is how often in a stall time a member looks, once it has waited for one.
const starvationChecks = 10

// beginWait notes that the oldest frame was refused memory. A member that last
// left for want of it does not hold its group up for another stall time.
func (in *inbound) beginWait() {
	in.waiting, in.patientUntil = true, in.path.Now
	if !in.starved {
		in.patientUntil += in.stall
	}
}

// leaveIfStarved ends the session of a stream that has waited the stall time, and
// has its turn, if stalled applications hold the memory that it needs.
func (in *inbound) leaveIfStarved() {
	p := in.path
	if in.group == 0 || in.outOfTurn() || p.Now < in.patientUntil {
		return
	}
	in.patientUntil = p.Now + in.stall/starvationChecks
	// A live sender drops a member whose own subscriber has stalled.
	in.starved = in.rescue != nil && in.heldUp(in.stall) || p.hoarded(in.stall) > max(p.MessageMemory-wire.MaxMessage, 0)
	if in.starved {
		in.reportLoss(wire.ReasonStalled, in.nextID+1)
		in.event("stalled applications hold the memory for large messages")
		in.leave(wire.ReasonStalled)
	}
}

// heldUp reports whether the stream waits for an application that has stalled.
func (in *inbound) heldUp(stall time.Duration) bool {
	return slices.ContainsFunc(in.taps, func(t *tap) bool { return t.attached && t.stalled(stall) })
}

// stalled reports whether the application has had messages of the stream for that
// long, and has consumed nothing of any: one that is busy with others will get here.
func (t *tap) stalled(stall time.Duration) bool {
	r := t.receiver
	return t.parcels > 0 && r.path.Now-max(t.progressAt, r.progressAt) >= stall
}

// hoarded returns the shared message memory that stalled applications hold.
func (p *Path) hoarded(stall time.Duration) (bytes int) {
	held := map[*buffer]bool{} // subscribers share them
	for _, r := range p.busy {
		for i := range r.parcels.Len() {
			if c := r.parcels.At(i); c.tap.stalled(stall) {
				held[c.buffer] = true
			}
		}
	}
	for _, in := range p.streams {
		if in.heldUp(stall) { // its window may never open for the rest
			held[in.assembly] = true
		}
	}
	for b := range held {
		if b != nil && !b.guaranteed {
			bytes += len(b.bytes)
		}
	}
	return bytes
}
