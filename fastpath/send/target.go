package send

import (
	"cmp"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A target is what connections and datagrams share: one receiver, which is a
// processor or whichever has a role.
type target struct {
	*Sender
	loss loss
	// orphanedAt is since when messages have had nowhere to go, or zero.
	orphanedAt time.Duration
}

// newTarget takes the route that the target's processors share. Until one is
// known the stream has its own, so that nothing is left of an unused address.
func newTarget(s *Sender) target {
	to, peers := s.spec.Target, s.side.Peers
	s.route = &control.Route{Active: to.WithSide(1)}
	if peer := cmp.Or(peers[to.WithSide(1)], peers[to.WithSide(2)]); peer != nil {
		s.route = peer.Route
	}
	return target{Sender: s}
}

// processor returns the one that the target now seems to mean.
func (t *target) processor() wire.Addr { return t.route.Resolve(t.spec.Target) }

// parked reports whether the target is a role that is changing hands.
func (t *target) parked() bool { return t.route.Parked && !t.spec.Target.IsProcessor() }

// orphanedFor reports whether messages have had nowhere to go for that long.
func (t *target) orphanedFor(d time.Duration) bool {
	t.orphanedAt = cmp.Or(t.orphanedAt, t.side.Now)
	return t.reached(control.After(t.orphanedAt, d))
}

func (t *target) peerChanged(peer *control.Peer) {
	to := t.spec.Target
	if to.Node() == peer.Addr.Node() {
		t.route = peer.Route
		if t.follow(peer); len(t.members) == 0 && (to == peer.Addr || !to.IsProcessor()) {
			t.wake()
		}
	}
}

func (t *target) review() uint32 {
	return control.StateOpen | control.StateComplete | t.announce(&t.loss, t.spec.Target)
}

func (t *target) lossAt(wire.Addr) *loss { return &t.loss }
