package send

import (
	"slices"
	"testing"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func (r *rig) connect() *stream {
	spec := control.NewSenderSpec(inspect.Connection, "config")
	spec.Target = r.peers[0].Addr.Node()
	return r.open(spec)
}

func TestAConnectionReplaysWhatIsUnconsumedToTheNewActive(t *testing.T) {
	r := newRig(t, "1.2.1", "1.2.2")
	s, old, next := r.connect(), r.peers[0], r.peers[1]
	s.ack(old, 0, 0)
	s.queue(3)
	sent := r.turn(0, 64)
	s.ack(old, 3, 1)
	r.turn(0, 64)

	old.Route.Active = next.Addr
	r.RouteChanged(old.Route)
	r.turn(0, 64)
	s.wantSession(old, absent)
	if offer := last[wire.Join](r, next); offer.Start != 2 || offer.Sent != 4 || offer.Prior != last[wire.Join](r, old).Epoch {
		t.Fatalf("the new active was offered %+v", offer)
	}
	s.ack(next, 0, 0)
	if got, want := r.turn(0, 64), []sentFrame{{next, sent[1].header}, {next, sent[2].header}}; !slices.Equal(got, want) {
		t.Fatalf("it was sent %v, want %v", got, want)
	}
	s.wantSettled(2, false)
}

func TestWhatOutlastsTheHoldTimeIsLostAndBothEndsAreTold(t *testing.T) {
	r := newRig(t, "1.2.1")
	s := r.connect()
	s.queue(2)
	r.turn(0, 64)
	r.turn(s.spec.Hold-1, 64)
	s.wantSettled(1, false)
	r.turn(1, 64)
	s.wantSettled(3, true)
	r.turn(refusalRetryLimit, 64)
	if offer := last[wire.Join](r, r.peers[0]); offer.Lost != 1 || offer.Start != 3 || r.Counters.MessagesLost != 2 {
		t.Fatalf("%d are counted as lost, and the offer is %+v", r.Counters.MessagesLost, offer)
	}
}

func TestAnExpendableStreamEndsUncountedOnceItsCloseIsOverdue(t *testing.T) {
	r := newRig(t, "1.2.1")
	spec := control.NewSenderSpec(inspect.Connection, "questions")
	spec.Target, spec.Expendable = r.peers[0].Addr, true
	s := r.open(spec)
	s.ack(r.peers[0], 0, 0)
	s.queue(2)
	r.turn(0, 64)
	s.ack(r.peers[0], 2, 0)
	s.Close()
	r.turn(0, 64)
	s.wantSettled(1, false)
	r.turn(spec.Stall+r.LinkTolerance, 64)
	if s.wantSettled(3, true); !s.Ended() || r.Counters.MessagesLost != 0 {
		t.Fatalf("ended: %v, with %d counted as lost", s.Ended(), r.Counters.MessagesLost)
	}
}
