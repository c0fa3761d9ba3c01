package receive

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

const (
	// An application that is busy with its messages does not turn the engine, so
	// its cursors are looked at this often, the more rarely the slower it is.
	watchBase  = time.Millisecond
	watchLimit = 16 * time.Millisecond

	// Up to fewBusy receivers are swept in every turn. More are left alone for
	// sweepRest each between sweeps, so that they add nothing to the cost of a frame.
	fewBusy   = 16
	sweepRest = 250 * time.Nanosecond
)

// A watch looks after the receivers that have unconsumed deliveries.
type watch struct {
	busy  []*Receiver
	fresh []*Receiver // with parcels from this turn

	sweptAt        time.Duration
	swept, skipped bool          // in this turn, and since the last sweep
	lease          time.Duration // as of the last turn
	lookAgain      control.Timer
	watchGap       time.Duration
}

func (w *watch) nextSweep() time.Duration {
	return w.sweptAt + time.Duration(len(w.busy))*sweepRest
}

// expectParcel comes before a parcel is added.
func (r *Receiver) expectParcel() {
	side := r.side
	if !r.hasWork() {
		r.progressAt = side.Now
	}
	if r.pushed == r.parcels.Len() {
		side.fresh = append(side.fresh, r)
	}
	if !r.busy {
		r.busy = true
		side.busy = append(side.busy, r)
	}
}

// Collect learns what applications have consumed.
func (side *Side) Collect() {
	if side.skipped = len(side.busy) > fewBusy && side.Now < side.nextSweep(); side.skipped {
		return
	}
	side.swept, side.sweptAt = true, side.Now
	side.busy = slices.DeleteFunc(side.busy, func(r *Receiver) bool {
		r.collect()
		if r.busy = r.parcels.Len() > 0; !r.busy && r.urgent {
			r.urgent = false
			r.cursors.State.Store(0)
		}
		return !r.busy
	})
}

// publishDeliveries hands new parcels to applications. A lease that is cut short
// reaches them all at once.
func (side *Side) publishDeliveries() {
	due := side.fresh
	if side.swept || side.Lease < side.lease {
		due = side.busy
	}
	for _, r := range due {
		r.publish()
	}
	clear(side.fresh)
	side.fresh, side.swept, side.lease = side.fresh[:0], false, side.Lease

	switch again := &side.lookAgain; {
	case len(side.busy) == 0:
		side.timers.Set(again, control.Never)
	case side.skipped: // an application may have kicked for it
		side.timers.Set(again, side.nextSweep())
	case side.timers.At(again) == control.Never || side.watchGap == 0 && side.timers.At(again) > side.Now+watchBase:
		side.watchGap = min(max(2*side.watchGap, watchBase), watchLimit)
		side.timers.Set(again, side.Now+side.watchGap)
	}
}
