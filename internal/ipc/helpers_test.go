package ipc

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// stuck is reached only by a test that is.
const stuck = 30 * time.Second

const self wire.Addr = 1<<24 | 1<<8 | 1

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

// alone is the transport of a node with no peers.
type alone struct{}

func (alone) Attach(settings *control.Settings) (*driver.Attachment, error) {
	sleeper := memnet.NewSleeper()
	network := memnet.New(clock.Now, rand.New(rand.NewPCG(1, 0)))
	ctx, cancel := context.WithCancel(context.Background())
	go network.Run(ctx)
	nic := network.Plug(memnet.NICConfig{
		Owner: self, MTU: 1500, SendFrames: settings.SendFrames(), ReceiveFrames: settings.ReceiveFrames(), Fill: 64, Interrupt: sleeper.Interrupt,
	})
	stop := func() error {
		cancel()
		return nil
	}
	return &driver.Attachment{Planes: []engine.Plane{ethernet.New(nic, wire.Ethernet{})}, Sleeper: sleeper, Describe: func(*inspect.Status) {}, Close: stop}, nil
}

type daemon struct {
	*Server
	socket string
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(stuck); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func startDaemon(t testing.TB) daemon {
	node, err := driver.Open(control.Settings{Addr: self, Keys: []wire.Key{{1}}}.WithDefaults(), alone{})
	must(t, err)
	dir, err := os.MkdirTemp("", "midplane") //nolint:usetesting // a test's own may be too long for a socket
	must(t, err)
	d := daemon{NewServer(node), filepath.Join(dir, "socket")}
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: d.socket})
	must(t, err)
	served := make(chan error)
	go func() { served <- d.Serve(context.Background(), l) }()
	t.Cleanup(func() {
		if err := node.Close(); !errors.Is(err, control.ErrLost) { // some tests leave messages that nobody listens to
			must(t, err)
		}
		must(t, errors.Join(<-served, os.Remove(dir)))
	})
	return d
}

func (d daemon) dial(t testing.TB) *Client {
	c, err := Dial(d.socket)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// A rawClient has been greeted, and is bound by no rules.
type rawClient struct {
	*net.UnixConn
	signals, bell *os.File
}

func (c rawClient) Close() error {
	return errors.Join(c.UnixConn.Close(), c.signals.Close(), c.bell.Close())
}

func (d daemon) dialRaw(t testing.TB) rawClient {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.socket})
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(stuck)))
	greeting, err := readReply(conn)
	must(t, err)
	c := rawClient{conn, greeting.files[0], greeting.files[1]}
	t.Cleanup(func() { _ = c.Close() }) // the test may have
	return c
}

func (d daemon) awaitConns(t testing.TB, n int) {
	t.Helper()
	until(t, "the connections have come or gone", func() bool { return len(d.listConns()) == n })
}

// A loop is a client's connection to its own listener.
type loop struct {
	sender   backend.Sender
	receiver backend.Receiver
	producer handle.Producer
	consumer handle.Consumer
}

func connectionSpec(name string) control.SenderSpec {
	spec := control.NewSenderSpec(inspect.Connection, name)
	spec.Target = self
	return spec
}

func newLoop(t testing.TB, c *Client, name string) *loop {
	sender, err := openPlain(c, connectionSpec(name))
	must(t, err)
	receiver, err := c.OpenReceiver(context.Background(), control.ReceiverSpec{Name: name})
	must(t, err)
	inbox := receiver.Inbox()
	l := &loop{sender, receiver, handle.NewProducer(sender.outbox), handle.NewConsumer(inbox.Cursors, inbox.Source, clock.Now)}
	t.Cleanup(l.close)
	return l
}

func (l *loop) close() {
	l.sender.Close()
	l.receiver.Close()
}

// echo passes a message round, and returns what arrived.
func (l *loop) echo(t testing.TB, message string) []byte {
	t.Helper()
	if l.producer.Put([]byte(message)) != nil {
		t.Fatal("the sender takes no message")
	}
	if l.producer.BellRung() {
		l.sender.Kick()
	}
	ctx, cancel := context.WithTimeout(context.Background(), stuck)
	defer cancel()
	must(t, l.receiver.Wait(ctx, l.consumer.Ready))
	data, _, _ := l.consumer.Peek()
	l.consumer.Take(len(data))
	if string(data) != message {
		t.Fatalf("sent %q and got %q", message, data)
	}
	l.consumer.Consume(l.consumer.Position())
	return data
}

// A plainSender keeps no messages, so it ends with its daemon.
type plainSender struct {
	backend.Sender
	outbox ring.Outbox
}

func openPlain(c *Client, spec control.SenderSpec) (s *plainSender, err error) {
	s = new(plainSender)
	s.Sender, err = c.OpenSender(context.Background(), spec, s)
	return s, err
}

func (s *plainSender) Begin(outbox ring.Outbox, _ bool) { s.outbox = outbox }

func (s *plainSender) Backlog(first uint64) (int, uint64) { return 0, first }

func (s *plainSender) Move(ring.Outbox, uint64) (moved, claimed bool) { return false, false }
