package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

const nobody = 65534

// clientScripts are what a child process can do. It prints what happens.
var clientScripts = map[string]func(context.Context, *midplane.Node) error{
	"subscribe": func(ctx context.Context, node *midplane.Node) error {
		receiver, err := node.Subscribe("fib")
		if err != nil {
			return err
		}
		fmt.Println("ready")
		for m, err := range receiver.Messages(ctx) {
			if err != nil {
				fmt.Println(err)
			} else {
				fmt.Println("got", string(m.Data))
			}
		}
		return nil
	},
	"hoard": func(ctx context.Context, node *midplane.Node) error {
		_, listenErr := node.Listen("alarms")
		_, hookErr := node.OnSwitchover(midplane.SwitchoverHooks{Leaving: func(context.Context) error { return errors.New("never") }})
		sender, err := node.Connect(addr("1.2"), "alarms")
		for i := 0; i < 2000 && err == nil; i++ {
			err = sender.Send(ctx, fmt.Appendf(nil, "%0100d", i))
		}
		fmt.Println("ready", errors.Join(listenErr, hookErr, err))
		<-ctx.Done()
		return nil
	},
	"overreach": func(ctx context.Context, node *midplane.Node) error {
		errs := []error{node.Switchover(ctx), node.SetRole(midplane.Standby), node.SetKeys(midplane.NewKey()), node.Evict(os.Getpid())}
		_, err := node.Critical("bgp")
		errs = append(errs, err)
		for _, err := range node.Capture(ctx) {
			errs = append(errs, err)
			break
		}
		fmt.Println("refused", len(slices.DeleteFunc(errs, func(err error) bool { return !errors.Is(err, midplane.ErrPermission) })))
		return nil
	},
}

// TestClientProcess is the main function of the child processes.
func TestClientProcess(t *testing.T) {
	socket, scripts := os.Getenv("MIDPLANE_TEST_SOCKET"), os.Getenv("MIDPLANE_TEST_SCRIPTS")
	if socket == "" {
		return
	}
	if os.Getuid() == 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node, err := midplane.Dial(socket)
	for script := range strings.FieldsSeq(scripts) {
		if err == nil {
			err = clientScripts[script](ctx, node)
		}
	}
	fmt.Println("ended:", err)
}

// A clientProcess runs with no privileges.
type clientProcess struct {
	*os.Process
	rig   *rig
	lines *bufio.Scanner
}

func (r *rig) clientProcess(d *daemon, scripts string) *clientProcess {
	cmd := exec.CommandContext(r.ctx, os.Args[0], "-test.run=^TestClientProcess$")
	cmd.Env, cmd.Stderr = append(os.Environ(), "MIDPLANE_TEST_SOCKET="+d.socket, "MIDPLANE_TEST_SCRIPTS="+scripts), os.Stderr
	out, err := cmd.StdoutPipe()
	r.ok(errors.Join(err, cmd.Start()))
	r.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	return &clientProcess{cmd.Process, r, bufio.NewScanner(out)}
}

func (p *clientProcess) says(phrase string) {
	p.rig.Helper()
	var said []string
	for p.lines.Scan() {
		if said = append(said, p.lines.Text()); strings.Contains(p.lines.Text(), phrase) {
			return
		}
	}
	p.rig.Fatalf("the child said %q, and not %q", said, phrase)
}

func (r *rig) clients(d *daemon) []inspect.Client {
	clients, err := d.Clients()
	r.ok(err)
	return clients
}

func TestCrashedClientIsClearedAway(t *testing.T) {
	r := daemonRig(t)
	r.config.LinkTolerance = 5 * time.Second // for which a stream outlives its process
	active, standby, card := r.pairAndCard()
	d := r.share(active)
	child := r.clientProcess(d, "hoard")
	child.says("ready <nil>")
	handles := []inspect.Handle{{Name: "alarms", Kind: inspect.Connection}, {Name: "alarms", Kind: inspect.Connection, Outgoing: true}}
	if c := r.clients(d); len(c) != 1 || c[0].PID != child.Pid || c[0].Command == "" || !slices.Equal(c[0].Handles, handles) {
		t.Fatalf("the clients are %+v", c)
	}

	r.ok(child.Kill())
	r.until("the daemon has let go", func() bool { return len(r.clients(d)) == 0 })
	if streams, err := d.Streams(); err != nil || len(streams) != 1 || streams[0].QueuedBytes == 0 {
		t.Fatalf("nothing is left to drain in %+v: %v", streams, err)
	}
	receiver := r.listen(card)
	for i := range 2000 {
		m := r.hold(receiver, 1)[0]
		if string(m.Data) != fmt.Sprintf("%0100d", i) {
			t.Fatalf("message %d is %q", m.ID, m.Data)
		}
		r.ok(receiver.Ack(m))
	}
	r.listen(active)
	r.switchOver(active, standby)
}

func TestStoppedSubscriberIsLeftBehindAndTold(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	stopped, others := r.clientProcess(d, "subscribe"), []*clientProcess{r.clientProcess(d, "subscribe"), r.clientProcess(d, "subscribe")}
	all := append(slices.Clip(others), stopped)
	everyone := func(processes []*clientProcess, phrase string) {
		for _, p := range processes {
			p.says(phrase)
		}
	}
	everyone(all, "ready")
	// The card has the last tenth of the stall time to leave the one behind before
	// the sender drops all three. That must outlast a pause of the machine.
	group := r.group(a, addrs("1.2.1"), midplane.WithStallTime(8*time.Second))
	r.sendIDs(group.Sender, 1, 1)
	r.ok(group.Flush(r.ctx))

	r.ok(stopped.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(stopped.Pid, nil, syscall.WUNTRACED, nil)
	r.ok(err)
	r.sendIDs(group.Sender, 2, 2)
	neighbour := r.client(d)
	sender, receiver := r.connect(a, "1.2"), r.listen(neighbour)
	r.sendIDs(sender, 1, 1)
	r.ok(errors.Join(receiver.Ack(r.hold(receiver, 1)[0]), sender.Flush(r.ctx)))
	r.fails(group.Flush(r.ctx), midplane.ErrLost)
	r.sendIDs(group.Sender, 3, 5)
	everyone(others, "got 5")

	r.ok(stopped.Signal(syscall.SIGCONT))
	stopped.says("got 2")
	r.until("it has rejoined", func() bool {
		streams, err := neighbour.Streams()
		r.ok(err)
		return !slices.ContainsFunc(streams, func(s inspect.Stream) bool {
			return slices.ContainsFunc(s.Members, func(m inspect.Member) bool { return !m.Joined })
		})
	})
	r.sendIDs(group.Sender, 6, 6)
	stopped.says("missed messages 3 to 5")
	everyone(all, "got 6")
}

func TestOrdinaryUserCanUseButNotRuleTheNode(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can run a client as another user")
	}
	r := daemonRig(t)
	d := r.share(r.node("1.1.1"))
	child := r.clientProcess(d, "overreach subscribe")
	child.says("refused 6")
	r.sendIDs(r.group(d.Node, addrs("1.1.1")).Sender, 1, 1)
	child.says("got 1")
	if c := r.clients(d); c[0].UID != nobody {
		t.Fatalf("the clients are %+v", c)
	}

	r.ok(os.Chmod(d.socket, 0o660))
	r.clientProcess(d, "").says("ended: " + midplane.ErrPermission.Error())
}

func TestEvictedClientStaysOut(t *testing.T) {
	r := daemonRig(t)
	d := r.share(r.node("1.1.1"))
	child, operator := r.clientProcess(d, "subscribe"), r.client(d)
	child.says("ready")
	r.ok(child.Signal(syscall.SIGSTOP))
	r.ok(operator.Evict(child.Pid))
	if clients, err := operator.Clients(); err != nil || len(clients) != 1 || clients[0].PID != os.Getpid() {
		t.Fatalf("the clients are %+v: %v", clients, err)
	}
	r.fails(operator.Evict(child.Pid), nil, "is no client")
	r.ok(child.Signal(syscall.SIGCONT))
	child.says(midplane.ErrEvicted.Error())

	r.ok(d.Evict(os.Getpid()))
	_, err := operator.Status()
	r.fails(err, midplane.ErrEvicted)
}

func TestCaptureShowsBothDirectionsAndCountsDrops(t *testing.T) {
	r := daemonRig(t)
	r.config = midplane.Config{Insecure: true}
	a, b := r.twoCards()
	sender, receiver := r.connect(a, "1.2"), r.listen(b)
	pass := func(message []byte) {
		r.ok(sender.Send(r.ctx, message))
		r.ok(errors.Join(receiver.Ack(r.hold(receiver, 1)[0]), sender.Flush(r.ctx)))
	}
	pass(nil) // from now on the link has keepalives
	for _, node := range []*midplane.Node{a, r.client(r.share(a))} {
		frames := pullUntil(r, node.Capture(r.ctx))
		frames(func(inspect.Frame) bool { return true })
		pass([]byte("in plain sight"))
		out := frames(func(f inspect.Frame) bool { return bytes.Contains(f.Data, []byte("in plain sight")) })
		in := frames(func(f inspect.Frame) bool { return !f.Outgoing })
		if !out.Outgoing || out.Time.IsZero() || out.Dropped+in.Dropped != 0 {
			t.Fatalf("captured %+v and %+v", out, in)
		}
		if node == a {
			pass(make([]byte, 8<<20))
			frames(func(f inspect.Frame) bool { return f.Dropped > 0 })
		}
	}
}

func TestServeSaysWhyTheNodeStopped(t *testing.T) {
	r := daemonRig(t)
	chassis := r.fabric.(memoryFabric).chassis
	chassis.Block(addr("1.1.1"), addr("1.1.1"))
	served := make(chan error, 2)
	for range cap(served) {
		node := r.node("1.1.1")
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(r.socketDir(), "socket")})
		r.ok(err)
		r.tasks.Go(func() { served <- node.Serve(r.ctx, l) })
	}
	chassis.Heal()
	r.fails(<-served, midplane.ErrAddressInUse)
}

func TestOnlyAnOpenedNodeCanBeServed(t *testing.T) {
	r := daemonRig(t)
	d := r.share(r.node("1.1.1"))
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(r.socketDir(), "socket")})
	r.ok(err)
	r.fails(r.client(d).Serve(r.ctx, l), nil, "cannot be served")
}

func TestASwitchoverOutlastsServeAndHooksComeBackWithTheNext(t *testing.T) {
	r := daemonRig(t)
	r.config.SwitchoverTimeout = testTimeout
	one, two, _ := r.pairAndCard()
	d := r.share(one)
	client, leaving := r.client(d), make(chan struct{}, 1)
	_, err := client.OnSwitchover(midplane.SwitchoverHooks{
		Leaving: func(ctx context.Context) error {
			leaving <- struct{}{}
			<-ctx.Done()
			return nil
		},
		Arriving: func(context.Context) error { return errors.New("the hook is back") },
	})
	r.ok(err)
	switchover := r.start(two.Switchover)
	r.until("the hook runs", func() bool { return len(leaving) > 0 })
	d.stop()
	r.ok(switchover.wait())

	r.shareAt(one, d.socket)
	r.awaitRole(client, midplane.Standby)
	r.fails(two.Switchover(r.ctx), midplane.ErrSwitchover, "the hook is back")
}
