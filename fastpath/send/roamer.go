package send

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A roamer is a connection to any instance of a service. It has a route of its own,
// which it points at one instance after another until one accepts. To the connection
// each move is a takeover.
type roamer struct {
	*connection
	instances []control.Instance // that the directory lists
	instance  control.Instance   // that has the stream, or is being tried
	tries     int                // since one last accepted
	tryUntil  time.Duration
}

func newRoamer(s *Sender) *roamer {
	s.route = &control.Route{Active: wire.Any}
	r := &roamer{connection: &connection{target: target{Sender: s}}}
	r.current = r.standIn(r, wire.Any) // which is nobody
	return r
}

func (r *roamer) serve(quantum int) outcome {
	r.lookUp()
	if r.current.session != joined && len(r.instances) > 0 {
		if at := slices.Index(r.instances, r.instance); at < 0 || len(r.instances) > 1 && r.reached(r.tryUntil) {
			r.try(r.after(at))
		}
	}
	return r.connection.serve(quantum)
}

// lookUp brings the instances up to date.
func (r *roamer) lookUp() {
	if !r.relist {
		return
	}
	var instances []control.Instance
	for _, peer := range r.side.Roster {
		for l := range peer.Listings(r.spec.Name, false) {
			instances = append(instances, control.Instance{Addr: peer.Addr, Number: l.Version})
		}
	}
	if r.relist = false; !slices.Equal(instances, r.instances) {
		r.instances, r.state = instances, r.state+control.StateChange
	}
}

// review looks too, since calls follow the instances even if nothing is ever sent.
func (r *roamer) review() uint32 {
	r.lookUp()
	return r.connection.review()
}

// after returns the instance to try after the one at that index, or after none.
func (r *roamer) after(at int) control.Instance {
	switch {
	case at >= 0:
	case r.tries == 0 && slices.Contains(r.instances, r.spec.Prefer):
		return r.spec.Prefer
	default:
		at = r.side.Rand.IntN(len(r.instances))
	}
	return r.instances[(at+1)%len(r.instances)]
}

// try allows an instance that does not answer ever longer, in case the path is slow.
func (r *roamer) try(instance control.Instance) {
	side := r.side
	r.instance, r.tryUntil = instance, side.Now+control.Backoff(side.Tick(), r.tries/len(r.instances), side.LinkTolerance)
	r.tries++
	r.dueBy(r.tryUntil)
	r.route.Active = r.standIn(r, instance.Addr).addr
	side.Slow.NeedLinks(instance.Addr.Node())
}

func (r *roamer) draft(m *member, offer *wire.Join) {
	r.connection.draft(m, offer)
	offer.Target, offer.Instance = m.addr, r.instance.Number
}

func (r *roamer) joined(m *member) {
	r.connection.joined(m)
	r.tries = 0
}

// departed cuts short the wait for an instance that has refused.
func (r *roamer) departed(m *member, _ session) {
	if m.addr == r.instance.Addr {
		r.tryUntil = min(r.tryUntil, r.side.Now+control.Backoff(retryBase, r.tries, refusalRetryLimit))
	}
}

func (r *roamer) peerChanged(peer *control.Peer) { r.follow(peer) }

// revive goes back to the processor that had the stream.
func (r *roamer) revive(from *control.Revival) {
	r.connection.revive(from)
	if r.spec.Prefer = from.Instance; from.Instance.Addr.IsProcessor() {
		r.standIn(r, from.Instance.Addr) // to be told of the end, at least
	}
}

func (r *roamer) checkpoint(point *control.Checkpoint) {
	r.connection.checkpoint(point)
	point.Instance = r.instance
}

func (r *roamer) describe(report *inspect.Stream) {
	r.connection.describe(report)
	if m := &report.Members[0]; !m.Joined && len(r.instances) == 0 {
		m.Addr, m.Reason = wire.Any, "no instance listens"
		if old := r.side.Unlisted(); old != nil {
			m.Reason += fmt.Sprintf(", unless on %v, which must be upgraded to say so", old)
		}
		if m.LostFirst != 0 {
			m.LostReason = m.Reason
		}
	}
}
