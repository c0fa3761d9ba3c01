package demo

import (
	"testing"

	"github.com/midplane-net/midplane"
)

func TestTallyCatchesEveryKindOfFault(t *testing.T) {
	from, old, next := lineCards[0], routeProcessor.WithSide(1), routeProcessor.WithSide(2)
	got := count([]sighting{
		{From: from, By: old, Number: 0, At: 1},
		{From: from, By: old, Number: 1, At: 2},
		{From: from, By: next, Number: 0, At: 10},
		{From: from, By: next, Number: 1, At: 11, Flagged: true},
		{From: from, By: next, Number: 3, At: 12},
		{From: from, By: next, Number: 2, At: 13},
	}, map[midplane.Addr]int{from: 5})
	if want := (tally{sent: 5, lost: 1, repeated: 2, unflagged: 1, outOfOrder: 1, outage: 10}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
