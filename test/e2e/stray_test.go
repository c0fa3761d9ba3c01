package e2e

import (
	"errors"
	"testing"

	"github.com/midplane-net/midplane"
)

// plainLedger has no snapshots.
func (r *rig) plainLedger(node *midplane.Node, members []midplane.Addr, options ...midplane.Option) *ledger {
	r.Helper()
	l := &ledger{Group: r.group(node, members, options...)}
	ending, err := l.Resumed(r.ctx)
	r.ok(err)
	l.last = ending.Last
	return l
}

// An intrusion uses the name of a group that 1.2.1 mirrors. It returns once the
// mirror has consumed all of it.
type intrusion func(*rig, *midplane.Node)

func strayAsk(r *rig, node *midplane.Node) {
	group := r.group(node, addrs("1.2.1"))
	outcomes, err := group.Ask(r.ctx, nil)
	r.ok(err)
	r.fails(outcomes[0].Err, midplane.ErrNoReply)
	r.ok(group.Close())
}

func strayMessages(r *rig, node *midplane.Node) {
	l := r.plainLedger(node, addrs("1.2.1"))
	r.ok(errors.Join(l.extend(r.ctx, 3), l.Flush(r.ctx), l.Close()))
}

func secondPublisher(r *rig, node *midplane.Node) {
	l := r.ledger(node, addrs("1.2.1"))
	r.ok(errors.Join(l.extend(r.ctx, 3), l.Flush(r.ctx), l.Close()))
}

func (r *rig) untouchedBy(intrude intrusion, c *ledgerCopy, from ...*midplane.Node) {
	r.Helper()
	last, resets := c.last.Load(), c.resets.Load()
	for _, node := range from {
		intrude(r, node)
		if r.ok(c.failure()); c.last.Load() != last || c.resets.Load() != resets {
			r.Fatalf("%v took the mirror from %d entries and %d resets to %d and %d", node.Addr(), last, resets, c.last.Load(), c.resets.Load())
		}
	}
}

// caughtUp demands that a flush leaves nothing for the mirror to do.
func (r *rig) caughtUp(l *ledger, c *ledgerCopy) {
	r.Helper()
	r.ok(errors.Join(l.Flush(r.ctx), c.failure()))
	if !c.synced.Load() || c.last.Load() != l.last {
		r.Fatalf("after a flush the mirror has %d of %d entries", c.last.Load(), l.last)
	}
}

var publishers = map[string]func(*rig, *midplane.Node, []midplane.Addr, ...midplane.Option) *ledger{
	"with snapshots": (*rig).ledger, "plain": (*rig).plainLedger,
}

func TestARequestNeverChangesAMirror(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		for _, publish := range publishers {
			c := r.mirror(card)
			r.untouchedBy(strayAsk, c, active, standby, card)
			l := publish(r, active, addrs("1.2.1"))
			r.ok(l.extend(r.ctx, 10))
			r.caughtUp(l, c)
			r.untouchedBy(strayAsk, c, active, standby, card)
			r.ok(errors.Join(l.extend(r.ctx, 10), l.Close()))
			r.inStep(l, c)
			r.untouchedBy(strayAsk, c, active, standby, card)
			r.resetsAre(c, 1)
			c.stop()
		}
	})
}

func TestAnotherSenderNeverChangesAMirror(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		c, l := r.mirror(card), r.ledger(active, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 10))
		r.caughtUp(l, c)
		r.untouchedBy(strayMessages, c, active, standby, card)
		r.untouchedBy(secondPublisher, c, active, standby, card)
		r.ok(errors.Join(l.extend(r.ctx, 10), l.Close()))
		r.inStep(l, c)
		r.untouchedBy(strayMessages, c, active, standby, card)
		r.untouchedBy(secondPublisher, c, standby, card)
		r.ok(r.cut(active))
		r.awaitRole(standby, midplane.Active)
		r.untouchedBy(strayMessages, c, standby, card)
		r.resetsAre(c, 1)
	})
}

func TestAnotherSenderNeverChangesTheMirrorOfAPlainGroup(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		c, l := r.mirror(card), r.plainLedger(active, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 10))
		r.caughtUp(l, c)
		r.untouchedBy(strayMessages, c, active, standby, card)
		r.ok(errors.Join(l.extend(r.ctx, 10), l.Close()))
		r.inStep(l, c)
		r.untouchedBy(strayMessages, c, standby, card)
		r.resetsAre(c, 1)
	})
}

func TestAStrayThatComesFirstKeepsNoPublisherOut(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b, c := r.threeCards()
		for _, node := range []*midplane.Node{a, c} {
			m, stray := r.mirror(b), r.plainLedger(node, addrs("1.2.1"))
			r.ok(errors.Join(stray.extend(r.ctx, 3), stray.Flush(r.ctx)))
			l := r.ledger(a, addrs("1.2.1"))
			r.ok(errors.Join(l.extend(r.ctx, 10), stray.extend(r.ctx, 3), stray.Flush(r.ctx)))
			r.madeGood(l, m)

			m.stop()
			m = r.mirror(b) // which meets both in midstream
			r.madeGood(l, m)
			r.ok(errors.Join(stray.Close(), l.Close()))
			m.stop()
		}
	})
}

func TestAMirrorFollowsARestartedPublisher(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		for _, publish := range publishers {
			c, old := r.mirror(b), publish(r, a, addrs("1.2.1"))
			r.ok(errors.Join(old.extend(r.ctx, 10), old.Close()))

			resumed := publish(r, a, addrs("1.2.1"), midplane.WithResume())
			r.ok(resumed.extend(r.ctx, 10))
			r.inStep(resumed, c)
			r.resetsAre(c, 1)

			early := publish(r, a, addrs("1.2.1"))
			r.ok(errors.Join(early.extend(r.ctx, 3), early.Flush(r.ctx), resumed.extend(r.ctx, 1), resumed.Close(), early.extend(r.ctx, 3)))
			r.madeGood(early, c)
			r.ok(early.Close())

			late := publish(r, a, addrs("1.2.1"))
			r.ok(late.extend(r.ctx, 2))
			r.madeGood(late, c)
			r.ok(late.Close())
			r.resetsAre(c, 3)
			c.stop()
		}
	})
}

func TestAMirrorFollowsANewActiveThatSendsNothing(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		active, standby, card := r.pairAndCard()
		c, l := r.mirror(card), r.ledger(active, addrs("1.2.1"))
		r.ok(l.extend(r.ctx, 10))
		r.madeGood(l, c)
		r.switchOver(active, standby)
		r.madeGood(r.ledger(standby, addrs("1.2.1")), c)
	})
}
