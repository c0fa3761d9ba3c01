package backend

import (
	"errors"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

var timing = Timing{BurstKicks: 2, ReplySpin: 100, PlainSpin: 10, Yield: 30}

func TestABurstTakesCloseKicksInARow(t *testing.T) {
	const gap = 5
	p, now := Pacer{Timing: timing}, time.Hour
	for i, kick := range []struct {
		after time.Duration
		burst bool
	}{{1, false}, {1, false}, {4, true}, {1, true}, {gap, false}, {1, false}, {1, true}} {
		if now += kick.after; p.Burst(now, gap) != kick.burst {
			t.Errorf("kick %d: burst is not %v", i, kick.burst)
		}
		p.Kicked(now)
	}
	if p.BeginWait(now); p.Burst(now, gap) {
		t.Error("the burst has outlasted a wait")
	}
}

func TestOnlyAWaitJustAfterASendSpinsForAReply(t *testing.T) {
	p := Pacer{Timing: timing}
	expect := func(now, want time.Duration, wantSent bool) {
		t.Helper()
		if spin, sent := p.BeginWait(now); spin != want || sent != wantSent {
			t.Errorf("got %v and %v", spin, sent)
		}
	}
	p.Kicked(1000)
	expect(1099, timing.ReplySpin, true)
	expect(1099, timing.PlainSpin, false)
	p.Kicked(2000)
	expect(2100, timing.PlainSpin, true)
}

func TestOneWaiterSpinsAtATime(t *testing.T) {
	p := Pacer{Timing: timing}
	spin := func(failure error, ready func() bool) bool {
		return p.Spin(clock.Now(), time.Hour, func(time.Duration) error { return failure }, ready)
	}
	always := func() bool { return true }
	if !spin(nil, func() bool { return !spin(nil, always) }) || spin(errors.New("stopped"), always) || !spin(nil, always) {
		t.Error("a spin must end with its condition, a failure or another's turn")
	}
}
