// Package cli tests midplanectl as a user runs it: the built program, its exit
// statuses and its output, mostly on a lab of real daemons.
package cli

import (
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// newLab also lets the test run beside others.
func newLab(t *testing.T, cards string, flags ...string) *rig.Lab {
	t.Helper()
	t.Parallel()
	return rig.NewLab(t, cards, flags...)
}
