package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
)

// A Sample is all that a node reports at one moment.
type Sample struct {
	Time    time.Time
	Status  inspect.Status
	Peers   []inspect.Peer
	Streams []inspect.Stream
	Events  []inspect.Event
	Tables  []table.Status // that the card has a copy of
}

// Top shows a sample, with rates since the one before. What is most urgent
// comes first, since a small terminal cuts off the end.
func Top(before, now Sample) string {
	const recentEvents = 5
	var b strings.Builder
	s := now.Status
	fmt.Fprintf(&b, "%v  %v in term %d  %s  %s\n", s.Addr, s.Role, s.Term, Text(s.Transport), now.Time.Format(time.TimeOnly))
	rate := func(prefix string) float64 {
		var grown uint64
		for name, value := range s.Counters {
			if strings.HasPrefix(name, prefix) {
				grown += value - min(before.Status.Counters[name], value) // a restart resets them
			}
		}
		return float64(grown) / now.Time.Sub(before.Time).Seconds()
	}
	duplicates := rate("dropped_duplicate") + rate("dropped_replayed")
	fmt.Fprintf(&b, "frames/s: %.0f in, %.0f out, %.0f repairs, %.0f duplicates, %.0f dropped; %d of %d frames free\n",
		rate("frames_received"), rate("frames_sent"), rate("repairs"), duplicates, max(rate("dropped_")-duplicates, 0), s.FreeFrames, s.Frames)
	for _, p := range s.Planes {
		fmt.Fprintf(&b, "%s %s; ", Text(p.Interface), upOrDown(p.Carrier))
	}
	down := slices.DeleteFunc(slices.Clone(now.Peers), func(p inspect.Peer) bool { return p.Up })
	fmt.Fprintf(&b, "%d of %d peers up\n\n", len(now.Peers)-len(down), len(now.Peers))

	if len(now.Tables) > 0 {
		b.WriteString(Tables(now.Tables).String() + "\n")
	}
	streams := slices.Clone(now.Streams)
	slices.SortStableFunc(streams, func(a, b inspect.Stream) int {
		return cmp.Or(cmp.Compare(min(len(b.Blocked), 1), min(len(a.Blocked), 1)), cmp.Compare(b.OldestAge.Truncate(time.Second), a.OldestAge.Truncate(time.Second)))
	})
	b.WriteString(Streams(streams).String() + "\n" + EventHeading)
	for _, e := range now.Events[max(len(now.Events)-recentEvents, 0):] {
		b.WriteString(Event(e))
	}
	return b.String() + "\n" + Peers(now.Peers).String()
}

// Screen returns what replaces a terminal's content with text. Long lines wrap,
// since their ends hold the reasons, and what is left over is cut off.
func Screen(text string, columns, rows int) string {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	screen := home
	for line := range strings.Lines(text) {
		if rows -= 1 + len(line)/columns; rows <= 0 {
			break
		}
		screen += strings.TrimSuffix(line, "\n") + eraseLine + "\n"
	}
	return screen + eraseBelow
}
