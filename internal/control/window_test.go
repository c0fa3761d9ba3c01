package control

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/midplane-net/midplane/wire"
)

func TestAReplayWindowNeverAdmitsACounterTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([]wire.Seq{0, 1<<63 - 50, 1<<64 - 50}).Draw(t, "start")
		w, seen, newest := NewReplayWindow(start), map[int]bool{}, 0
		for _, step := range rapid.SliceOfN(rapid.IntRange(-60, 3), 200, 400).Draw(t, "steps") {
			n := newest + step
			admitted := w.Admit(start + wire.Seq(n))
			if admitted && (seen[n] || n <= 0) || !admitted && n > newest {
				t.Fatalf("%d after %d: admitted is %t", n, newest, admitted)
			}
			seen[n], newest = seen[n] || admitted, max(newest, n)
		}
	})
}

func TestAReplayWindowCountsFramesAndNotCounters(t *testing.T) {
	const gap = 1000
	for overtakers, want := range map[int]bool{1: true, 32: true, 33: false} {
		w := NewReplayWindow(0)
		for i := range overtakers {
			w.Admit(wire.Seq(gap * (i + 1)))
		}
		if got := w.Admit(1); got != want {
			t.Errorf("after %d later frames, admitted is %t", overtakers, got)
		}
	}
}
