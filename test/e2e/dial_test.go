package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// A daemon is a node in memory that is served on a socket.
type daemon struct {
	*midplane.Node
	socket string
	stop   func()
}

func daemonRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, newMemoryFabric(t))
}

// socketDir returns a directory that anyone can reach.
func (r *rig) socketDir() string {
	dir, err := os.MkdirTemp("", "midplane") // a test's own is private, and too long for a socket
	r.ok(errors.Join(err, os.Chmod(dir, 0o755)))
	r.Cleanup(func() { r.ok(os.RemoveAll(dir)) })
	return dir
}

func (r *rig) share(node *midplane.Node) *daemon {
	return r.shareAt(node, filepath.Join(r.socketDir(), "socket"))
}

func (r *rig) shareAt(node *midplane.Node, socket string) *daemon {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	r.ok(errors.Join(err, os.Chmod(socket, 0o666)))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- node.Serve(ctx, l) }()
	d := &daemon{node, socket, sync.OnceFunc(func() {
		cancel()
		r.ok(<-served)
	})}
	r.Cleanup(d.stop)
	return d
}

func (r *rig) client(d *daemon) *midplane.Node {
	node, err := midplane.Dial(d.socket)
	r.ok(err)
	r.Cleanup(func() { _ = node.Close() }) // some tests lose messages
	return node
}

func (r *rig) kill(d *daemon) {
	_ = d.Close() // its clients' streams are cut short
	d.stop()
}

func (r *rig) revive(d *daemon) *daemon { return r.shareAt(r.node(d.Addr().String()), d.socket) }

// sendIDs sends messages that are the numbers from first to last.
func (r *rig) sendIDs(s *midplane.Sender, first, last int) {
	r.Helper()
	for i := first; i <= last; i++ {
		r.ok(s.Send(r.ctx, []byte(strconv.Itoa(i))))
	}
}

// pullUntil returns a function that reads on until an item is wanted.
func pullUntil[T any](r *rig, items iter.Seq2[T, error]) func(wanted func(T) bool) T {
	next, stop := iter.Pull2(items)
	r.Cleanup(stop)
	return func(wanted func(T) bool) T {
		r.Helper()
		for {
			item, err, _ := next()
			if r.ok(err); wanted(item) {
				return item
			}
		}
	}
}

func TestDialWithNoDaemonSaysWhatToDo(t *testing.T) {
	_, err := midplane.Dial(filepath.Join(t.TempDir(), "s"))
	wantFailure(t, err, os.ErrNotExist, "midplanectl run")
}

func TestClientHoldsMoreThanItsInboxUnacknowledged(t *testing.T) {
	r := daemonRig(t)
	node := r.client(r.share(r.node("1.1.1")))
	sender, receiver := r.connect(node, "1.1"), r.listen(node)
	var sent [][]byte
	for _, size := range append(slices.Repeat([]int{100 << 10, 0, 7}, 9), midplane.MaxMessage, 1, 300<<10, 300<<10) {
		sent = append(sent, make([]byte, size))
		_, _ = rand.NewChaCha8([32]byte{byte(len(sent))}).Read(sent[len(sent)-1])
	}
	r.spawn(func() (err error) {
		for _, message := range sent {
			err = errors.Join(err, sender.Send(r.ctx, message))
		}
		return errors.Join(err, sender.Flush(r.ctx))
	})
	for batch := range slices.Chunk(sent, 14) {
		held := r.hold(receiver, len(batch))
		for i, m := range held {
			if !bytes.Equal(m.Data, batch[i]) {
				t.Fatalf("message %d of %d bytes is altered", m.ID, len(batch[i]))
			}
		}
		r.ok(receiver.Ack(held[len(held)-1]))
	}
	r.join()
}

func TestListenerOutlivesItsDaemon(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	sender, receiver := r.connect(a, "1.2"), r.listen(r.client(d))
	r.sendIDs(sender, 1, 3)
	r.ok(receiver.Ack(r.hold(receiver, 3)[2]))
	r.ok(sender.Flush(r.ctx))
	r.sendIDs(sender, 4, 5)
	stale := r.hold(receiver, 2)

	r.kill(d)
	r.revive(d)
	again := r.hold(receiver, 2)
	for i, m := range again {
		if want := strconv.Itoa(4 + i); !m.Repeat || string(m.Data) != want || string(stale[i].Data) != want {
			t.Fatalf("after %+v came %+v, want a repeat of %s", stale[i], m, want)
		}
	}
	r.sendIDs(sender, 6, 9)
	rest := r.hold(receiver, 4)
	r.ok(receiver.Ack(stale[1])) // its position means something else by now
	_ = r.names(sender.Flush(r.briefly()), context.DeadlineExceeded, midplane.Shortfall{Addr: b.Addr(), First: 4, Last: 9})
	r.ok(receiver.Ack(rest[3]))
	r.ok(sender.Flush(r.ctx))
}

func TestSubscriberIsToldWhatASlowRestartCost(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	group, receiver := r.group(a, addrs("1.2.1")), r.subscribe(r.client(d))
	r.sendIDs(group.Sender, 1, 1)
	r.ok(receiver.Ack(r.hold(receiver, 1)[0]))
	r.ok(group.Flush(r.ctx))
	r.kill(d)
	r.sendIDs(group.Sender, 2, 3)
	r.awaitDropped(group)
	r.revive(d)
	r.until("the member is back", func() bool { return memberOf(group.Sender, "1.2.1").Joined })
	r.sendIDs(group.Sender, 4, 4)

	_, err := receiver.Receive(r.ctx, make([]midplane.Message, 1))
	if gap, ok := errors.AsType[*midplane.GapError](err); !ok || gap.First > 2 || gap.Last != 3 {
		t.Fatalf("got %v, want a gap over 2 and 3", err)
	}
	if m := r.hold(receiver, 1)[0]; m.ID != 4 {
		t.Fatalf("got message %d after the gap", m.ID)
	}
}

func TestSenderIsToldWhatADaemonThatStaysAwayCost(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(a)
	node := r.client(d)
	brief := midplane.WithHoldTime(200 * time.Millisecond)
	sender, idle, receiver := r.connect(node, "1.2", brief), r.connect(node, "1.2", brief), r.listen(b)
	r.sendIDs(sender, 1, 2)
	r.ok(receiver.Ack(r.hold(receiver, 2)[1]))
	r.ok(sender.Flush(r.ctx))
	r.sendIDs(sender, 3, 5)
	r.hold(receiver, 3)

	r.kill(d)
	lost := r.names(sender.Flush(r.ctx), midplane.ErrDaemonRestarted, midplane.Shortfall{Addr: addr("1.2"), First: 3, Last: 5, Lost: true})
	r.fails(lost, midplane.ErrLost)
	r.fails(sender.Send(r.ctx, nil), midplane.ErrDaemonRestarted)
	r.ok(sender.Forgive(lost))
	r.ok(errors.Join(sender.Flush(r.ctx), sender.Close(), idle.Close()))

	r.spawn(func() error {
		sender, err := node.Connect(addr("1.2"), "alarms") // waits for the daemon
		if err != nil {
			return err
		}
		return sender.Send(r.ctx, []byte("anew"))
	})
	r.revive(d)
	if m := r.hold(receiver, 1)[0]; string(m.Data) != "anew" || !m.NewSender {
		t.Fatalf("got %+v from the new sender", m)
	}
}

func TestWatchesAndHooksOutliveTheDaemon(t *testing.T) {
	r := daemonRig(t)
	nodes := r.nodes("1.1.1", "1.1.2")
	d := r.share(nodes[1])
	node := r.client(d)
	_, err := node.OnSwitchover(midplane.SwitchoverHooks{Arriving: func(context.Context) error { return errors.New("tables are stale") }})
	r.ok(err)
	roles, events := pullUntil(r, node.WatchRole(r.ctx)), pullUntil(r, node.Events(r.ctx, true))
	role := func(want midplane.Role) { roles(func(s midplane.RoleState) bool { return s.Role == want }) }
	var last uint64
	event := func(want inspect.EventKind) {
		events(func(e inspect.Event) bool {
			if e.Seq <= last {
				t.Fatalf("event %+v came after number %d", e, last)
			}
			last = e.Seq
			return e.Kind == want
		})
	}
	role(midplane.Standby)
	event(inspect.RoleChanged)

	r.kill(d)
	role(midplane.Starting)
	event(inspect.DaemonLost)
	_, err = node.Status()
	r.fails(err, midplane.ErrDaemonRestarted)

	r.revive(d)
	role(midplane.Standby)
	event(inspect.DaemonBack)
	event(inspect.RoleChanged)
	r.until("the mates are linked", func() bool { return r.peer(node, addr("1.1.1")).Link == "up" })
	r.fails(node.Switchover(r.ctx), midplane.ErrSwitchover, "tables are stale")
}

func TestClientRefusesADaemonWithAnotherAddress(t *testing.T) {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(a)
	receiver := r.listen(r.client(d))
	d.stop()
	r.shareAt(b, d.socket)
	_, err := receiver.Receive(r.ctx, make([]midplane.Message, 1))
	r.fails(err, nil, "restarted as 1.2.1")
}

func TestCloseRacesWithUse(t *testing.T) {
	r := daemonRig(t)
	d := r.share(r.node("1.1.1"))
	for range 10 {
		node := r.client(d)
		sender, receiver := r.connect(node, "1.1"), r.listen(node)
		r.sendIDs(sender, 1, 1)
		claimed, err := r.connect(node, "1.1").Claim(r.ctx, midplane.MaxClaim)
		r.ok(err)
		r.spawn(func() (err error) {
			for err == nil {
				err = sender.Send(r.ctx, claimed[:100])
			}
			for range 100 {
				if err := sender.Send(r.ctx, nil); !errors.Is(err, midplane.ErrClosed) {
					return fmt.Errorf("a closed sender says %w", err)
				}
			}
			return nil
		})
		r.spawn(func() error {
			for _, err := range receiver.Messages(r.ctx) {
				if err != nil && !errors.Is(err, midplane.ErrClosed) {
					return err
				}
			}
			return nil
		})
		r.until("messages flow", func() bool { return memberOf(sender, "1.1.1").Consumed > 0 })
		r.ok(node.Close())
		r.join()
		clear(claimed)
		r.until("the daemon has let go", func() bool { return len(r.clients(d)) == 0 })
	}
}
