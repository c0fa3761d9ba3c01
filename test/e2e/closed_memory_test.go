package e2e

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/midplane-net/midplane"
)

// The daemon is in this process, so its share counts too. This measures the heap,
// and so runs alone.
func TestClosedHandlesPinNoMemory(t *testing.T) {
	const streams, large, slack = 24, 300 << 10, 128 << 10
	// What an open sender needs is its queue, of which a client and its daemon each have a mapping.
	for backend, queues := range map[string]int{"memory": 512 << 10, "dial": 2 * 512 << 10} {
		for _, kind := range []string{"group", "connection"} {
			t.Run(backend+" "+kind, func(t *testing.T) {
				r := newRig(t, backends[backend](t))
				node := r.node("1.1.1")
				open := func(name string) (*midplane.Sender, *midplane.Receiver) {
					if kind == "group" {
						group, err := node.NewGroup(name, addrs("1.1.1"))
						r.ok(err)
						sub, err := node.Subscribe(name)
						r.ok(err)
						return group.Sender, sub
					}
					conn, err := node.Connect(addr("1.1"), name)
					r.ok(err)
					svc, err := node.Listen(name)
					r.ok(err)
					return conn, svc
				}
				payloadOf(0, large) // whose source is made on first use
				before := int(liveHeap())
				holdsAtMost := func(what string, allowed int) {
					if each := (int(liveHeap()) - before) / streams; each > allowed {
						t.Errorf("with %s closed, each stream holds %d KiB, want at most %d", what, each>>10, allowed>>10)
					}
				}
				senders, receivers := make([]*midplane.Sender, streams), make([]*midplane.Receiver, streams)
				for i := range streams {
					senders[i], receivers[i] = open(fmt.Sprint(i))
					r.transferSized(fixedSize(large), senders[i], 1, 1, receivers[i])
					r.ok(receivers[i].Close())
				}
				holdsAtMost("its receiver", queues+slack)
				for _, sender := range senders {
					r.ok(sender.Close())
				}
				clear(senders)
				holdsAtMost("both ends", slack)
				runtime.KeepAlive(receivers)
			})
		}
	}
}
