package receive

import (
	"time"

	"github.com/midplane-net/midplane/wire"
)

const (
	// maxAllowance bounds how long a loss can be taken for reordering.
	maxAllowance = 4 * time.Millisecond
	// It takes lateStreak late frames in a row, since a repair that other members have
	// asked for looks just the same. With two planes, several seldom lose one frame.
	lateStreak = 3
)

// reordering tells frames that are overtaken from frames that are lost. On a path
// that keeps order the allowance stays zero, and a gap is asked for at once.
//
// A repair has the same bytes as its original, so one frame that was asked for is
// watched at a time. If it comes twice, and first too soon to be the repair, it was
// only late. If it comes once, it was lost.
type reordering struct {
	allowance, longest time.Duration

	watched                wire.Seq
	askedAt, cameAt, until time.Duration // the last is zero while none is watched
	repeats, streak        int
}

// overtaken notes a frame that was that late, and not lost.
func (r *reordering) overtaken(late time.Duration) {
	r.allowance = max(r.allowance, min(late+late/2, maxAllowance))
	r.longest = max(r.longest, r.allowance)
}

// repaired notes a frame that has come after one request.
func (r *reordering) repaired(seq wire.Seq, askedAt, now, repairTime time.Duration) {
	if now < r.until {
		return
	}
	if r.until != 0 {
		r.allowance, r.streak = r.allowance-r.allowance/4, 0
	}
	r.watched, r.askedAt, r.cameAt, r.until, r.repeats = seq, askedAt, now, now+4*repairTime, 0
}

// repeated notes a frame that had come before. Each plane brings a copy of each.
func (r *reordering) repeated(seq wire.Seq, planes int, now time.Duration) {
	if seq != r.watched || r.until == 0 {
		return
	}
	if r.repeats++; r.repeats < planes {
		return
	}
	if r.until = 0; r.cameAt-r.askedAt >= now-r.cameAt {
		return
	}
	if r.streak++; r.streak >= lateStreak || planes > 1 {
		r.overtaken(r.allowance + now - r.askedAt)
	}
}
