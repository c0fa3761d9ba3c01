package e2e

import (
	"context"
	"errors"
	"flag"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/control"
)

var callers = flag.Int("callers", 600, "how many short-lived callers to serve")

// servers are the ways for an application to be on a card.
var servers = map[string]func(*rig, *midplane.Node) *midplane.Node{
	"open": func(_ *rig, node *midplane.Node) *midplane.Node { return node },
	"dial": func(r *rig, node *midplane.Node) *midplane.Node { return r.client(r.share(node)) },
}

func (r *rig) streamCount(node *midplane.Node) int {
	r.Helper()
	streams, err := node.Streams()
	r.ok(err)
	return len(streams)
}

// callOnce is a process that makes one call. An impatient one has gone by the
// time of its reply.
func (r *rig) callOnce(near *daemon, service *midplane.Receiver, impatient bool) {
	r.Helper()
	caller, err := midplane.Dial(near.socket)
	r.ok(err)
	conn := r.connect(caller, "1.2", midplane.WithQueueSize(control.MinQueue))
	ctx, leave := context.WithCancel(r.ctx)
	defer leave()
	called := make(chan error, 1)
	go func() { called <- callEcho(ctx, conn, "ping") }()
	m := r.hold(service, 1)[0]
	if impatient {
		r.ok(near.Evict(os.Getpid()))
		r.fails(<-called, nil)
	}
	r.ok(errors.Join(service.Reply(r.ctx, m, m.Data, nil), service.Ack(m)))
	if !impatient {
		r.ok(<-called)
	}
	_ = caller.Close() // an evicted one says so
}

func TestShortLivedCallersLeaveNothingAtTheServer(t *testing.T) {
	const mostStreams = 200
	for name, place := range servers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, newMemoryFabric(t))
			r.ctx = t.Context()
			a, b := r.twoCards()
			near, service := r.share(a), r.listen(place(r, b))
			var warm uint64
			for i := range *callers {
				r.callOnce(near, service, i%4 == 3)
				if i%100 == 0 {
					if here, there := r.streamCount(a), r.streamCount(b); here > mostStreams || there > mostStreams {
						r.Fatalf("after %d callers their card has %d streams, and the server's %d", i, here, there)
					}
				}
				if i == *callers/4 {
					warm = liveHeap()
				}
			}
			const slack = 2 << 20
			grown := int64(liveHeap() - warm)
			if r.Logf("the heap grew by %d KiB", grown>>10); grown > slack {
				r.Fail()
			}
		})
	}
}

const callsAtOnce = 8

func init() {
	clientScripts["call"] = func(ctx context.Context, node *midplane.Node) error {
		conn, err := node.Connect(addr("1.2"), "alarms")
		if err != nil {
			return err
		}
		var calling sync.WaitGroup
		for range callsAtOnce {
			calling.Go(func() { _, _ = conn.Call(ctx, nil) }) // it is stopped before the replies
		}
		calling.Wait()
		return nil
	}
}

func TestAStalledCallerHoldsUpNoOtherReply(t *testing.T) {
	t.Parallel()
	for name, place := range servers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, newMemoryFabric(t))
			a, b := r.twoCards()
			service, stalled := r.listen(place(r, b)), r.clientProcess(r.share(a), "call")
			requests := r.hold(service, callsAtOnce)
			r.ok(stalled.Signal(syscall.SIGSTOP))
			for _, m := range requests {
				r.ok(errors.Join(service.Reply(r.ctx, m, make([]byte, 12<<20), nil), service.Ack(m)))
			}
			r.answer(service, anyMessage)
			r.ok(callEcho(r.ctx, r.connect(a, "1.2"), "ping"))
			r.ok(stalled.Kill())
		})
	}
}

func TestManyLargeRepliesAllArrive(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		conn := r.connect(a, "1.2")
		r.answer(r.listen(b), anyMessage)
		for i := range 48 { // more than may be deferred
			r.spawn(func() error { return callEcho(r.ctx, conn, string(payloadOf(uint64(i), 128<<10))) })
		}
		r.join()
	})
}

func TestAServerThatRepliesAndClosesIsHeard(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	server := r.client(r.share(b))
	conn, service := r.connect(a, "1.2"), r.listen(server)
	r.spawn(func() error { return callEcho(r.ctx, conn, string(payloadOf(1, 2<<20))) })
	m := r.hold(service, 1)[0]
	r.ok(errors.Join(service.Reply(r.ctx, m, m.Data, nil), service.Ack(m), server.Close()))
	r.join()
}
