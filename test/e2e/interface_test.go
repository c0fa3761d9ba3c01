package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab"
)

// onInterface changes a card's first interface, as its operator would.
func onInterface(card *lab.Card, change func(netlink.Link) error) error {
	return card.Do(func() error {
		link, err := netlink.LinkByName(card.Cables[0].Interface())
		if err != nil {
			return err
		}
		return change(link)
	})
}

func (r *rig) neverReported(node *midplane.Node, kinds ...inspect.EventKind) {
	r.Helper()
	if events := r.events(node, kinds...); len(events) > 0 {
		r.Errorf("%v reported %+v", node.Addr(), events)
	}
}

func (r *rig) neverActive(node *midplane.Node) {
	r.Helper()
	for _, event := range r.events(node, inspect.RoleChanged) {
		if event.Role == midplane.Active {
			r.Errorf("%v took the role: %+v", node.Addr(), event)
		}
	}
}

func TestADeafStandbyStaysStandbyAndComesBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ lose, regain func(*lab.Card) error }{
		"down and up": {
			func(card *lab.Card) error { return onInterface(card, netlink.LinkSetDown) },
			func(card *lab.Card) error { return onInterface(card, netlink.LinkSetUp) },
		},
		"deleted and recreated": {
			func(card *lab.Card) error { return card.Cables[0].Delete() },
			func(card *lab.Card) error { return card.Cables[0].Recreate() },
		},
		"cut behind the switch": {
			func(card *lab.Card) error { return card.Cables[0].CutSilently() },
			func(card *lab.Card) error { return card.Cables[0].Restore() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, veth := overVeth(t, lab.Config{Cards: 3})
			active, standby, card := r.pairAndCard()
			conn, svc := r.connect(card, "1.1.2"), r.listen(standby)
			group, sub := r.group(active, addrs("1.1.2")), r.subscribe(standby)
			r.transfer(group.Sender, 1, 10, sub)
			r.during(conn, svc, func() {
				r.ok(c.lose(veth.card(standby)))
				r.awaitEvent(standby, inspect.LinkDown)
				r.ok(c.regain(veth.card(standby)))
			})
			r.until("the member is back", func() bool {
				return r.peer(standby, active.Addr()).Up && memberOf(group.Sender, "1.1.2").Joined
			})
			r.ok(group.Send(r.ctx, mixedSizes.payload(11)))
			r.catchUp(sub, 11, 11)
			r.neverActive(standby)
			if reported := len(r.events(standby, inspect.CarrierChanged)); reported < 2 && !strings.HasPrefix(name, "cut") {
				t.Errorf("the carrier was reported %d times", reported)
			}
		})
	}
}

func TestAShortLossOfCarrierBreaksNothing(t *testing.T) {
	t.Parallel()
	for name, side := range map[string]int{"sender": 0, "member": 1} {
		t.Run(name, func(t *testing.T) {
			r, _ := overVeth(t, lab.Config{Cards: 2})
			nodes := r.lineCards(2)
			r.during(r.group(nodes[0], addrs("1.2")).Sender, r.subscribe(nodes[1]), func() {
				r.ok(r.cut(nodes[side]))
				time.Sleep(300 * time.Millisecond)
				r.ok(r.restore(nodes[side]))
			})
			for _, node := range nodes {
				r.neverReported(node, inspect.LinkDown, inspect.MemberDropped)
			}
		})
	}
}

func TestANodeWithNoCarrierWaitsAndClaimsNothing(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 2})
	active := r.node("1.1.2")
	r.ok(veth.Cards[1].Cables[0].Cut())
	late := r.node("1.1.1")
	if status := r.status(late); status.Role != midplane.Starting || status.Planes[0].Carrier {
		t.Errorf("with no carrier the status is %+v", status)
	}
	conn := r.connect(late, "1.1")
	r.send(conn, 1, 10)
	r.ok(r.restore(late))
	r.awaitRole(late, midplane.Standby)
	r.consume(r.listen(active), 1, 10)
	r.neverActive(late)
}

func TestAPathThatDropsLongFramesIsNamed(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 2})
	a, b := r.twoCards()
	group, sub := r.group(a, addrs("1.2.1")), r.subscribe(b)
	conn, svc := r.connect(a, "1.2", midplane.WithHoldTime(midplane.Forever)), r.listen(b)
	r.ok(veth.cable(b).DropAbove(1400))
	size := fixedSize(5000)
	r.ok(errors.Join(size.send(r.ctx, group.Sender, 1, 1), size.send(r.ctx, conn, 1, 1)))
	r.fails(group.Flush(r.ctx), midplane.ErrLost, "1.2.1", "MTU")
	r.until("the connection names the fault", func() bool {
		return slices.ContainsFunc(r.events(a, inspect.MemberDropped), func(e inspect.Event) bool {
			return e.Stream == "alarms" && strings.Contains(e.Reason, "MTU")
		})
	})

	r.ok(veth.cable(b).DropAbove(0))
	r.ok(size.consume(r.ctx, svc, 1, 1))
	r.gap(sub, 1, 1)
}

func TestCardsWithDifferentMTUsAdapt(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 3, MTU: 3000})
	for i, mtu := range []int{1500, 600} {
		r.ok(onInterface(veth.Cards[i+1], func(link netlink.Link) error { return netlink.LinkSetMTU(link, mtu) }))
	}
	large, middle, small := r.node("1.1.1"), r.node("1.2.1"), r.node("1.3.1")
	group, first, second := r.group(large, addrs("1.2.1")), r.subscribe(middle), r.subscribe(small)
	r.transfer(group.Sender, 1, 1000, first)
	r.ok(group.Add(r.ctx, small.Addr()))
	r.send(group.Sender, 1001, 1050)
	r.gap(second, 1, 1000)
	r.consume(first, 1001, 1050)
	r.consume(second, 1001, 1050)
	r.transfer(r.connect(small, "1.1"), 1, 1000, r.listen(large))
	r.transfer(r.connect(large, "1.3"), 1, 1000, r.listen(small))
}

func TestLosingEitherPlaneChangesNothing(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 3, Planes: 2})
	active, standby, card := r.pairAndCard()
	r.during(r.connect(card, "1.1"), r.listen(active), func() {
		for _, cable := range veth.card(active).Cables {
			r.ok(cable.Cut())
			time.Sleep(1200 * time.Millisecond) // longer than the link tolerance
			r.ok(cable.Restore())
			r.until("both planes are up", func() bool {
				planes := r.status(active).Planes
				return planes[0].Carrier && planes[1].Carrier
			})
		}
	})
	r.neverActive(standby)
	for _, node := range []*midplane.Node{active, standby, card} {
		r.neverReported(node, inspect.LinkDown)
	}
}
