package replica

import "time"

// A rank describes a state: the term that it is from, and whether this process
// has served from it or merely has a copy. Zero is no state.
type rank uint64

func copyRank(term uint32) rank   { return rank(term) << 1 }
func servedRank(term uint32) rank { return copyRank(term) | 1 }
func (r rank) term() uint32       { return uint32(r >> 1) }
func (r rank) served() bool       { return r&1 != 0 }

func (r *replica) ownRank() rank { return rank(r.rank.Load()) }

// wholeFor reports whether the state has all that was consumed in that term, by that time.
func (r *replica) wholeFor(term uint32, at time.Duration) bool {
	return at < r.wholeUntil && r.ownRank().term() == term
}

// outranked reports whether the mate's state is the newer. Terms may have
// restarted, so they decide only when nothing else can.
func (r *replica) outranked(mate beacon) bool {
	switch own := r.ownRank(); {
	case own == 0:
		return mate.Rank != 0
	case !own.served() || !mate.Rank.served(): // a copy is never ahead of the mate that it came from
		return mate.Rank.served()
	case mate.Age != 0:
		return mate.Age < r.now()-r.servedFrom
	default:
		return mate.Rank > own
	}
}
