package netconn

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

// These tests mostly wait for timers, so by default more run at once than a small
// machine has cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

var addr = midplane.MustParseAddr

// A rig is one test and its chassis. Its methods end the test if they fail.
type rig struct {
	*testing.T
	*midplanetest.Chassis
	ctx    context.Context // ends only if the test is stuck
	config midplane.Config
}

// newRig has timers that no pause of the machine runs out. A test that needs them sets them.
func newRig(t *testing.T) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	r := &rig{T: t, Chassis: midplanetest.New(), ctx: ctx, config: midplane.Config{LinkTolerance: 5 * time.Second, HangTimeout: 5 * time.Second}}
	t.Cleanup(func() {
		cancel()
		_ = r.Close() // some tests lose messages
	})
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails expects an error that is target, unless that is nil, and has the phrase.
func (r *rig) fails(err, target error, phrase string) {
	r.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), phrase) {
		r.Fatalf("got error %v, want %v that says %q", err, target, phrase)
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for !condition() {
		select {
		case <-r.ctx.Done():
			r.Fatalf("gave up waiting until %s", what)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (r *rig) node(address string) *midplane.Node {
	r.Helper()
	config := r.config
	config.Addr = addr(address)
	node, err := r.Open(config)
	r.ok(err)
	return node
}

// A daemon is a node that serves one client.
type daemon struct {
	*rig
	address, socket string
	stop            func()
	server, client  *midplane.Node
}

func (r *rig) daemon(address string) *daemon {
	dir, err := os.MkdirTemp("", "netconn") // a test's own is too long a path for a socket
	r.ok(err)
	d := &daemon{rig: r, address: address, socket: filepath.Join(dir, "socket")}
	d.start()
	d.client, err = midplane.Dial(d.socket)
	r.ok(err)
	r.Cleanup(func() {
		_ = d.client.Close() // some tests lose messages
		d.stop()
		r.ok(os.RemoveAll(dir))
	})
	return d
}

func (d *daemon) start() {
	node := d.node(d.address)
	d.server = node
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: d.socket})
	d.ok(err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { _ = node.Serve(ctx, socket) }) // a client that is not served says so
	d.stop = func() {
		cancel()
		serving.Wait()
		_ = node.Close() // its clients have their messages
	}
}

func (d *daemon) restart() {
	d.stop()
	d.start()
}

// kill is restart with no word to the other cards.
func (d *daemon) kill() {
	d.Cut(addr(d.address))
	d.restart()
}

// either runs a test on embedded nodes, and on clients of daemons.
func either(t *testing.T, test func(r *rig, open func(address string) *midplane.Node)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		r := newRig(t)
		test(r, r.node)
	})
	t.Run("daemon", func(t *testing.T) {
		r := newRig(t)
		test(r, func(address string) *midplane.Node { return r.daemon(address).client })
	})
}

// own closes c before the nodes, or once the test is stuck.
func (r *rig) own(c io.Closer) {
	closeOnce := sync.OnceFunc(func() { _ = c.Close() }) // the test may have
	context.AfterFunc(r.ctx, closeOnce)
	r.Cleanup(closeOnce)
}

const service = "service"

func (r *rig) listen(node *midplane.Node, options ...midplane.ReceiverOption) net.Listener {
	r.Helper()
	l, err := Listen(r.ctx, node, service, options...)
	r.ok(err)
	r.own(l)
	return l
}

func (r *rig) dial(from *midplane.Node, to string) *Conn {
	r.Helper()
	c, err := Dial(r.ctx, from, addr(to), service)
	r.ok(err)
	r.own(c)
	return c
}

func (r *rig) pair(from *midplane.Node, to string, l net.Listener) (client, server *Conn) {
	r.Helper()
	client = r.dial(from, to)
	accepted, err := l.Accept()
	r.ok(err)
	r.own(accepted)
	return client, accepted.(*Conn)
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func (r *rig) write(c *Conn, b []byte) {
	r.Helper()
	_, err := c.Write(b)
	r.ok(err)
}

// rest reads to the end, expects those bytes, and returns the error unless that is EOF.
func (r *rig) rest(c io.Reader, want []byte) error {
	r.Helper()
	got, err := io.ReadAll(c)
	if !bytes.Equal(got, want) {
		r.Fatalf("read %d bytes that are not the %d written, and then %v", len(got), len(want), err)
	}
	return err
}

// talk passes a word each way.
func (r *rig) talk(a, b *Conn) {
	r.Helper()
	for range 2 {
		r.write(a, []byte("word"))
		got := make([]byte, 4)
		if _, err := io.ReadFull(b, got); err != nil || string(got) != "word" {
			r.Fatalf("read %q, %v", got, err)
		}
		a, b = b, a
	}
}
