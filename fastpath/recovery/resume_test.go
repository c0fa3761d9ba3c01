package recovery

import (
	"testing"

	"github.com/midplane-net/midplane/wire"
)

func TestAGroupResumesAfterTheLatestStreamThatAnyMemberHad(t *testing.T) {
	r := NewResumption(true)
	for _, answer := range []wire.History{{}, {Stream: 8, Term: 2, End: 30}, {Stream: 7, Term: 1, End: 90}} {
		r.Hear(&answer)
	}
	first, ok := r.Conclude()
	var offer wire.Join
	if r.Fill(&offer); !ok || first != 30 || offer.Recall || offer.Follows != 8 || r.Ending().Last != 29 {
		t.Fatalf("it begins at %d (%v), and offers %+v", first, ok, offer)
	}
}

func TestMembersThatDisagreeAreAskedOnceMore(t *testing.T) {
	r := NewResumption(true)
	for _, last := range []bool{false, true} {
		r.Hear(&wire.History{Stream: 7, Term: 1, End: 10})
		r.Hear(&wire.History{Stream: 7, Term: 1, End: 12})
		if first, ok := r.Conclude(); ok != last || r.Recalling() == last || last && first != 12 {
			t.Fatalf("it begins at %d (%v)", first, ok)
		}
	}
}

func TestASubscriberIsDueWhatFollowsTheStreamThatItHad(t *testing.T) {
	const node, stream, stray, successor = 1, 7, 8, 9
	had := History{Stream: stream, Next: 10, Snapshots: true, Answer: wire.History{Stream: stream, End: 10}}
	for _, c := range []struct {
		name  string
		offer wire.Join
		want  uint64
	}{
		{"a successor", wire.Join{Follows: stream, Resumed: 15}, 10},
		{"one that resumes before what it has", wire.Join{Follows: stream, Resumed: 5}, 1},
		{"another's successor", wire.Join{Follows: stray, Resumed: 15}, 1},
		{"one that does not resume", wire.Join{}, 1},
	} {
		histories := Histories{}
		histories.Record(node, had, true, nil)
		histories.Record(node, History{Stream: stray, Next: 3, Answer: wire.History{Stream: stray, End: 3}}, true, nil)
		if got := histories.Follow(node, successor, &c.offer); got != c.want {
			t.Errorf("of %s it is due message %d, want %d", c.name, got, c.want)
		}
	}
}
