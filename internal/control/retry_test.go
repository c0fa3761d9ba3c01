package control

import (
	"slices"
	"testing"
	"time"
)

func TestRetryDoublesItsWaitUpToTheLimit(t *testing.T) {
	var r Retry
	var tries []time.Duration
	for now := range time.Duration(40) {
		if r.Due(now, 2, 10) {
			tries = append(tries, now)
		}
	}
	if want := []time.Duration{0, 2, 6, 14, 24, 34}; !slices.Equal(tries, want) {
		t.Errorf("tried at %v, want %v", tries, want)
	}
}

func TestBackoffDoesNotOverflow(t *testing.T) {
	if got := Backoff(time.Second, 1000, time.Minute); got != time.Minute {
		t.Errorf("waits %v after 1000 tries, want the limit", got)
	}
}
