package xdp

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"go.uber.org/goleak"

	"github.com/midplane-net/midplane/bpf"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/ring"
)

var (
	_ ethernet.NIC   = (*Port)(nil)
	_ engine.Sleeper = (*Poller)(nil)
)

const (
	patience   = 10 * time.Second
	testFrames = 256
	forever    = time.Duration(math.MaxInt64)

	kindData, kindProbe, kindEcho = 1, 5, 6
)

var testGroup = [6]byte{0x03, 0, 0, 0, 0, 0x42}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A station is a port, with the little of an engine that tests need.
type station struct {
	*Port
	t    testing.TB
	card *lab.Card
}

func tryOpen(card *lab.Card, config Config) (port *Port, err error) {
	if config.Interface == "" {
		config.Interface = "eth0"
	}
	if config.Frames == 0 {
		config.Frames = testFrames
	}
	config.ReceiveFrames = cmp.Or(config.ReceiveFrames, testFrames)
	err = card.Do(func() error {
		port, err = Open(config)
		return err
	})
	return port, err
}

func open(t testing.TB, card *lab.Card, config Config) *station {
	t.Helper()
	port, err := tryOpen(card, config)
	check(t, err)
	t.Cleanup(func() { _ = port.Close() }) // some tests close it themselves
	return &station{port, t, card}
}

// pair returns two stations with a switch between them.
func pair(t testing.TB, fabric lab.Config, config Config) (a, b *station) {
	t.Helper()
	fabric.Cards = 2
	cards := testenv.Chassis(t, fabric).Cards
	a, b = open(t, cards[0], config), open(t, cards[1], config)
	a.awaitCarrier(true)
	b.awaitCarrier(true)
	return a, b
}

// backToBack adds a veth pair with both ends on the card.
func backToBack(t testing.TB, card *lab.Card, queues int) (near, far string) {
	t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = "near", queues, queues
	veth := netlink.NewVeth(attrs)
	veth.PeerName = "far"
	check(t, card.Do(func() error {
		return errors.Join(
			netlink.LinkAdd(veth),
			netlink.LinkSetUp(veth),
			netlink.LinkSetUp(&netlink.Veth{Name: veth.PeerName}),
		)
	}))
	return veth.Name, veth.PeerName
}

func (s *station) awaitCarrier(want bool) {
	s.t.Helper()
	eventually(s.t, "the carrier changes", func() bool { return s.Carrier() == want })
}

func (s *station) counters() map[string]uint64 {
	s.t.Helper()
	counters, err := s.Counters()
	check(s.t, err)
	return counters
}

// configure changes the card's interface.
func configure(t testing.TB, card *lab.Card, change func(netlink.Link) error) {
	t.Helper()
	check(t, card.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return change(link)
	}))
}

func inspect(t testing.TB, card *lab.Card) (iface Interface) {
	t.Helper()
	check(t, card.Do(func() (err error) {
		iface, err = Inspect("eth0")
		return err
	}))
	return iface
}

// frame returns a data frame whose contents depend on its seed.
func (s *station) frame(to [6]byte, size int, seed byte) []byte {
	from := s.MAC()
	frame := binary.BigEndian.AppendUint16(append(to[:], from[:]...), bpf.DefaultEtherType)
	frame = append(frame, 1, kindData)
	for i := len(frame); i < size; i++ {
		frame = append(frame, seed+byte(i%251))
	}
	return frame
}

func (s *station) probe(to [6]byte, target uint32) []byte {
	frame := s.frame(to, minFrameSize, 0)
	frame[15] = kindProbe
	binary.BigEndian.PutUint64(frame[22:], uint64(target)) // after a token of zero
	return frame
}

func tagged(frame []byte, vlan uint16) []byte {
	tag := binary.BigEndian.AppendUint16([]byte{0x81, 0x00}, vlan)
	return bytes.Join([][]byte{frame[:12], tag, frame[12:]}, nil)
}

// queue transmits a frame without kicking.
func (s *station) queue(frame []byte, offset int) {
	s.t.Helper()
	f, ok := s.Pool().Get()
	if !ok {
		s.t.Fatal("the pool is empty")
	}
	copy(s.Pool().Buffer(f)[offset:], frame)
	if s.Transmit([]ring.Packet{{Frame: f, Offset: uint16(offset), Length: uint16(len(frame))}}) != 1 {
		s.t.Fatal("Transmit refused a frame")
	}
}

func (s *station) awaitCompletions(count int) {
	s.t.Helper()
	var frames [7]ring.Frame
	for deadline := time.Now().Add(patience); count > 0; {
		s.Kick()
		for _, f := range frames[:s.Complete(frames[:])] {
			s.Pool().Release(f)
			count--
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%d frames never completed", count)
		}
	}
}

func (s *station) send(frames ...[]byte) {
	s.t.Helper()
	for _, frame := range frames {
		s.queue(frame, 0)
	}
	s.awaitCompletions(len(frames))
}

func (s *station) receive() []byte {
	s.t.Helper()
	var packets [1]ring.Packet
	eventually(s.t, "a frame arrives", func() bool { return s.Receive(packets[:]) == 1 })
	defer s.Pool().Release(packets[0].Frame)
	return bytes.Clone(s.Pool().Bytes(packets[0]))
}

func (s *station) expect(frames ...[]byte) {
	s.t.Helper()
	for i, want := range frames {
		if got := s.receive(); !bytes.Equal(got, want) {
			s.t.Fatalf("frame %d: got %d bytes %.40x, want %d bytes %.40x", i, len(got), got, len(want), want)
		}
	}
}

// expectAllFramesFree holds for a station that has released all it was given.
func (s *station) expectAllFramesFree() {
	s.t.Helper()
	s.Receive(nil) // replaces what was released last
	if pool := s.Pool(); pool.Free() != s.config.Frames || pool.FreeReceiving() != s.config.ReceiveFrames {
		s.t.Fatalf("%d and %d frames are free, want %d and %d", pool.Free(), pool.FreeReceiving(), s.config.Frames, s.config.ReceiveFrames)
	}
}

// exchange checks that frames pass both ways.
func exchange(a, b *station) {
	a.t.Helper()
	out, back := a.frame(b.MAC(), 100, 1), b.frame(a.MAC(), 200, 2)
	a.send(out)
	b.expect(out)
	b.send(back)
	a.expect(back)
}
