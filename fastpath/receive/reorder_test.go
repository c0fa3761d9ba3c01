package receive

import (
	"testing"
	"time"
)

const repairTime = 500 * time.Microsecond

// comeTwice has a frame come that long after it is asked for, and then once more on a plane.
func comeTwice(r *reordering, at, came time.Duration, planes int) {
	r.repaired(7, at, at+came, repairTime)
	r.repeated(7, planes, at+repairTime+repairTime/10)
}

func TestFramesThatComeTwiceAndFirstTooSoonWereOnlyLate(t *testing.T) {
	for _, c := range []struct {
		name           string
		came           time.Duration
		frames, planes int
		late           bool
	}{
		{"too soon to be repairs", repairTime / 10, lateStreak, 1, true},
		{"as soon as repairs", repairTime, lateStreak, 1, false},
		{"too few", repairTime / 10, lateStreak - 1, 1, false},
		{"the other plane's copies", repairTime / 10, lateStreak, 2, false},
	} {
		var r reordering
		for i := range c.frames {
			comeTwice(&r, time.Duration(i+1)*time.Second, c.came, c.planes)
		}
		if r.allowance > 0 != c.late {
			t.Errorf("%s: the allowance is %v", c.name, r.allowance)
		}
	}
}

func TestTheAllowanceIsBoundedAndRealLossesShrinkIt(t *testing.T) {
	var r reordering
	if r.overtaken(time.Second); r.allowance != maxAllowance {
		t.Fatalf("the allowance is %v", r.allowance)
	}
	for now := time.Second; now < 20*time.Second; now += time.Second {
		r.repaired(7, now, now+repairTime, repairTime)
	}
	if r.allowance > maxAllowance/100 {
		t.Fatalf("after many losses the allowance is %v", r.allowance)
	}
}
