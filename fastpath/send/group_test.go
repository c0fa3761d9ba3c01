package send

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestAGroupSettlesWhatItsSlowestMemberHasConsumed(t *testing.T) {
	r := newRig(t, "1.2.1", "1.3.1")
	s := r.group(0)
	s.queue(3)
	if frames := r.turn(0, 64); len(frames) != 3 || frames[0].to != nil {
		t.Fatalf("three messages went as %v, want three multicasts", frames)
	}
	s.ack(r.peers[0], 3, 3)
	s.ack(r.peers[1], 3, 1)
	r.turn(0, 64)
	s.wantSettled(2, false)
	if frames, _ := r.Budget.Held(); frames != 2 {
		t.Fatalf("%d frames are kept for two messages", frames)
	}
}

func TestARepairIsMulticastOnlyIfSeveralAsk(t *testing.T) {
	r := newRig(t, "1.2.1", "1.3.1")
	s := r.group(0)
	s.queue(2)
	first := r.turn(0, 64)[0].header
	for askers, to := range []*control.Peer{r.peers[0], nil} {
		for _, peer := range r.peers[:askers+1] {
			r.Record(peer, &wire.Nak{Session: last[wire.Join](r, peer).Session, Ranges: []wire.Range{{First: first.Seq, Count: 1}}})
		}
		if got, want := r.turn(0, 64), []sentFrame{{to, first}}; !slices.Equal(got, want) {
			t.Fatalf("%d asked, and got %v, want %v", askers+1, got, want)
		}
		r.turn(2*repairEcho, 64)
	}
}

func TestAStalledMemberIsDroppedToldAndOfferedAgain(t *testing.T) {
	r := newRig(t, "1.2.1", "1.3.1")
	s, stalled := r.group(0), r.peers[1]
	s.queue(2)
	r.turn(0, 64)
	s.ack(r.peers[0], 2, 2)
	s.ack(stalled, 2, 0)
	r.turn(control.DefaultStall-1, 64)
	s.wantSession(stalled, joined)
	s.wantSettled(1, false)

	r.turn(1, 64)
	s.wantSession(stalled, ending)
	s.wantSettled(3, true)
	end := last[wire.End](r, stalled)
	if end.Reason != wire.ReasonStalled || end.Next != 3 {
		t.Fatalf("it was told %+v", end)
	}

	r.Record(stalled, &wire.Leave{Session: end.Session, Reason: wire.ReasonUnknown})
	r.turn(0, 64)
	s.wantSession(stalled, offered)
	if offer := last[wire.Join](r, stalled); offer.Start != 3 || offer.Epoch <= end.Epoch {
		t.Fatalf("it was offered %+v", offer)
	}
}

func TestAMemberThatAcceptsTooLateIsWaitedFor(t *testing.T) {
	r := newRig(t, "1.2.1", "1.3.1")
	s, late := r.group(0), r.peers[1]
	r.Record(late, &wire.Leave{Session: last[wire.Join](r, late).Session, Reason: wire.ReasonNoReceiver})
	r.turn(refusalRetryLimit, 64)
	s.queue(1)
	r.turn(0, 64)
	s.ack(r.peers[0], 1, 1)
	r.turn(0, 64)

	s.ack(late, 0, 0)
	s.wantSession(late, reoffered)
	if s.queue(1); len(r.turn(0, 64)) > 0 {
		t.Fatal("the group went on without its answer")
	}
	s.ack(late, 0, 0)
	s.wantSession(late, joined)
	if len(r.turn(0, 64)) != 1 {
		t.Fatal("the group did not go on")
	}
}

func TestAClosedStreamEndsOnceSettledAndIsForgottenOnceConfirmed(t *testing.T) {
	r := newRig(t, "1.2.1")
	s, peer := r.group(0), r.peers[0]
	s.queue(1)
	s.Close()
	if r.turn(0, 64); s.phase != closing || !errors.Is(s.Err(), control.ErrClosed) {
		t.Fatalf("phase %d, with %v", s.phase, s.Err())
	}
	s.ack(peer, 1, 1)
	r.turn(0, 64)
	end := last[wire.End](r, peer)
	if !s.Ended() || len(r.senders) != 1 || end.Next != 2 {
		t.Fatalf("phase %d, %d streams, and the last word %+v", s.phase, len(r.senders), end)
	}
	r.Record(peer, &wire.Leave{Session: end.Session, Reason: wire.ReasonUnknown})
	if r.turn(time.Second, 64); len(r.senders)+len(r.ends[peer]) != 0 || r.Deadline() != control.Never {
		t.Fatal("something is left of the stream")
	}
}

func TestAHigherPriorityGoesFirstAndStarvesNobody(t *testing.T) {
	r := newRig(t, "1.2.1")
	low, high := r.group(0), r.group(wire.MaxPriority)
	low.queue(50)
	high.queue(50)
	var lanes []wire.Lane
	for _, frame := range r.turn(0, 32) {
		lanes = append(lanes, frame.header.Lane)
	}
	if want := slices.Concat(slices.Repeat([]wire.Lane{high.lane}, 28), slices.Repeat([]wire.Lane{low.lane}, 4)); !slices.Equal(lanes, want) {
		t.Fatalf("the lanes sent are %v, want %v", lanes, want)
	}
}
