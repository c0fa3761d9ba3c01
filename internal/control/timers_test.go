package control

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestTimersFireInOrderOfTimeAndThenOfSetting(t *testing.T) {
	type plan struct {
		timer int
		at    time.Duration
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			ts          Timers
			timers      [24]Timer
			want, fired []plan // want is in order of firing
			times       [len(timers)]time.Duration
		)
		for i := range timers {
			timers[i].Fire = func() { fired = append(fired, plan{i, times[i]}) }
		}
		for range 200 {
			i, at := rapid.IntRange(0, len(timers)-1).Draw(t, "timer"), time.Duration(rapid.IntRange(0, 12).Draw(t, "time"))
			switch {
			case at == 12 && i < 6:
				now := time.Duration(i)
				ts.Run(now)
				due := slices.DeleteFunc(slices.Clone(want), func(p plan) bool { return p.at > now })
				if !slices.Equal(fired, due) {
					t.Fatalf("%v fired, want %v", fired, due)
				}
				want, fired = want[len(due):], nil
				continue
			case at >= 11:
				at = Never
			}
			ts.Set(&timers[i], at)
			if times[i] = at; !slices.Contains(want, plan{i, at}) {
				want = slices.DeleteFunc(append(want, plan{i, at}), func(p plan) bool { return p.at == Never || p.timer == i && p.at != at })
				slices.SortStableFunc(want, func(a, b plan) int { return cmp.Compare(a.at, b.at) })
			}
			if next := append(want, plan{at: Never})[0].at; ts.At(&timers[i]) != at || ts.Next() != next {
				t.Fatalf("timer %d is at %v and the next at %v, want %v and %v", i, ts.At(&timers[i]), ts.Next(), at, next)
			}
		}
	})
}
