package fastpath

import (
	"container/heap"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// A timer calls fire once its time has come.
type timer struct {
	fire  func()
	at    time.Duration
	place int // in the heap, plus one; zero if not set
}

// timers is a heap with the earliest first.
type timers []due

// A due repeats its timer's time, so that sifting the heap stays in the cache.
type due struct {
	at time.Duration
	*timer
}

// set makes t fire at that time, or never.
func (ts *timers) set(t *timer, at time.Duration) {
	switch {
	case at == control.Never:
		if t.place != 0 {
			heap.Remove(ts, t.place-1)
		}
	case t.place == 0:
		t.at = at
		heap.Push(ts, t)
	case at != t.at:
		t.at, (*ts)[t.place-1].at = at, at
		heap.Fix(ts, t.place-1)
	}
}

// run fires the timers that are due. Firing only marks work to be done, so it
// sets no timer.
func (ts *timers) run(now time.Duration) {
	for ts.next() <= now {
		t := (*ts)[0]
		heap.Pop(ts)
		t.fire()
	}
}

func (ts *timers) next() time.Duration {
	if len(*ts) == 0 {
		return control.Never
	}
	return (*ts)[0].at
}

func (ts *timers) Len() int           { return len(*ts) }
func (ts *timers) Less(i, j int) bool { return (*ts)[i].at < (*ts)[j].at }

func (ts *timers) Swap(i, j int) {
	h := *ts
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (ts *timers) Push(x any) {
	t := x.(*timer)
	*ts = append(*ts, due{t.at, t})
	t.place = len(*ts)
}

func (ts *timers) Pop() any {
	h, last := *ts, len(*ts)-1
	t := h[last].timer
	h[last], t.place = due{}, 0
	*ts = h[:last]
	return t
}
