// Package cli tests midplanectl as a user runs it: the built program, its exit
// statuses and its output, mostly on a lab of real daemons.
package cli

import (
	"flag"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// The longest tests only wait for a daemon's timers, so more can run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

// newLab also lets the test run beside others.
func newLab(t *testing.T, cards string, flags ...string) *rig.Lab {
	t.Helper()
	t.Parallel()
	return rig.NewLab(t, cards, flags...)
}
