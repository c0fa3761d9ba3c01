package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/midplane-net/midplane"
)

// takeAway ends a daemon's Serve, and waits until its client knows.
func (r *rig) takeAway(d *daemon, client *midplane.Node) {
	r.Helper()
	d.stop()
	r.awaitRole(client, midplane.Starting)
}

// bringBack serves the same node again, and waits until its client is back.
func (r *rig) bringBack(d *daemon, client *midplane.Node) *daemon {
	r.Helper()
	d = r.shareAt(d.Node, d.socket)
	r.until("the client is back", func() bool { _, err := client.Status(); return err == nil })
	return d
}

func TestAnAbsentDaemonKeepsNoCallPastItsContext(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	client := r.client(d)
	conn, receiver, back := r.connect(a, "1.2"), r.listen(client), r.connect(client, "1.1")
	r.start(func(ctx context.Context) error { return callEcho(ctx, conn, "held") })
	request := r.hold(receiver, 1)[0]
	r.takeAway(d, client)

	r.fails(receiver.Reply(r.briefly(), request, nil, nil), context.DeadlineExceeded)
	r.fails(client.Mirror(r.briefly(), "fib", new(ledgerCopy)), context.DeadlineExceeded)
	r.ok(back.TrySend(nil))
	r.fails(back.Flush(r.briefly()), context.DeadlineExceeded, "daemon is away")
	r.fails(callEcho(r.briefly(), back, ""), context.DeadlineExceeded)
	for _, open := range []func(context.Context) (any, error){
		func(ctx context.Context) (any, error) { return client.Publish(ctx, "fib") },
		func(ctx context.Context) (any, error) { return client.NewGroupContext(ctx, "fib", nil) },
		func(ctx context.Context) (any, error) { return client.ConnectContext(ctx, a.Addr(), "alarms") },
		func(ctx context.Context) (any, error) { return client.DatagramsContext(ctx, a.Addr(), "alarms") },
		func(ctx context.Context) (any, error) { return client.SubscribeContext(ctx, "fib") },
		func(ctx context.Context) (any, error) { return client.ListenContext(ctx, "fans") },
	} {
		_, err := open(r.briefly())
		r.fails(err, context.DeadlineExceeded, "not back yet")
	}
}

func TestARequestConsumedAfterItsDaemonWentIsStillOpen(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	client := r.client(d)
	conn, receiver := r.connect(a, "1.2"), r.listen(client)
	call := r.start(func(ctx context.Context) error { return callEcho(ctx, conn, "again") })
	request := r.hold(receiver, 1)[0]
	r.takeAway(d, client)
	r.bringBack(d, client)
	r.ok(receiver.Ack(request))
	r.answer(receiver, anyMessage)
	r.ok(call.wait())
}

// Each round that waited for the daemon would use a sixth of the test's time.
func TestAReplicaStopsWhileItsDaemonIsAway(t *testing.T) {
	r := daemonRig(t)
	d := r.share(r.node("1.1.1"))
	client := r.client(d)
	for range 7 {
		c := r.firstCounter(client)
		r.until("it has opened its service, and both ends for beacons", func() bool {
			clients, err := d.Clients()
			r.ok(errors.Join(err, c.failure()))
			return len(clients) == 1 && len(clients[0].Handles) == 3
		})
		r.takeAway(d, client)
		<-r.briefly().Done()
		c.stop()
		r.ok(r.ctx.Err())
		d = r.bringBack(d, client)
	}
}

func TestACriticalApplicationCanBeReleasedWhileItsDaemonIsAway(t *testing.T) {
	r := daemonRig(t)
	active, standby, _ := r.pairAndCard()
	d := r.share(standby)
	client := r.client(d)
	release := r.critical(client)
	r.takeAway(d, client)
	release()
	r.bringBack(d, client)
	r.switchOver(standby, active)
}
