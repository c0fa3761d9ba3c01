package xdp

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/ring"
)

func inEachMode(t *testing.T, test func(*testing.T, Mode)) {
	t.Parallel()
	for _, mode := range []Mode{Generic, Native} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

func TestFramesArriveIntactAsTheRingsWrap(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode Mode) {
		a, b := pair(t, lab.Config{}, Config{Mode: mode})
		if a.Mode() != mode || a.MTU() != 1500 || a.Pool().FrameSize() != smallChunk {
			t.Fatalf("mode %s, MTU %d, frames of %d bytes", a.Mode(), a.MTU(), a.Pool().FrameSize())
		}
		for round := range 50 {
			var frames [][]byte
			for i := range 100 {
				frames = append(frames, a.frame(b.MAC(), 1514-i*14, byte(round)))
			}
			a.send(frames...)
			b.expect(frames...)
		}
		a.expectAllFramesFree()
		b.expectAllFramesFree()
	})
}

func TestJumboFramesAreContiguous(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode Mode) {
		a, b := pair(t, lab.Config{MTU: 9000}, Config{Mode: mode})
		if a.MTU() != 9000 {
			t.Fatalf("MTU %d", a.MTU())
		}
		for round := range 150 {
			for _, size := range []int{60, 3840, 3841, 4096, 4097, 7680, 8193, 9014} {
				frame := a.frame(b.MAC(), size, byte(round))
				a.queue(frame, round%2*unix.XDP_PACKET_HEADROOM)
				a.awaitCompletions(1)
				b.expect(frame)
			}
		}
		a.expectAllFramesFree()
		b.expectAllFramesFree()
	})
}

func TestFramesBeyondTheMTUAtOpenAreCounted(t *testing.T) {
	for _, mtu := range []int{1500, 5000} {
		t.Run(fmt.Sprint(mtu), func(t *testing.T) {
			t.Parallel()
			cards := testenv.Chassis(t, lab.Config{Cards: 2, MTU: 9000}).Cards
			configure(t, cards[1], func(link netlink.Link) error { return netlink.LinkSetMTU(link, mtu) })
			a, b := open(t, cards[0], Config{}), open(t, cards[1], Config{})
			configure(t, cards[1], func(link netlink.Link) error { return netlink.LinkSetMTU(link, 9000) })
			eventually(t, "the MTU is what a frame holds", func() bool { return b.MTU() == b.Pool().FrameSize()-frameOverhead })

			fits := a.frame(b.MAC(), b.MTU()+14, 0)
			a.send(a.frame(b.MAC(), 9014, 0), fits)
			b.expect(fits)
			if dropped := b.counters()["rx_dropped"]; dropped != 1 {
				t.Errorf("%d frames counted as dropped, want 1", dropped)
			}
			b.expectAllFramesFree()
		})
	}
}

func TestShortFramesArePaddedWithZeros(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	long, short := a.frame(b.MAC(), 100, 7), a.frame(b.MAC(), 20, 7)
	a.send(long)
	a.send(short) // from the same frame of the pool
	b.expect(long, append(short, make([]byte, 40)...))
}

func TestEveryQueueIsServed(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode Mode) {
		const queues = 4
		cards := testenv.Chassis(t, lab.Config{Cards: 1}).Cards
		near, far := backToBack(t, cards[0], queues)
		s := open(t, cards[0], Config{Interface: near, Mode: mode})
		s.awaitCarrier(true)
		check(t, s.Join(testGroup))

		for queue := range queues {
			frame := s.frame(testGroup, 100, byte(queue))
			sendOnQueue(t, cards[0], far, queue, frame)
			eventually(t, "the port is readable", s.Readable)
			s.expect(frame)
		}
		for queue := range queues {
			if count := s.binding.receivers[queue].arrived.cursor; mode == Native && count != 1 {
				t.Errorf("%d frames came on queue %d, want 1", count, queue)
			}
		}
		s.expectAllFramesFree()
		check(t, cards[0].Do(func() error {
			link, err := netlink.LinkByName(near)
			if err == nil && (link.Attrs().Promisc != 0 || link.Attrs().Allmulti != 0 || !s.nicAdmits(testGroup)) {
				t.Errorf("the NIC does not filter by the group's address: %+v", link.Attrs())
			}
			return err
		}))
	})
}

// sendOnQueue relies on veth receiving on the queue that its peer sent on,
// which it does only in native mode.
func sendOnQueue(t *testing.T, card *lab.Card, name string, queue int, frame []byte) {
	t.Helper()
	m, err := newUMEM(1, 0, 0, 1500, Generic)
	check(t, err)
	defer func() { check(t, m.close()) }()
	check(t, card.Do(func() error {
		iface, err := Inspect(name)
		check(t, err)
		s, err := openSocket()
		check(t, err)
		var sender transmitter
		check(t, s.register(m))
		_, err = s.fillRing(1)
		check(t, err)
		check(t, sender.open(s, s, m, false))
		check(t, s.bind(&unix.SockaddrXDP{Flags: unix.XDP_COPY, Ifindex: uint32(iface.Index), QueueID: uint32(queue)}))
		sender.transmit([]ring.Packet{{Length: uint16(copy(m.memory, frame))}})
		sender.flush(new(errnoCounts))
		return s.close()
	}))
}

func (s *station) nicAdmits(group [6]byte) (admits bool) {
	s.t.Helper()
	check(s.t, s.card.Do(func() error {
		table, err := os.ReadFile("/proc/thread-self/net/dev_mcast")
		admits = strings.Contains(string(table), fmt.Sprintf("%x", group))
		return err
	}))
	return admits
}

func TestJoinOpensBothFilters(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	frame := a.frame(testGroup, 100, 0)
	expectDropped := func(total uint64) {
		t.Helper()
		a.send(frame)
		eventually(t, "the frame is counted", func() bool { return b.counters()["xdp_not_joined"] == total })
		if b.Readable() || b.nicAdmits(testGroup) {
			t.Fatal("a filter is open")
		}
	}
	expectDropped(1)

	check(t, b.Join(testGroup))
	check(t, b.Join(testGroup))
	check(t, b.Leave(testGroup))
	a.send(frame)
	b.expect(frame)
	if !b.nicAdmits(testGroup) {
		t.Fatal("the NIC's filter is closed")
	}

	check(t, b.Leave(testGroup))
	expectDropped(2)
	if b.Join(a.MAC()) == nil {
		t.Error("joined a unicast address")
	}
}

func TestOtherTrafficReachesTheKernel(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode Mode) {
		a, b := pair(t, lab.Config{IPv4: true}, Config{Mode: mode})
		var listener *net.UDPConn
		check(t, b.card.Do(func() (err error) {
			listener, err = net.ListenUDP("udp4", &net.UDPAddr{IP: b.card.Cables[0].IP().AsSlice()})
			return err
		}))
		defer func() { check(t, listener.Close()) }()
		check(t, a.card.Do(func() error {
			conn, err := net.Dial("udp4", listener.LocalAddr().String())
			if err != nil {
				return err
			}
			_, err = conn.Write([]byte("hello"))
			return errors.Join(err, conn.Close())
		}))
		check(t, listener.SetDeadline(time.Now().Add(patience)))
		_, err := listener.Read(make([]byte, 5))
		check(t, err)
	})
}

func TestTaggedFramesCrossTheSwitch(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{VLAN: 100})
	frame := a.frame(b.MAC(), 1514, 0)
	a.send(tagged(frame, 100))
	if got := b.receive(); !bytes.Equal(got, frame) && !bytes.Equal(got, tagged(frame, 100)) {
		t.Fatalf("got %.40x, want %.40x with or without a tag", got, frame)
	}
}

func TestReceptionReturnsAfterTheFillRingEmpties(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	poller := b.newPoller()
	burst := slices.Repeat([][]byte{a.frame(b.MAC(), 100, 0)}, 64)

	// Hold every frame for receiving, which is more than a caller may.
	var held []ring.Packet
	packets := make([]ring.Packet, len(burst))
	eventually(t, "the pool is spent", func() bool {
		a.send(burst...)
		held = append(held, packets[:b.Receive(packets)]...)
		return len(held) == b.Pool().Size()-testFrames
	})
	before := b.counters()["rx_dropped"]
	a.send(burst[0])
	eventually(t, "the drop is counted", func() bool { return b.counters()["rx_dropped"] > before })

	reply := b.frame(a.MAC(), 100, 1) // sending has frames of its own
	b.send(reply)
	a.expect(reply)

	for _, packet := range held {
		b.Pool().Release(packet.Frame)
	}
	for range 3 {
		expectWake(t, poller, true, func() {}) // or nobody would call Receive
	}
	b.expectAllFramesFree()
	exchange(a, b)
}

func TestTransmitStopsAtAFullRing(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{Frames: transmitDepth + 1})
	packets := make([]ring.Packet, transmitDepth+1)
	for i := range packets {
		f, _ := a.Pool().Get()
		packets[i] = ring.Packet{Frame: f, Length: uint16(copy(a.Pool().Buffer(f), a.frame(testGroup, 60, 0)))}
	}
	if n := a.Transmit(packets); n != transmitDepth {
		t.Fatalf("queued %d frames, want %d", n, transmitDepth)
	}
	a.awaitCompletions(transmitDepth)
	a.Pool().Release(packets[transmitDepth].Frame)
	a.expectAllFramesFree()
	exchange(a, b)
}

func TestConcurrentKicksLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const senders, each = 4, 100
	a, b := pair(t, lab.Config{}, Config{Frames: senders * each})
	frame := a.frame(b.MAC(), 100, 0)
	var engineLock sync.Mutex
	var group sync.WaitGroup
	for range senders {
		group.Go(func() {
			for range each {
				engineLock.Lock()
				a.queue(frame, 0)
				engineLock.Unlock()
				a.Kick()
				a.Readable()
			}
		})
	}
	group.Wait()
	if !a.binding.transmitter.idle() && !a.backlogged.Load() {
		t.Fatal("frames are queued, and nobody knows")
	}
	a.awaitCompletions(senders * each)
	b.expect(slices.Repeat([][]byte{frame}, senders*each)...)
}

// Not parallel, since allocations are counted across the process.
func TestTheHotPathDoesNotAllocate(t *testing.T) {
	a, b := pair(t, lab.Config{}, Config{})
	poller := b.newPoller()
	f, _ := a.Pool().Get()
	out := []ring.Packet{{Frame: f, Length: uint16(copy(a.Pool().Buffer(f), a.frame(b.MAC(), 100, 0)))}}
	in, done := make([]ring.Packet, 1), make([]ring.Frame, 1)
	allocations := testing.AllocsPerRun(500, func() {
		a.Transmit(out)
		for a.Complete(done) == 0 {
			a.Kick()
		}
		for b.Receive(in) == 0 {
			poller.Sleep(true)
		}
		b.Pool().Release(in[0].Frame)
		b.AnswerProbes(1, 2, 3)
		poller.SetAlarm(patience)
		poller.Wake()
		poller.Sleep(true)
	})
	if allocations != 0 {
		t.Errorf("%v allocations per frame", allocations)
	}
}
