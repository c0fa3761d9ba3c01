package control

import "time"

// A Timer calls Fire when its time has come. It belongs to one [Timers], and must
// not be copied while it is set.
type Timer struct {
	Fire  func()
	place int // in the heap, plus one; zero if not set
}

// Timers fire in order of time, and those of one time in the order that they were
// set. The zero value has none.
type Timers struct {
	heap    []setting
	ordinal uint64
}

// A setting holds all that orders a timer, so that sifting stays in the cache.
type setting struct {
	at      time.Duration
	ordinal uint64
	timer   *Timer
}

func (s *setting) before(other *setting) bool {
	return s.at < other.at || s.at == other.at && s.ordinal < other.ordinal
}

// At returns the time that t is set to, or [Never].
func (ts *Timers) At(t *Timer) time.Duration {
	if t.place == 0 {
		return Never
	}
	return ts.heap[t.place-1].at
}

// Set has t fire at that time instead, or with [Never] not at all.
func (ts *Timers) Set(t *Timer, at time.Duration) {
	switch {
	case at == ts.At(t):
	case at == Never:
		last := len(ts.heap) - 1
		hole, moved := t.place-1, ts.heap[last]
		ts.heap[last], ts.heap, t.place = setting{}, ts.heap[:last], 0
		if hole < last {
			ts.sift(hole, moved)
		}
	default:
		if t.place == 0 {
			ts.heap = append(ts.heap, setting{})
			t.place = len(ts.heap)
		}
		ts.ordinal++
		ts.sift(t.place-1, setting{at, ts.ordinal, t})
	}
}

// sift moves a hole in the heap up or down to where s belongs, and puts s there.
func (ts *Timers) sift(hole int, s setting) {
	h := ts.heap
	fill := func(with *setting) { h[hole], with.timer.place = *with, hole+1 }
	for parent := (hole - 1) / 2; hole > 0 && s.before(&h[parent]); hole, parent = parent, (parent-1)/2 {
		fill(&h[parent])
	}
	for child := 2*hole + 1; child < len(h); hole, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(&h[child]) {
			child++
		}
		if s.before(&h[child]) {
			break
		}
		fill(&h[child])
	}
	fill(&s)
}

// Next returns the earliest time that a timer is set to, or [Never].
func (ts *Timers) Next() time.Duration {
	if len(ts.heap) == 0 {
		return Never
	}
	return ts.heap[0].at
}

// FireNext fires the earliest timer if it is due, and reports whether it was.
func (ts *Timers) FireNext(now time.Duration) bool {
	if ts.Next() > now {
		return false
	}
	t := ts.heap[0].timer
	ts.Set(t, Never)
	t.Fire()
	return true
}

// Run fires all timers that are due, also those that they set.
func (ts *Timers) Run(now time.Duration) {
	for ts.FireNext(now) {
	}
}
