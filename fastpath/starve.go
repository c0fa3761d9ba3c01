package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/wire"
)

// A sender waits for a member that waits for memory, however long the queue for
// that is. But what stalled applications hold may never come back, and only the
// member can tell. It then leaves, so that the group goes on without it.

// starvationChecks is how often in a stall time a member looks, once it has waited for one.
const starvationChecks = 10

// leaveIfStarved ends the session of a stream that has waited the stall time, and
// has its turn, if stalled applications hold the memory that is kept for turns.
func (in *inbound) leaveIfStarved() {
	p := in.path
	if in.group == 0 || in.rescue != nil || in.outOfTurn() || p.Now < in.patientUntil {
		return
	}
	in.patientUntil = p.Now + in.stall/starvationChecks
	if p.hoarded(in.stall) > max(p.MessageMemory-wire.MaxMessage, 0) {
		in.reportLoss(wire.ReasonStalled, in.nextID+1)
		in.event("stalled applications hold the memory for large messages")
		in.leave(wire.ReasonStalled)
	}
}

// hoarded returns the shared message memory that is held by applications which
// have consumed nothing of its stream for that long.
func (p *Path) hoarded(stall time.Duration) (bytes int) {
	counted := map[*buffer]bool{} // subscribers share them
	for _, receivers := range p.receivers {
		for _, r := range receivers {
			for i := range r.parcels.Len() {
				c := r.parcels.At(i)
				if b := c.buffer; b != nil && !b.guaranteed && !counted[b] && p.Now-c.tap.progressAt >= stall {
					counted[b] = true
					bytes += len(b.bytes)
				}
			}
		}
	}
	return bytes
}
