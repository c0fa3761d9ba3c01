package sim

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A pause within the active's own lease must move no role, however impatient the
// others are: it would wake, and go on as active beside its mate.
func TestWatchersAllowTheActiveItsOwnHangTimeout(t *testing.T) {
	const short, long = 100 * ms, 3 * time.Second
	for name, cut := range map[string]bool{"the standby": false, "a witness": true} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, control.Settings{HangTimeout: long}).boot(rp1)
			s.Settings.LinkTolerance, s.Settings.HangTimeout = short, short
			s.boot(rp2, lineA)
			s.Settings.HangTimeout = long // for the checkers
			if cut {
				s.Block(rp2, rp1)
				s.Block(rp1, rp2)
			}
			s.Card(rp1).Pause(long/2, true)
			s.run(long)
			role, _ := s.Card(rp2).Role()
			equal(s, "the mate's role after a short pause", role, wire.Standby)

			s.Card(rp1).Pause(2*long, true)
			s.run(long * 3 / 2)
			role, _ = s.Card(rp2).Role()
			equal(s, "the mate's role after a hang", role, wire.Active)
		})
	}
}

func TestAShorterHangTimeoutLeavesTheLinkToleranceWhole(t *testing.T) {
	const tolerance = 5 * time.Second
	s := stage(t, control.Settings{LinkTolerance: tolerance}).boot(lineA, lineB)
	s.listen(lineB)
	s.deliver(s.connect(lineA, lineB), 1, 8)
	s.Card(lineB).Crash()
	s.run(tolerance)
	equal(s, "links down within the tolerance", len(s.events(lineA, inspect.LinkDown)), 0)
	s.run(tolerance / 2)
	equal(s, "links down after it", len(s.events(lineA, inspect.LinkDown)), 1)
}
