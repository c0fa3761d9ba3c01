package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/replica"
)

// A lenientCounter serves from whatever state it has.
type lenientCounter struct{ *counter }

func (lenientCounter) Recover(error) error { return nil }

func (r *rig) lenientCounter(node *midplane.Node, count uint64) *counter {
	c := new(counter)
	c.count.Store(count)
	c.task = r.start(func(ctx context.Context) error { return replica.Run(ctx, node, "counter", lenientCounter{c}) })
	return c
}

// One mate keeps 100 from a high term while its daemon is away. The other card
// reboots, and counts on to 200 in term 1. Then they meet, and either is active.
func TestAReplicasNewerStateWinsAfterTermsRestart(t *testing.T) {
	for _, switchovers := range []int{2, 3} { // so that the older state was the standby's, or the active's
		for _, olderLeads := range []bool{false, true} {
			t.Run(fmt.Sprint(switchovers, olderLeads), func(t *testing.T) {
				r := daemonRig(t)
				r.config.ExternalArbiter = true
				one, two, card := r.pairAndCard()
				daemons := []*daemon{r.share(one), r.share(two)}
				counters := []*counter{r.lenientCounter(r.client(daemons[0]), 100), r.lenientCounter(r.client(daemons[1]), 0)}
				for i := range switchovers {
					r.awaitProtected(counters[i%2], true)
					r.switchOver(daemons[i%2].Node, daemons[1-i%2].Node)
					r.awaitProtected(counters[i%2], false)
				}
				r.awaitProtected(counters[switchovers%2], true)
				r.ok(r.cut(one))
				r.ok(r.cut(two))
				counters[0].stop()
				r.kill(daemons[0])
				r.kill(daemons[1])
				r.ok(card.Close())

				rebooted := r.revive(daemons[0])
				r.ok(rebooted.SetRole(midplane.Active))
				older, newer, client := counters[1], r.lenientCounter(r.client(rebooted), 100), r.incrementer(rebooted.Node)
				client.sent = 100
				r.ok(client.add(100))
				client.exact(newer)
				r.kill(rebooted)

				active, standby, leader := r.revive(daemons[0]), r.revive(daemons[1]), newer
				if olderLeads {
					active, standby, leader = standby, active, older
				}
				r.until("the standby's replica is back", func() bool {
					clients := r.clients(standby)
					return r.peer(active.Node, standby.Addr()).Up && len(clients) > 0 && len(clients[0].Handles) > 0
				})
				r.ok(active.SetRole(midplane.Active))
				r.awaitProtected(leader, true)
				if older.count.Load() != 200 || newer.count.Load() != 200 {
					r.Fatalf("the mates have %d and %d, want 200", older.count.Load(), newer.count.Load())
				}
			})
		}
	}
}
