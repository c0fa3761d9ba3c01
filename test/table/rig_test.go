// Package table tests tables on a chassis in memory, as their users have them.
package table

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/test/internal/rig"
)

const name = "fib"

var (
	addr  = midplane.MustParseAddr
	owner = addr("1.1")
)

// These tests mostly wait for timers, so by default more run at once than a small machine has cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler)) // many a reader fails on purpose
	m.Run()
}

// A chassis is that of one test. Its methods end the test if they fail.
type chassis struct {
	*testing.T
	network *midplanetest.Chassis
	ctx     context.Context
	config  midplane.Config // what each node starts from
}

func newChassis(t *testing.T) *chassis {
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	c := &chassis{T: t, network: midplanetest.New(), ctx: ctx}
	t.Cleanup(func() {
		cancel()
		_ = c.network.Close() // many tests leave messages unconsumed
	})
	return c
}

func (c *chassis) ok(err error) {
	c.Helper()
	rig.Must(c, err)
}

func (c *chassis) until(what string, done func() bool) {
	c.Helper()
	rig.Eventually(c, what, done)
}

func (c *chassis) open(at midplane.Addr) *midplane.Node {
	c.Helper()
	config := c.config
	config.Addr = at
	node, err := c.network.Open(config)
	c.ok(err)
	return node
}

// A process runs until it is stopped, or the test ends.
type process struct {
	cancel context.CancelFunc
	wait   func() error
}

func (c *chassis) start(run func(context.Context) error) *process {
	ctx, cancel := context.WithCancel(c.ctx)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	p := &process{cancel, sync.OnceValue(func() error {
		if err := <-ended; ctx.Err() == nil || !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})}
	c.Cleanup(func() { _ = p.stop() }) // a test that cares has asked
	return p
}

func (p *process) stop() error {
	p.cancel()
	return p.wait()
}

// A card is a processor that can lose its power, with or without a daemon.
type card struct {
	*chassis
	addr   midplane.Addr
	node   *midplane.Node
	socket string // of its daemon, if it has one
	daemon *process
}

func (c *chassis) newCard(at midplane.Addr, withDaemon bool) *card {
	k := &card{chassis: c, addr: at}
	if withDaemon {
		k.socket = filepath.Join(rig.TempDir(c), "socket")
	}
	return k
}

func (k *card) boot() {
	node := k.open(k.addr)
	if k.node = node; k.socket != "" {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: k.socket})
		k.ok(err)
		k.daemon = k.start(func(ctx context.Context) error { return node.Serve(ctx, listener) })
	}
}

// crash ends the node and the daemon, but none of its clients.
func (k *card) crash() {
	if k.network.Crash(k.addr); k.daemon != nil {
		_ = k.daemon.stop() // its node has gone
	}
}

// run starts a process of the card.
func (k *card) run(program func(context.Context, *midplane.Node) error) *process {
	node := k.node
	if k.socket == "" {
		return k.start(func(ctx context.Context) error { return program(ctx, node) })
	}
	client, err := midplane.Dial(k.socket)
	k.ok(err)
	var closing sync.WaitGroup
	k.Cleanup(closing.Wait)
	return k.start(func(ctx context.Context) error {
		defer closing.Go(func() { _ = client.Close() }) // what it has not delivered, nobody waits for
		return program(ctx, client)
	})
}
