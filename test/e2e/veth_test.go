package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/xdp"
)

// fanOut opens a sender, and so many members that each have a subscriber.
func (r *rig) fanOut(count int) (sender *midplane.Node, members []midplane.Addr, subs []*midplane.Receiver) {
	r.Helper()
	nodes := r.lineCards(count + 1)
	for _, node := range nodes[1:] {
		members, subs = append(members, node.Addr()), append(subs, r.subscribe(node))
	}
	return nodes[0], members, subs
}

func (r *rig) lineCards(count int) []*midplane.Node {
	r.Helper()
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("1.%d.1", i+1)
	}
	return r.nodes(addresses...)
}

func TestExactStreamsOverVeth(t *testing.T) {
	for _, count := range []int{1, 3, 8} {
		t.Run(fmt.Sprint(count, " members"), func(t *testing.T) {
			r, _ := overVeth(t, lab.Config{Cards: count + 1})
			sender, members, subs := r.fanOut(count)
			for _, loss := range []float64{0, 0.01, 0.1} {
				r.ok(r.setLoss(loss))
				before := r.status(sender).Counters["repairs"]
				group := r.group(sender, members)
				r.transfer(group.Sender, 1, 10_000, subs...)
				r.ok(group.Close())
				if loss > 0 && r.status(sender).Counters["repairs"] == before {
					t.Errorf("a loss of %v needed no repair", loss)
				}
			}
		})
	}
}

// Not parallel, since it counts the allocations of the whole process.
func TestSendingAndReceivingAllocateNothingPerMessage(t *testing.T) {
	const warm, count = 50_000, 200_000
	r, _ := overVeth(t, lab.Config{Cards: 2})
	sender, members, subs := r.fanOut(1)
	group := r.group(sender, members)
	r.transferSized(fixedSize(64), group.Sender, 1, warm, subs...)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r.transferSized(fixedSize(64), group.Sender, warm+1, warm+count, subs...)
	runtime.ReadMemStats(&after)
	// These messages fill some 9,000 frames, so the bound rules out one for each frame too.
	if allocations := after.Mallocs - before.Mallocs; allocations > count/100 {
		t.Errorf("%d messages made %d allocations", count, allocations)
	}
}

// captured returns the frames that a capture has so far.
func (r *rig) captured(capture *testenv.Capture) [][]byte {
	r.Helper()
	frames, err := capture.UntilQuiet(20 * time.Millisecond)
	r.ok(err)
	return frames
}

func (r *rig) capture(cable *lab.Cable) *testenv.Capture {
	r.Helper()
	capture, err := testenv.Departures(cable)
	r.ok(err)
	r.Cleanup(func() { r.ok(capture.Close()) })
	return capture
}

func (r *rig) header(frame []byte) (h wire.Header) {
	r.Helper()
	_, body, err := wire.StripEthernet(frame)
	r.ok(err)
	_, err = h.Parse(body)
	r.ok(err)
	return h
}

func TestEachMessageCrossesTheSendersPortOnce(t *testing.T) {
	t.Parallel()
	const count, size = 20_000, 64
	for _, loss := range []float64{0, 0.02} {
		t.Run(fmt.Sprint("loss ", loss), func(t *testing.T) {
			r, veth := overVeth(t, lab.Config{Cards: 4})
			sender, members, subs := r.fanOut(3)
			r.ok(r.setLoss(loss))
			capture, group := r.capture(veth.cable(sender)), r.group(sender, members)
			r.transferSized(fixedSize(size), group.Sender, 1, count, subs...)
			r.ok(group.Close())
			counters := r.status(sender).Counters
			r.ok(sender.Close())

			seen := map[wire.Seq]bool{}
			var payload, again uint64
			for _, frame := range r.captured(capture) {
				switch h := r.header(frame); {
				case h.Kind != wire.KindData:
				case seen[h.Seq]:
					again++
				case frame[0]&1 == 0:
					t.Fatalf("a frame first went to %v alone", wire.MAC(frame))
				default:
					seen[h.Seq] = true
					payload += uint64(h.Length) - wire.DataOverhead
				}
			}
			if want := uint64(count * (wire.PrefixSize + size)); payload != want {
				t.Errorf("%d bytes of messages were multicast, want %d", payload, want)
			}
			if uint64(len(seen)) != counters["data_frames_sent"] || again != counters["repairs"] {
				t.Errorf("%d frames went once and %d again, and the counters are %v", len(seen), again, counters)
			}
		})
	}
}

func TestEightSendersOfTheLargestMessageToOneReceiver(t *testing.T) {
	r, _ := overVeth(t, lab.Config{Cards: 9})
	nodes, size := r.lineCards(9), fixedSize(midplane.MaxMessage)
	svc := r.listen(nodes[0])
	for _, node := range nodes[1:] {
		conn := r.connect(node, "1.1")
		r.spawn(func() error { return errors.Join(size.send(r.ctx, conn, 1, 1), conn.Flush(r.ctx)) })
	}
	senders := map[midplane.Addr]bool{}
	for m, err := range svc.Messages(r.ctx) {
		r.ok(errors.Join(err, size.check(m, 1)))
		if senders[m.From] {
			t.Fatalf("the message of %v came twice", m.From)
		}
		if senders[m.From] = true; len(senders) == 8 {
			r.ok(svc.Ack(m))
			break
		}
	}
	r.join()
}

func TestEveryKindOfInterfaceCarriesStreams(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		chassis lab.Config
		node    midplane.Config
	}{
		"generic":     {node: midplane.Config{Mode: xdp.Generic}},
		"native":      {node: midplane.Config{Mode: xdp.Native}},
		"tagged":      {node: midplane.Config{VLAN: 7, EtherType: 0x88b6}},
		"four queues": {chassis: lab.Config{Queues: 4}},
		"jumbo":       {chassis: lab.Config{MTU: 9000}},
		"two planes":  {chassis: lab.Config{Planes: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.chassis.Cards, c.node.Keys = 3, []midplane.Key{midplane.NewKey()}
			r, _ := overVeth(t, c.chassis)
			r.config = c.node
			sender, members, subs := r.fanOut(2)
			r.transfer(r.group(sender, members).Sender, 1, 3000, subs...)
			if got := r.status(sender).Transport; c.node.Mode != xdp.Auto && got != fmt.Sprintf("AF_XDP (%v)", c.node.Mode) {
				t.Errorf("the transport is %q", got)
			}
		})
	}
}

func TestOtherTrafficStillReachesTheKernel(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 2, IPv4: true})
	a, b := r.twoCards()
	socket := func(node *midplane.Node) (conn *net.UDPConn) {
		r.ok(veth.card(node).Do(func() (err error) {
			conn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(veth.cable(node).IP(), 0)))
			return err
		}))
		t.Cleanup(func() { r.ok(conn.Close()) })
		return conn
	}
	from, to := socket(a), socket(b)
	r.during(r.connect(a, "1.2"), r.listen(b), func() {
		_, err := from.WriteTo([]byte("for the kernel"), to.LocalAddr())
		r.ok(errors.Join(err, to.SetReadDeadline(time.Now().Add(testTimeout))))
		buffer := make([]byte, 100)
		if n, err := to.Read(buffer); err != nil || string(buffer[:n]) != "for the kernel" {
			t.Errorf("read %q and %v", buffer[:n], err)
		}
	})
}

func TestOpenSaysWhatTheMachineLacks(t *testing.T) {
	t.Parallel()
	r, veth := overVeth(t, lab.Config{Cards: 1})
	config := midplane.Config{Addr: addr("1.1.1"), Interfaces: []string{"eth0", "absent0"}, Insecure: true}
	_, err := r.open(config)
	r.fails(err, xdp.ErrNoInterface, "absent0", "ip link")

	config.Interfaces = config.Interfaces[:1]
	card := veth.Cards[0]
	open := func() error {
		_, err := midplane.Open(config)
		return err
	}
	r.fails(card.Do(func() error { return withoutCapabilities(open) }), xdp.ErrPrivilege, "CAP_NET_ADMIN")

	r.node("1.2.1") // which shows that neither failure kept the interface
	r.fails(card.Do(open), xdp.ErrBusy, "eth0")
}

// withoutCapabilities calls f with none in effect on the thread, which must be locked.
func withoutCapabilities(f func() error) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var full [2]unix.CapUserData
	if err := unix.Capget(&header, &full[0]); err != nil {
		return err
	}
	none := full
	none[0].Effective, none[1].Effective = 0, 0
	if err := unix.Capset(&header, &none[0]); err != nil {
		return err
	}
	return errors.Join(f(), unix.Capset(&header, &full[0]))
}

// churn uses every kind of handle, and leaves some open with messages in hand.
func (r *rig) churn(a, b *midplane.Node) {
	r.Helper()
	group, sub, conn, svc := r.group(a, addrs("1.1", "1.2")), r.subscribe(b), r.connect(a, "1.2", midplane.WithHoldTime(2*time.Second)), r.listen(b)
	own := r.subscribe(a)
	r.transfer(group.Sender, 1, 3000, sub, own)
	r.send(group.Sender, 3001, 3500)
	r.send(conn, 1, 1000)
	r.hold(sub, 10)
	r.hold(svc, 10)
	r.ok(errors.Join(sub.Close(), svc.Close(), own.Close()))
	r.fails(group.Close(), midplane.ErrLost)
	r.fails(conn.Close(), midplane.ErrLost)
}

func TestClosedHandlesGiveBackTheirFrames(t *testing.T) {
	onEveryBackend(t, func(r *rig) {
		a, b := r.twoCards()
		before := map[*midplane.Node]int{a: r.status(a).FreeFrames, b: r.status(b).FreeFrames}
		r.ok(r.setLoss(0.05))
		r.churn(a, b)
		r.awaitNoStreams(a, b)
		for node, free := range before {
			r.until("the frames are free again", func() bool { return r.status(node).FreeFrames >= free })
		}
	})
}

func openDescriptors(t *testing.T) int {
	time.Sleep(time.Millisecond) // the first timer makes the runtime open two of its own
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

// Not parallel, since it counts what the whole process holds.
func TestAClosedNodeLeavesNothingBehind(t *testing.T) {
	for name, build := range backends {
		goroutines, descriptors := goleak.IgnoreCurrent(), openDescriptors(t)
		t.Run(name, func(t *testing.T) {
			r := newRig(t, build(t))
			active, standby, card := r.pairAndCard()
			_, err := standby.OnSwitchover(midplane.SwitchoverHooks{})
			r.ok(errors.Join(err, active.Switchover(r.ctx)))
			_, err = r.tryNode("1.2.1")
			r.fails(err, midplane.ErrAddressInUse)
			r.subscribe(active)
			r.transfer(r.connect(card, "1.1"), 1, 1000, r.listen(standby))
			r.ok(errors.Join(r.shutDown(card), r.shutDown(active), r.shutDown(standby)))
		})
		goleak.VerifyNone(t, goroutines)
		if now := openDescriptors(t); now > descriptors {
			t.Errorf("%s: %d descriptors were open, and now %d are", name, descriptors, now)
		}
	}
}

func TestAClosedNodeDetachesItsProgram(t *testing.T) {
	t.Parallel()
	r, card := newRig(t, nil), testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	attached := func() bool {
		iface, err := xdp.Inspect("eth0")
		r.ok(err)
		return iface.Program.Ours
	}
	r.ok(card.Do(func() error {
		node, err := midplane.Open(midplane.Config{Addr: addr("1.1.1"), Interfaces: []string{"eth0"}, Insecure: true})
		r.ok(err)
		r.listen(node)
		before := attached()
		if r.ok(node.Close()); !before || attached() {
			t.Errorf("attached while open: %v; once closed: %v", before, attached())
		}
		return nil
	}))
}
