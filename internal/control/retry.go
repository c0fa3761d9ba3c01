package control

import "time"

// Backoff returns base, doubled once for each try, up to limit.
func Backoff(base time.Duration, tries int, limit time.Duration) time.Duration {
	return min(base<<min(tries, 16), limit)
}

// A Retry spaces the repeats of something that awaits an answer. Its zero value
// is due at once.
type Retry struct {
	At    time.Duration // of the next try
	Tries int
}

// Due reports whether it is time for a try, and if so counts it and plans the
// next. The waits start at first, and double up to limit.
func (r *Retry) Due(now, first, limit time.Duration) bool {
	if now < r.At {
		return false
	}
	r.At = now + Backoff(first, r.Tries, limit)
	r.Tries++
	return true
}
