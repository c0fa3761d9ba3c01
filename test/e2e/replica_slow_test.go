package e2e

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/replica"
)

// longerThanAStall is longer than an active waits for its standby.
const longerThanAStall = 10500 * time.Millisecond

// A slowCounter takes its time. With a stall in Snapshot, one of 13 s also
// outlasts the wait for a beacon that might follow.
type slowCounter struct {
	counter
	handle, apply, snapshot, restore time.Duration
	restoring                        gate
	restores                         atomic.Int32
}

func (c *slowCounter) Handle(m midplane.Message, record []byte) ([]byte, error) {
	time.Sleep(c.handle)
	return c.counter.Handle(m, record)
}

func (c *slowCounter) Apply(record []byte) error {
	time.Sleep(c.apply)
	return c.counter.Apply(record)
}

func (c *slowCounter) Snapshot(w io.Writer) error {
	time.Sleep(c.snapshot)
	return c.counter.Snapshot(w)
}

func (c *slowCounter) Restore(r io.Reader) error {
	c.restores.Add(1)
	time.Sleep(c.restore)
	c.restoring.pass()
	return c.counter.Restore(r)
}

func (r *rig) runSlow(node *midplane.Node, c *slowCounter) *counter {
	c.task = r.start(func(ctx context.Context) error { return replica.Run(ctx, node, "counter", c) })
	return &c.counter
}

func TestNoTimeLimitAppliesToAReplicasFunctions(t *testing.T) {
	t.Parallel()
	var sleeping sync.WaitGroup
	for name, test := range map[string]func(*rig, *midplane.Node, *midplane.Node, *midplane.Node){
		"Restore": func(r *rig, active, standby, card *midplane.Node) {
			leader, client, slow := r.firstCounter(active), r.incrementer(card), &slowCounter{restore: longerThanAStall}
			open := r.shut(&slow.restoring)
			follower := r.runSlow(standby, slow)
			r.awaitHeld(&slow.restoring)
			r.ok(client.add(1000))
			client.exact(leader)
			open()
			r.until("it is protected, or restores again", func() bool { return leader.protected.Load() || slow.restores.Load() > 1 })
			if slow.restores.Load() > 1 {
				r.Fatal("the snapshot began again")
			}
			client.exact(leader, follower)
		},
		"Snapshot, for an active that has restarted": func(r *rig, active, standby, card *midplane.Node) {
			leader, client := r.firstCounter(active), r.incrementer(card)
			r.runSlow(standby, &slowCounter{snapshot: longerThanAStall + 2500*time.Millisecond})
			r.awaitProtected(leader, true)
			r.ok(client.add(100))
			client.exact(leader)
			leader.stop()
			leader = r.counter(active)
			r.awaitProtected(leader, true)
			client.exact(leader)
		},
		"Apply, during a takeover": func(r *rig, active, standby, card *midplane.Node) {
			_, follower, client := r.protectedPair(active, standby, card)
			open := r.shut(&follower.gate)
			r.ok(client.add(1))
			r.awaitHeld(&follower.gate)
			r.ok(r.cut(active))
			r.awaitRole(standby, midplane.Active)
			time.Sleep(2500 * time.Millisecond) // longer than the active's promise
			open()
			r.ok(client.add(1))
			r.until("it serves or fails", func() bool { return follower.count.Load() == client.sent || follower.failure() != nil })
			r.ok(follower.failure())
		},
	} {
		sleeping.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, newMemoryFabric(t))
				active, standby, card := r.pairAndCard()
				test(r, active, standby, card)
			})
		})
	}
	sleeping.Wait()
}

func TestASlowReplicaSwitchesOverUnderABacklog(t *testing.T) {
	const slow = 5 * time.Millisecond
	for name, build := range map[string]func() *slowCounter{
		"Handle": func() *slowCounter { return &slowCounter{handle: slow} },
		"Apply":  func() *slowCounter { return &slowCounter{apply: slow} },
	} {
		t.Run(name, func(t *testing.T) {
			r := daemonRig(t)
			r.config.SwitchoverTimeout = 2 * time.Second
			active, standby, card := r.pairAndCard()
			first := build()
			first.first = true
			leader, follower, client := r.runSlow(active, first), r.runSlow(standby, build()), r.incrementer(card)
			r.awaitProtected(leader, true)
			for range 4 {
				r.ok(client.add(5000))
				before := follower.count.Load()
				r.until("the standby applies more", func() bool { return follower.count.Load() > min(before+20, client.sent-1) })
				r.switchOver(active, standby)
				active, standby, leader, follower = standby, active, follower, leader
				r.awaitProtected(follower, false)
				r.awaitProtected(leader, true)
			}
		})
	}
}
