package demo

import (
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/clock"
)

// A sighting is one alarm in the hands of a route processor's application.
type sighting struct {
	From, By midplane.Addr
	Number   int // from 0, in each round
	Flagged  bool
	At       time.Duration // on the monotonic clock
}

// An alarmLog collects both route processors' sightings.
type alarmLog struct {
	mu        sync.Mutex
	sightings []sighting
}

// add gives the sighting its time, so the log is in order of time.
func (l *alarmLog) add(s sighting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.At = clock.Now()
	l.sightings = append(l.sightings, s)
}

// fewest returns how many alarms a processor has had from its quietest line card.
func (l *alarmLog) fewest(by midplane.Addr) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make([]int, len(lineCards))
	for _, s := range l.sightings {
		if s.By == by {
			counts[slices.Index(lineCards, s.From)]++
		}
	}
	return slices.Min(counts)
}

// take empties the log, and returns what it held.
func (l *alarmLog) take() []sighting {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.sightings
	l.sightings = nil
	return taken
}

type tally struct {
	sent, lost, repeated, unflagged, outOfOrder int
	// outage is the longest that any card's alarms took to move from one
	// processor to the other.
	outage time.Duration
}

func count(sightings []sighting, sent map[midplane.Addr]int) (t tally) {
	for from, total := range sent {
		seen := make([]bool, total)
		var newest sighting
		t.sent, t.lost = t.sent+total, t.lost+total
		for _, s := range sightings {
			switch {
			case s.From != from:
			case s.Number >= total:
				t.outOfOrder++ // it has no place in the order at all
			case seen[s.Number]:
				t.repeated++
				if !s.Flagged {
					t.unflagged++
				}
			default:
				seen[s.Number] = true
				t.lost--
				if s.Number < newest.Number {
					t.outOfOrder++
					continue
				}
				if newest.By != 0 && newest.By != s.By {
					t.outage = max(t.outage, s.At-newest.At)
				}
				newest = s
			}
		}
	}
	return t
}
