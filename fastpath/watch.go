package fastpath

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
	p := r.path
	if r.pushed == r.parcels.Len() {
		p.fresh = append(p.fresh, r)
	}
	if !r.busy {
		r.busy = true
		p.busy = append(p.busy, r)
	}
}

// Collect learns what applications have consumed.
func (p *Path) Collect() {
	if p.skipped = len(p.busy) > fewBusy && p.Now < p.nextSweep(); p.skipped {
		return
	}
	p.swept, p.sweptAt = true, p.Now
	p.busy = slices.DeleteFunc(p.busy, func(r *Receiver) bool {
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
func (p *Path) publishDeliveries() {
	due := p.fresh
	if p.swept || p.Lease < p.lease {
		due = p.busy
	}
	for _, r := range due {
		r.publish()
	}
	clear(p.fresh)
	p.fresh, p.swept, p.lease = p.fresh[:0], false, p.Lease

	switch again := &p.lookAgain; {
	case len(p.busy) == 0:
		p.timers.Set(again, control.Never)
	case p.skipped: // an application may have kicked for it
		p.timers.Set(again, p.nextSweep())
	case p.timers.At(again) == control.Never || p.watchGap == 0 && p.timers.At(again) > p.Now+watchBase:
		p.watchGap = min(max(2*p.watchGap, watchBase), watchLimit)
		p.timers.Set(again, p.Now+p.watchGap)
	}
}
