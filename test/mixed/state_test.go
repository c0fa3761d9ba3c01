package mixed

import (
	"fmt"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// Late mirrors take a snapshot, and then follow a successor that resumes.
func mirrorATable(t *testing.T, c *chassis) {
	const step = 5000
	// start returns once each line card has a new mirror, with that many numbers.
	start := func(publisher *rig.Process, count int) []*rig.Process {
		mirrors := []*rig.Process{c.application(left, "mirror"), c.application(right, "mirror")}
		publisher.Tell(fmt.Sprint(count))
		for _, mirror := range mirrors {
			mirror.AwaitComplaint("synced")
			mirror.AwaitLines(count)
		}
		return mirrors
	}
	publisher := c.application(first, "publish", left, right)
	for _, early := range start(publisher, step) {
		early.Kill()
	}
	mirrors := start(publisher, 2*step)

	c.crash(first, second)
	c.application(second, "publish", left, right).Tell(fmt.Sprint(3 * step))
	for _, mirror := range mirrors {
		awaitNumber(t, mirror, 3*step)
		rig.Same(t, mirror.Stdout.String(), rig.Numbers(1, 3*step)) // so it needed no second snapshot
	}
}

// The replicas end on any number that comes twice, or out of turn.
func replicateAService(t *testing.T, c *chassis) {
	active, standby := c.application(first, "replicate"), c.application(second, "replicate")
	active.AwaitComplaint("protected: true")
	send := c.On(left, "send", "1.1", "numbers")
	finish := send.Feed()
	standby.Flows()

	standby.Kill() // so that the next needs a snapshot with something in it
	standby = c.application(second, "replicate")
	standby.Flows()

	c.On(first, "switchover").Exits(0)
	standby.AwaitComplaint("protected: true")
	active.Flows()

	c.crash(second, first)
	last := finish()
	send.Exits(0)
	awaitNumber(t, active, last)
}

func awaitNumber(t *testing.T, p *rig.Process, n int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%d from %v", n, p), func() bool { return strings.HasSuffix(p.Stdout.String(), rig.Numbers(n, n)) })
}
