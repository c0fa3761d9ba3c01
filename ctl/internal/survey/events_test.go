package survey

import (
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
)

func TestMergeKeepsTheOrderOfACardWhoseClockIsSetBack(t *testing.T) {
	at := func(seconds ...int64) (events []inspect.Event) {
		for _, s := range seconds {
			events = append(events, inspect.Event{Time: time.Unix(s, 0)})
		}
		return events
	}
	var got []int64
	for _, event := range Merge(Results[[]inspect.Event]{{Card: 1, Answer: at(2, 5, 1, 7)}, {Card: 2}, {Card: 3, Answer: at(3, 6)}}) {
		got = append(got, 10*int64(event.Card)+event.Time.Unix())
	}
	if want := []int64{12, 33, 15, 11, 36, 17}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
