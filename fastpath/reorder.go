package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/wire"
)

const maxReordering = 4 * time.Millisecond

type reordering struct {
	allowance, longest     time.Duration
	seq                    wire.Seq
	askedAt, cameAt, until time.Duration
	copies                 int
}

func (r *reordering) overtaken(late time.Duration) {
	r.allowance = max(r.allowance, min(late+late/2, maxReordering))
	r.longest = max(r.longest, r.allowance)
}

func (r *reordering) repaired(seq wire.Seq, askedAt, now, repairTime time.Duration) {
	if now < r.until {
		return
	}
	if r.until != 0 {
		r.allowance -= r.allowance / 4
	}
	r.seq, r.askedAt, r.cameAt, r.until, r.copies = seq, askedAt, now, now+4*repairTime, 0
}

func (r *reordering) repeated(seq wire.Seq, planes int, now time.Duration) {
	if seq != r.seq || r.until == 0 {
		return
	}
	if r.copies++; r.copies < planes {
		return
	}
	if r.until = 0; r.cameAt-r.askedAt < now-r.cameAt {
		r.overtaken(r.allowance + now - r.askedAt)
	}
}
