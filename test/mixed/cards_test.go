package mixed

import (
	"slices"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// lookAtAllFromOne has a new card show every other that it can, and name the rest.
func lookAtAllFromOne(t *testing.T, c *chassis) {
	from := cards[slices.IndexFunc(cards, func(card string) bool { return !slices.Contains(c.oldDaemons, card) })]
	look := func(args ...string) *rig.Process {
		return c.Exec(from, slices.Concat([]string{"midplanectl"}, args, []string{"--timeout=1m"})...)
	}
	var refusals []string
	for _, card := range c.oldDaemons {
		refusals = append(refusals, card+" runs 0.1.0")
	}
	status := min(len(refusals), 1)
	shown, findings := look("status", "--all").Exits(status, refusals...), look("doctor", "--all").Exits(status)
	for _, card := range cards {
		if slices.Contains(c.oldDaemons, card) {
			rig.Contains(t, findings, card+" runs 0.1.0", "announce no names", "mixed: 0.1.0 on "+c.oldDaemons[0])
		} else {
			rig.Contains(t, shown, "\n"+card+" ")
		}
	}
}
