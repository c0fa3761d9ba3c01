package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/replica"
)

// A counter is a replicated service. Each message is the count that it should
// bring about, so a loss or a repeat ends it.
type counter struct {
	*task
	gate
	count     atomic.Uint64
	protected atomic.Bool
	first     bool // it may start with no state
}

func (c *counter) Handle(m midplane.Message, record []byte) ([]byte, error) {
	return append(record, m.Data...), c.Apply(m.Data)
}

func (c *counter) Apply(record []byte) error {
	c.pass()
	if got, due := binary.BigEndian.Uint64(record), c.count.Add(1); got != due {
		return fmt.Errorf("got increment %d, want %d", got, due)
	}
	return nil
}

// Snapshot is padded to take several parts.
func (c *counter) Snapshot(w io.Writer) error {
	_, err := w.Write(binary.BigEndian.AppendUint64(make([]byte, 300_000), c.count.Load()))
	return err
}

func (c *counter) Restore(r io.Reader) error {
	state, err := io.ReadAll(r)
	c.count.Store(binary.BigEndian.Uint64(state[300_000:]))
	return err
}

func (c *counter) Recover(why error) error {
	if c.first && errors.Is(why, replica.ErrNoState) {
		return nil
	}
	return why
}

func (c *counter) Protected(protected bool)  { c.protected.Store(protected) }
func (c *counter) Missed(*midplane.GapError) { c.count.Store(0) }

// counter starts one that refuses to serve unless its state is whole.
func (r *rig) counter(node *midplane.Node) *counter { return r.runCounter(node, new(counter)) }

func (r *rig) firstCounter(node *midplane.Node) *counter {
	return r.runCounter(node, &counter{first: true})
}

func (r *rig) runCounter(node *midplane.Node, c *counter) *counter {
	c.task = r.start(func(ctx context.Context) error { return replica.Run(ctx, node, "counter", c) })
	return c
}

func (r *rig) awaitProtected(c *counter, want bool) {
	r.Helper()
	r.until(fmt.Sprint("protected is ", want), func() bool {
		r.ok(c.failure())
		return c.protected.Load() == want
	})
}

// An incrementer is a counter's client.
type incrementer struct {
	*rig
	*midplane.Sender
	sent uint64
}

func (r *rig) incrementer(node *midplane.Node) *incrementer {
	conn, err := node.Connect(addr("1.1"), "counter")
	r.ok(err)
	return &incrementer{rig: r, Sender: conn}
}

func (i *incrementer) add(count int) (err error) {
	for ; count > 0 && err == nil; count-- {
		i.sent++
		err = i.Send(i.ctx, binary.BigEndian.AppendUint64(nil, i.sent))
	}
	return err
}

// during keeps increments flowing from before a fault until after it.
func (i *incrementer) during(fault func()) {
	var over atomic.Bool
	i.spawn(func() (err error) {
		for more := true; more && err == nil; {
			more = !over.Load()
			err = errors.Join(i.add(500), i.Flush(i.ctx))
		}
		return err
	})
	fault()
	over.Store(true)
	i.join()
}

func (i *incrementer) exact(counters ...*counter) {
	i.Helper()
	flushed := i.Flush(i.ctx)
	for _, c := range counters {
		if i.ok(errors.Join(c.failure(), flushed)); c.count.Load() != i.sent {
			i.Fatalf("the count is %d after %d increments", c.count.Load(), i.sent)
		}
	}
}

func TestAReplicaRecordsTheLargestMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, newMemoryFabric(t))
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.firstCounter(active), r.counter(standby), r.incrementer(card)
	r.awaitProtected(leader, true)
	client.sent++
	largest := make([]byte, midplane.MaxMessage)
	binary.BigEndian.PutUint64(largest, client.sent)
	r.ok(errors.Join(client.Send(r.ctx, largest), client.add(1)))
	r.until("both have the next increment", func() bool {
		r.ok(errors.Join(leader.failure(), follower.failure()))
		return follower.count.Load() == client.sent
	})
	client.exact(leader, follower)
}

func TestAReplicaSaysWhetherItIsProtected(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		leader, client := r.firstCounter(active), r.incrementer(card)
		r.ok(client.add(100))
		client.exact(leader)
		r.awaitProtected(leader, false)
		r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover, `does not have the state of "counter"`)

		var follower *counter
		client.during(func() {
			follower = r.counter(standby)
			r.awaitProtected(leader, true)
		})
		client.exact(leader, follower)

		open := r.shut(&follower.gate)
		r.ok(client.add(1))
		r.fails(client.Flush(r.briefly()), context.DeadlineExceeded)
		open()
		client.exact(leader, follower)

		follower.stop() // while all is idle
		r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover)
		r.awaitProtected(leader, false)
		follower = r.counter(standby)
		r.awaitProtected(leader, true)
		client.exact(leader, follower)
	})
}

func TestAReplicaTakesBackAStandbyThatItGaveUp(t *testing.T) {
	r := daemonRig(t)
	r.config.ExternalArbiter = true
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.firstCounter(active), r.counter(standby), r.incrementer(card)
	r.awaitProtected(leader, true)
	client.during(func() {
		r.ok(r.cut(standby))
		r.awaitProtected(leader, false)
		r.ok(r.restore(standby))
		r.awaitProtected(leader, true)
	})
	client.exact(leader, follower)
}

func TestAReplicaIsExactAcrossSwitchoversAndCrashes(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		leader, follower, client := r.firstCounter(active), r.counter(standby), r.incrementer(card)
		r.awaitProtected(leader, true)
		swap := func() { active, standby, leader, follower = standby, active, follower, leader }
		reboot := func() {
			standby = r.node(standby.Addr().String())
			follower = r.counter(standby)
		}
		client.during(func() {
			for range 3 {
				r.switchOver(active, standby)
				swap()
				r.awaitProtected(follower, false)
				r.awaitProtected(leader, true)
			}
			r.crash(active)
			swap()
			r.awaitRole(active, midplane.Active)
			reboot()
			r.crash(standby) // a second failure, during the recovery
			r.awaitProtected(leader, false)
			reboot()
			r.awaitProtected(leader, true)
			r.crash(active)
			swap()
		})
		client.exact(leader)
	})
}

func TestAReplicaOutlivesDaemons(t *testing.T) {
	r := daemonRig(t)
	active, standby, card := r.pairAndCard()
	first, second := r.share(active), r.share(standby)
	one, two, client := r.firstCounter(r.client(first)), r.counter(r.client(second)), r.incrementer(card)
	r.awaitProtected(one, true)
	client.during(func() {
		r.kill(second)
		r.awaitProtected(one, false)
		r.revive(second)
		r.awaitProtected(one, true)
		r.kill(first)
		r.revive(first)
		r.awaitProtected(two, true)
	})
	client.exact(one, two)
}

// protectedPair returns a replicated counter that has counted to 100.
func (r *rig) protectedPair(active, standby, card *midplane.Node) (leader, follower *counter, client *incrementer) {
	r.Helper()
	leader, follower, client = r.firstCounter(active), r.counter(standby), r.incrementer(card)
	r.awaitProtected(leader, true)
	r.ok(client.add(100))
	client.exact(leader, follower)
	return leader, follower, client
}

func TestAReplicaWithNoStateDoesNotServeUnasked(t *testing.T) {
	r := daemonRig(t)
	active, standby, card := r.pairAndCard()
	_, follower, client := r.protectedPair(active, standby, card)
	follower.stop()
	r.crash(active)
	r.awaitRole(standby, midplane.Active)
	r.ok(client.add(1))
	r.fails(r.counter(standby).wait(), replica.ErrNoState)
	r.fails(client.Flush(r.briefly()), context.DeadlineExceeded)
}

func TestAReplicaThatWasLeftBehindDoesNotServeUnasked(t *testing.T) {
	r := daemonRig(t)
	r.config.ExternalArbiter = true
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.protectedPair(active, standby, card)
	r.ok(r.cut(standby)) // so it never hears that it is dismissed
	r.ok(client.add(100))
	client.exact(leader)
	r.crash(active)
	r.ok(standby.SetRole(midplane.Active))
	r.fails(follower.wait(), replica.ErrStale)
}

func TestARestartedReplicaTakesItsStateBack(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		leader, follower, client := r.protectedPair(active, standby, card)
		client.during(func() {
			leader.stop()
			leader = r.counter(active)
			r.awaitProtected(leader, true)
		})
		client.exact(leader, follower)
	})
}

func TestAReplicaGoesOnAfterASwitchoverThatFailsLate(t *testing.T) {
	r := daemonRig(t)
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.protectedPair(active, standby, card)
	_, err := standby.OnSwitchover(midplane.SwitchoverHooks{Arriving: func(context.Context) error { return errors.New("no") }})
	r.ok(err)
	client.during(func() { r.fails(active.Switchover(r.ctx), midplane.ErrSwitchover) })
	r.awaitProtected(leader, true)
	client.exact(leader, follower)
}

// A sieve is a counter that cannot take a snapshot in.
type sieve struct{ *counter }

var errSieve = errors.New("no room for the state")

func (sieve) Restore(io.Reader) error { return errSieve }

func TestAReplicaGoesOnBesideAStandbyThatKeepsFailing(t *testing.T) {
	r := daemonRig(t)
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.protectedPair(active, standby, card)
	follower.stop()
	restarts := r.start(func(ctx context.Context) error {
		for {
			if err := replica.Run(ctx, standby, "counter", sieve{new(counter)}); !errors.Is(err, errSieve) {
				return err
			}
		}
	})
	r.ok(client.add(100))
	client.exact(leader)
	r.ok(restarts.failure())
}

func TestARestartedReplicaKeepsItsPredecessorsPromise(t *testing.T) {
	r := daemonRig(t)
	r.config.ExternalArbiter = true
	active, standby, card := r.pairAndCard()
	leader, follower, client := r.protectedPair(active, standby, card)
	r.ok(r.cut(standby))
	leader.stop()
	r.until("the link breaks, which is sooner than the promise ends", func() bool { return !r.peer(active, standby.Addr()).Up })

	rebuilt := &counter{first: true}
	rebuilt.count.Store(client.sent)
	r.runCounter(active, rebuilt)
	r.ok(client.add(100))
	client.exact(rebuilt)

	r.ok(standby.SetRole(midplane.Active))
	r.crash(active)
	r.ok(client.add(1)) // which a counter that is behind fails on
	r.fails(follower.wait(), replica.ErrStale)
}
