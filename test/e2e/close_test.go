package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

// inMemory is for tests that close nodes themselves, and look at what that returns.
func inMemory(t *testing.T, addresses ...string) (*midplanetest.Chassis, []*midplane.Node) {
	t.Helper()
	t.Parallel()
	chassis := midplanetest.New()
	t.Cleanup(func() { _ = chassis.Close() })
	nodes := make([]*midplane.Node, len(addresses))
	for i, address := range addresses {
		node, err := chassis.Open(midplane.Config{Addr: addr(address)})
		if err != nil {
			t.Fatal(err)
		}
		nodes[i] = node
	}
	return chassis, nodes
}

func TestClosingReportsAnUndeliveredTail(t *testing.T) {
	_, nodes := inMemory(t, "1.1.1", "1.1.2", "1.2.1")
	conn, err := nodes[0].Connect(addr("1.2"), "alarms")
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(conn.Send(t.Context(), []byte("fan")), nodes[0].Switchover(t.Context())); err != nil {
		t.Fatal(err)
	}
	wantFailure(t, conn.Close(), midplane.ErrNotActive, "has not consumed message 1")
	wantFailure(t, nodes[0].Close(), midplane.ErrLost, "alarms", "message 1")
}

func TestAFailedNodeRefusesSends(t *testing.T) {
	chassis, nodes := inMemory(t, "1.1.1")
	chassis.Block(addr("1.1.1"), addr("1.1.1"))
	rival, err := chassis.Open(midplane.Config{Addr: addr("1.1.1")})
	if err != nil {
		t.Fatal(err)
	}
	failed := make(chan *midplane.Sender, 2)
	for _, node := range append(nodes, rival) {
		datagrams, err := node.Datagrams(addr("1.2"), "alarms")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			for _, err := range node.WatchRole(t.Context()) {
				if errors.Is(err, midplane.ErrAddressInUse) {
					failed <- datagrams
				}
			}
		}()
	}
	chassis.Heal()
	loser := <-failed
	wantFailure(t, loser.Send(t.Context(), nil), midplane.ErrAddressInUse)
	wantFailure(t, loser.TrySend(nil), midplane.ErrAddressInUse)
}

func TestACallEndsWhenItsNodeFails(t *testing.T) {
	chassis, nodes := inMemory(t, "1.1.1")
	chassis.Block(addr("1.1.1"), addr("1.1.1"))
	r := newRig(t, nil)
	rival, err := chassis.Open(midplane.Config{Addr: addr("1.1.1")})
	r.ok(err)
	ended := make(chan error, 2)
	for _, node := range append(nodes, rival) {
		conn, receiver := r.connect(node, "1.1.1"), r.listen(node)
		go func() { ended <- callEcho(r.ctx, conn, "held") }()
		r.hold(receiver, 1)
	}
	chassis.Heal()
	err = <-ended
	r.fails(err, midplane.ErrOutcomeUnknown)
	r.fails(err, midplane.ErrAddressInUse)
}

func TestCloseEndsASendThatWaitsBehindAClaim(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		conn, _ := r.connection()
		_, err := conn.Claim(r.ctx, 1)
		r.ok(err)
		sent := make(chan error)
		go func() { sent <- conn.Send(context.Background(), nil) }()
		r.ok(conn.Close())
		r.fails(<-sent, midplane.ErrClosed)
	})
}

func TestOnlyItsOwnAckConsumesAReceivedMessage(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		first, second := r.subscribe(b), r.subscribe(b)
		group := r.group(a, addrs("1.2.1"))
		r.send(group.Sender, 1, 1)
		var batches [2][1]midplane.Message
		for i, sub := range []*midplane.Receiver{first, second} {
			_, err := sub.Receive(r.ctx, batches[i][:])
			r.ok(err)
		}
		r.ok(errors.Join(first.Ack(batches[0][0]), second.Ack(batches[0][0])))
		for _, err := range second.Messages(r.briefly()) {
			r.fails(err, err, "Ack the messages from Receive first")
		}
		r.fails(group.Flush(r.briefly()), context.DeadlineExceeded)
		r.ok(errors.Join(second.Ack(batches[1][0]), group.Flush(r.ctx)))
	})
}
