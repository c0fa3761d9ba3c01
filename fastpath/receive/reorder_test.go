package receive

import (
	"testing"
	"time"
)

const repairTime = 500 * time.Microsecond

func TestAFrameThatComesTwiceAndFirstTooSoonWasOnlyLate(t *testing.T) {
	for came, late := range map[time.Duration]bool{repairTime / 10: true, repairTime: false} {
		var r reordering
		r.repaired(7, time.Second, time.Second+came, repairTime)
		r.repeated(7, 1, time.Second+repairTime+repairTime/10)
		if r.allowance > 0 != late {
			t.Errorf("it came %v after the request, and the allowance is %v", came, r.allowance)
		}
	}
}

func TestTheOtherPlanesCopyIsNoSignOfReordering(t *testing.T) {
	var r reordering
	r.repaired(7, time.Second, time.Second, repairTime)
	if r.repeated(7, 2, time.Second+repairTime); r.allowance != 0 {
		t.Fatalf("the allowance is %v", r.allowance)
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
