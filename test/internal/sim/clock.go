package sim

import (
	"container/heap"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// A clock is virtual time, and what is planned in it.
type clock struct {
	now     time.Duration
	alarms  alarms
	ordinal uint64
}

// An alarm calls ring when its time comes.
type alarm struct {
	ring    func()
	at      time.Duration
	ordinal uint64 // keeps alarms of the same time in order
	place   int    // in the heap, plus one; zero if not set
}

// Now returns the virtual time.
func (c *clock) Now() time.Duration { return c.now }

// After plans a call.
func (c *clock) After(wait time.Duration, do func()) { c.ringBy(&alarm{ring: do}, c.now+wait) }

// ringBy has an alarm ring at that time, unless it is set to ring sooner.
func (c *clock) ringBy(a *alarm, at time.Duration) {
	if a.place != 0 && a.at <= at {
		return
	}
	c.ordinal++
	a.at, a.ordinal = at, c.ordinal
	if a.place == 0 {
		heap.Push(&c.alarms, a)
	} else {
		heap.Fix(&c.alarms, a.place-1)
	}
}

func (c *clock) cancel(a *alarm) {
	if a.place != 0 {
		heap.Remove(&c.alarms, a.place-1)
	}
}

func (c *clock) next() time.Duration {
	if len(c.alarms) == 0 {
		return control.Never
	}
	return c.alarms[0].at
}

func (c *clock) ringNext() { heap.Pop(&c.alarms).(*alarm).ring() }

type alarms []*alarm

func (h *alarms) Len() int { return len(*h) }

func (h *alarms) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.at < b.at || a.at == b.at && a.ordinal < b.ordinal
}

func (h *alarms) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	a := x.(*alarm)
	*h = append(*h, a)
	a.place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	*h, a.place = (*h)[:last], 0
	return a
}
