package receive

import (
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/wire"
)

func TestFramesAreDeliveredInOrderAndOnce(t *testing.T) {
	r := newRig(t)
	messages := []string{"a", "b", "c", "d"}
	for _, n := range []wire.Seq{3, 1, 3, 0, 0, 2} {
		r.arrive(n, 0, packed(messages[n]))
	}
	r.turn(0)
	r.wantItems(messages...)
	if repeats := r.Counters.DroppedDuplicate; repeats != 2 {
		t.Fatalf("%d repeats are counted", repeats)
	}
}

func TestAMessageIsPutTogetherOutsideItsFrames(t *testing.T) {
	r := newRig(t)
	whole := packed("one message")
	r.arrive(0, 0, whole[:5])
	r.arrive(1, 4, whole[5:9])
	r.turn(0)
	if frames, bytes := r.Budget.Held(); frames != 0 || bytes != len("one message") {
		t.Fatalf("%d frames and %d bytes are held", frames, bytes)
	}
	r.arrive(2, 4, slices.Concat(whole[9:], packed("another")))
	r.turn(0)
	r.wantItems("one message", "another")
}

func TestAFrameThatDoesNotGoOnWithItsMessageEndsTheSession(t *testing.T) {
	r := newRig(t)
	r.arrive(0, 0, packed("one message")[:5])
	r.arrive(1, 0, packed("another"))
	r.turn(0)
	r.wantItems()
	if leaves := sent[wire.Leave](r); len(leaves) != 1 || leaves[0].Reason != wire.ReasonMalformed {
		t.Fatalf("the sender is told %+v", leaves)
	}
}

func TestAMessageIsAcknowledgedAsConsumedOnlyOnceItIs(t *testing.T) {
	r := newRig(t)
	r.arrive(0, 0, packed("a"))
	for consumed := range uint32(2) {
		r.cursors.Consume(consumed)
		r.turn(0)
		acks := sent[wire.Ack](r)
		r.turn(time.Second)
		acks = append(acks, sent[wire.Ack](r)...)
		if len(acks) != 1 || acks[0].Received != firstFrame+1 || acks[0].Consumed != 1+uint64(consumed) {
			t.Fatalf("with %d consumed the ACKs are %+v", consumed, acks)
		}
	}
}

func TestWhatIsMissingIsAskedForAtOnceAndThenEverMoreRarely(t *testing.T) {
	r := newRig(t)
	r.arrive(2, 0, packed("c"))
	r.arrive(4, 0, packed("e"))
	want := []wire.Range{{First: firstFrame, Count: 2}, {First: 1, Count: 1}}
	for i, wait := range []time.Duration{0, 750 * time.Microsecond, 1500 * time.Microsecond} {
		if i > 0 {
			if r.turn(wait - 1); len(sent[wire.Nak](r)) > 0 {
				t.Fatalf("request %d came early", i)
			}
		}
		r.turn(min(wait, 1))
		if naks := sent[wire.Nak](r); len(naks) != 1 || !slices.Equal(naks[0].Ranges, want) {
			t.Fatalf("request %d is %v, want %v", i, naks, want)
		}
	}
}

func TestAnotherSessionBeginsWithTheGap(t *testing.T) {
	r := newRig(t)
	r.arrive(0, 0, packed("a"))
	r.turn(0)
	r.cursors.Consume(1)
	r.turn(0)
	r.offer(5)
	r.wantItems("a", "gap 2-5")
}

func TestAnEndThatIsNeverHeardBecomesAnOpenGap(t *testing.T) {
	for lastWord, want := range map[uint64][]string{0: {"a", "gap 2-2"}, 2: {"a"}, 7: {"a", "gap 2-7"}} {
		r := newRig(t)
		r.arrive(0, 0, packed("a"))
		r.sender.Linked = false
		r.PeerChanged(r.sender)
		s := r.streams[0]
		if s.session != frozen {
			t.Fatalf("without its sender the session is %d", s.session)
		}
		if r.turn(0); s.session != left {
			t.Fatalf("with nobody to ask the session is %d", s.session)
		}
		r.wantItems("a")
		if lastWord != 0 {
			r.Record(r.sender, &wire.End{Session: r.session, Reason: wire.ReasonClosed, Next: lastWord})
		}
		r.turn(doubtTime * r.LinkTolerance)
		r.wantItems(want...)
	}
}
