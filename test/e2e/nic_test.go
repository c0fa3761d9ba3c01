package e2e

import (
	"net"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab"
)

func TestAnActiveThatChangesItsMACKeepsItsRoleAndLinks(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 3})
	active, standby, card := r.pairAndCard()
	r.during(r.connect(card, "1.1"), r.listen(active), func() {
		for i := range byte(3) {
			mac := net.HardwareAddr{2, 1, 2, 3, 4, i}
			r.ok(onInterface(veth.card(active), func(link netlink.Link) error { return netlink.LinkSetHardwareAddr(link, mac) }))
			r.until("the others know", func() bool {
				return r.peer(standby, active.Addr()).MAC == mac.String() && r.peer(card, active.Addr()).MAC == mac.String()
			})
		}
	})
	r.neverActive(standby)
	for _, node := range []*midplane.Node{active, standby, card} {
		r.neverReported(node, inspect.LinkDown)
	}
}

func TestStreamsFollowAChangeOfMTU(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 2})
	a, b := r.twoCards()
	conn, svc := r.connect(a, "1.2"), r.listen(b)
	for i, mtu := range []int{1500, 600, 1500} {
		r.ok(onInterface(veth.card(b), func(link netlink.Link) error { return netlink.LinkSetMTU(link, mtu) }))
		r.until("the sender knows", func() bool { return r.peer(a, b.Addr()).MTU == mtu })
		first := uint64(i*300 + 1)
		r.transfer(conn, first, first+299, svc)
	}
	r.neverReported(a, inspect.MemberDropped, inspect.LinkDown)
}

func TestSendsThatFailWithACarrierAreCountedAndMadeGood(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 2})
	a, b := r.twoCards()
	conn, svc := r.connect(a, "1.2"), r.listen(b)
	r.during(conn, svc, func() {
		r.ok(veth.cable(a).Choke(true))
		r.awaitEvent(a, inspect.LinkDown)
		if plane := r.status(a).Planes[0]; !plane.Carrier || plane.Counters["tx_ebusy"] == 0 {
			t.Errorf("the plane is %+v", plane)
		}
		r.ok(veth.cable(a).Choke(false))
	})
	r.neverReported(a, inspect.CarrierChanged, inspect.MessagesLost)
}
