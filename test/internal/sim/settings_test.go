package sim

import (
	"testing"
	"time"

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
