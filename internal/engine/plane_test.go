package engine_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/memnet"
)

// buses is the transport of a node with a plane on each.
type buses []*engine.Bus

func (buses buses) Attach(settings *control.Settings) (*driver.Attachment, error) {
	sleeper := memnet.NewSleeper()
	attachment := &driver.Attachment{Sleeper: sleeper, Describe: func(*inspect.Status) {}, Close: func() error { return nil }}
	for _, bus := range buses {
		attachment.Planes = append(attachment.Planes, bus.Plug(settings, sleeper.Interrupt))
	}
	return attachment, nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, addr string, planes buses) *midplane.Node {
	t.Helper()
	node, err := midplane.Open(midplane.Config{Addr: midplane.MustParseAddr(addr), Keys: []midplane.Key{{1}}, Transport: planes, SharedFrames: 64})
	check(t, err)
	t.Cleanup(func() { check(t, node.Close()) })
	return node
}

// exchange sends a short and a long message on a connection and on a group.
func exchange(t *testing.T, name string, from, to *midplane.Node) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	listener, err := to.Listen(name)
	check(t, err)
	subscriber, err := to.Subscribe(name)
	check(t, err)
	connection, err := from.Connect(to.Addr(), name)
	check(t, err)
	group, err := from.NewGroup(name, []midplane.Addr{to.Addr()})
	check(t, err)

	for sender, receiver := range map[*midplane.Sender]*midplane.Receiver{connection: listener, group.Sender: subscriber} {
		for _, want := range [][]byte{[]byte("short"), bytes.Repeat([]byte("long"), 10_000)} {
			check(t, sender.Send(ctx, want))
			got := make([]midplane.Message, 1)
			_, err := receiver.Receive(ctx, got)
			if check(t, err); !bytes.Equal(got[0].Data, want) {
				t.Fatalf("got %.20q, want %.20q", got[0].Data, want)
			}
			check(t, receiver.Ack(got[0]))
		}
		check(t, sender.Flush(ctx))
	}
}

func TestAPlaneNeedNotBeEthernet(t *testing.T) {
	t.Parallel()
	plane := buses{{Headroom: 2}}
	a, b := open(t, "1.1.1", plane), open(t, "1.2.1", plane)
	exchange(t, "fib", a, b)
	peers, err := a.Peers()
	if check(t, err); len(peers) != 1 || peers[0].MAC != "slot 2" {
		t.Errorf("the peers are %+v", peers)
	}
}

func TestEachPlaneFramesInItsOwnWay(t *testing.T) {
	t.Parallel()
	planes := buses{{Headroom: 2}, {Headroom: 40}}
	a, b := open(t, "1.1.1", planes), open(t, "1.2.1", planes)
	exchange(t, "both", a, b)
	planes[0].Kill()
	exchange(t, "second", b, a)
}
