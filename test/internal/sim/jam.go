package sim

import (
	"fmt"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// jam has streams take all the memory and frames that they can for receivers that
// are stalled or absent. Until undo is called no other stream may wait for them,
// which demanding progress of the others then shows.
func (r *run) jam() (undo func()) {
	r.tracef("jamming")
	var stalled []*Subscriber
	var senders []*Publisher
	from, to := pick(r, r.cards...), pick(r, r.cards...)
	for i := range pick(r, 1, 3) {
		kind := pick(r, inspect.Connection, inspect.Group)
		spec := control.NewSenderSpec(kind, fmt.Sprint("jam", i))
		spec.QueueBytes, spec.Stall, spec.Hold = control.MinQueue, control.Never, control.Never
		if kind == inspect.Group {
			spec.Members = []wire.Addr{to.Addr}
		} else {
			spec.Target = to.Addr
		}
		s := to.Subscribe(spec.Name, kind == inspect.Group)
		s.Stall(control.Never / 2)
		stalled = append(stalled, s)
		for range pick(r, 1, 3) {
			p := from.Publish(spec, 0)
			p.Send(pick(r, 0, 20), 1000, 0)
			p.Send(2, r.largest, 0)
			senders = append(senders, p)
		}
	}
	r.Run(r.spread(r.tolerance))
	for _, f := range r.flows {
		if p := r.open(f); p != nil && f.spec.Kind != inspect.Datagram {
			p.Send(1, r.largest, 0)
		}
	}
	return func() {
		for _, p := range senders {
			p.Cancel()
		}
		for _, s := range stalled {
			s.Stall(0)
		}
	}
}
