package xdp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

func expectError(t *testing.T, err, want error, mention string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), mention) {
		t.Fatalf("got error %q, want %q that mentions %q", err, want, mention)
	}
}

func TestModeText(t *testing.T) {
	for mode := Auto; mode <= ZeroCopy; mode++ {
		text, err := mode.MarshalText()
		check(t, err)
		var parsed Mode
		if err := parsed.UnmarshalText(text); err != nil || parsed != mode {
			t.Errorf("%q gives %s, %v", text, parsed, err)
		}
	}
	if new(Mode).UnmarshalText([]byte("fast")) == nil {
		t.Error("parsed an unknown mode")
	}
}

func TestAutoChoosesAModeThatWorks(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	// A tap has native XDP but no zero-copy, and a bridge has neither.
	tap := &netlink.Tuntap{Name: "tap0", Mode: netlink.TUNTAP_MODE_TAP}
	bridge := &netlink.Bridge{Name: "br0"}
	for _, device := range []netlink.Link{tap, bridge} {
		check(t, card.Do(func() error { return errors.Join(netlink.LinkAdd(device), netlink.LinkSetUp(device)) }))
	}
	for name, want := range map[string]Mode{"eth0": Generic, "tap0": Native, "br0": Generic} {
		s := open(t, card, Config{Interface: name})
		if s.Mode() != want || s.Pool().FrameSize() != smallChunk {
			t.Errorf("%s: %s mode with frames of %d bytes, want %s", name, s.Mode(), s.Pool().FrameSize(), want)
		}
	}
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	_, err := tryOpen(card, Config{Interface: "eth7"})
	expectError(t, err, ErrNoInterface, "eth7")
	_, err = tryOpen(card, Config{Interface: "lo"})
	expectError(t, err, ErrUnsupported, "Ethernet")
	_, err = tryOpen(card, Config{Mode: ZeroCopy})
	expectError(t, err, ErrUnsupported, "mode auto")
	for _, config := range []Config{{Frames: -1}, {ReceiveFrames: -1}, {VLAN: 4095}, {EtherType: 0x0800}, {EtherType: 100}, {Mode: 9}} {
		if _, err := tryOpen(card, config); err == nil {
			t.Errorf("opened with %+v", config)
		}
	}

	open(t, card, Config{})
	_, err = tryOpen(card, Config{})
	expectError(t, err, ErrBusy, "another midplane process")
}

// withOnly runs f on the card, with all other capabilities out of effect.
func withOnly(t *testing.T, card *lab.Card, capabilities []int, f func()) {
	t.Helper()
	check(t, card.Do(func() error {
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var full [2]unix.CapUserData
		check(t, unix.Capget(&header, &full[0]))
		reduced := full
		reduced[0].Effective, reduced[1].Effective = 0, 0
		for _, capability := range capabilities {
			reduced[capability/32].Effective |= 1 << (capability % 32)
		}
		check(t, unix.Capset(&header, &reduced[0]))
		defer func() { check(t, unix.Capset(&header, &full[0])) }()
		f()
		return nil
	}))
}

// Not parallel, since it lowers a limit of the whole process.
func TestTheDocumentedCapabilitiesAreNeededAndEnough(t *testing.T) {
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: min(1<<20, limit.Max), Max: limit.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()

	needed := []int{unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_IPC_LOCK}
	withOnly(t, card, needed, func() {
		port, err := Open(Config{Interface: "eth0"})
		check(t, err)
		check(t, port.Close())
	})
	for count := range needed {
		withOnly(t, card, needed[:count], func() {
			_, err := Open(Config{Interface: "eth0"})
			expectError(t, err, ErrPrivilege, "CAP_IPC_LOCK")
		})
	}
}

func TestAForeignProgramStays(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	foreign, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "firewall", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()},
	})
	check(t, err)
	defer func() { check(t, foreign.Close()) }()
	ifindex := inspect(t, card).Index
	var attached link.Link
	check(t, card.Do(func() error {
		attached, err = link.AttachXDP(link.XDPOptions{Program: foreign, Interface: ifindex})
		return err
	}))
	defer func() { check(t, attached.Close()) }()

	_, err = tryOpen(card, Config{})
	expectError(t, err, ErrBusy, "firewall")
	if program := inspect(t, card).Program; program.Name != "firewall" || program.Ours || program.Hook != Native {
		t.Errorf("the interface has %+v", program)
	}
}

func TestInspect(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1, MTU: 2000, Queues: 3}).Cards[0]
	s := open(t, card, Config{})
	got := inspect(t, card)
	want := Interface{
		Name: "eth0", Index: got.Index, Driver: "veth", MAC: [6]byte(card.Cables[0].MAC()), MTU: 2000, Queues: 3,
		Up: true, Carrier: true, Program: Program{ID: s.program.ID(), Hook: Generic, Name: "midplane", Ours: true},
	}
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestThePortFollowsItsInterface(t *testing.T) {
	for name, fault := range map[string]struct{ begin, end func(*station) }{
		"down": {
			func(s *station) { configure(s.t, s.card, netlink.LinkSetDown) },
			func(s *station) { configure(s.t, s.card, netlink.LinkSetUp) },
		},
		"deleted": {
			func(s *station) { check(s.t, s.card.Cables[0].Delete()) },
			func(s *station) { check(s.t, s.card.Cables[0].Recreate()) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, mode Mode) {
				a, b := pair(t, lab.Config{}, Config{Mode: mode})
				poller := b.newPoller()
				check(t, b.Join(testGroup))
				b.AnswerProbes(7, 0, forever)
				multicast := a.frame(testGroup, 100, 0)

				for range 2 {
					a.send(multicast)
					eventually(t, "a frame waits in the ring", b.Readable)
					b.queue(multicast, 0)
					fault.begin(b)
					b.awaitCarrier(false)
					b.awaitCompletions(1)
					b.send(multicast)

					sleepUntil(t, poller, true, func() { fault.end(b) }, b.Carrier)
					// The switch may take longer than the card.
					sleepUntil(t, poller, true, func() {
						eventually(t, "frames arrive again", func() bool {
							a.send(multicast)
							return b.Readable()
						})
					}, b.Readable)
					marker := a.frame(testGroup, 200, 0)
					a.send(marker)
					eventually(t, "the ring is drained", func() bool { return len(b.receive()) == len(marker) })

					exchange(a, b)
					b.expectAllFramesFree()
					if mode == Generic {
						expectEcho(a, b, b.MAC())
					}
					if !b.nicAdmits(testGroup) {
						t.Fatal("the NIC's filter was not restored")
					}
				}
				if counters := b.counters(); counters["rebinds"] < 2 || counters["tx_abandoned"] != 4 || b.Err() != nil {
					t.Errorf("error %v, statistics %+v", b.Err(), counters)
				}
			})
		})
	}
}

func TestThePortFollowsAChangeOfQueues(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	near, far := backToBack(t, card, 1)
	s := open(t, card, Config{Interface: near, Mode: Native})
	check(t, s.Join(testGroup))
	check(t, card.Do(func() error { return netlink.LinkDel(&netlink.Veth{Name: near}) }))
	eventually(t, "the port says why it is detached", func() bool { return errors.Is(s.Err(), ErrNoInterface) })

	backToBack(t, card, 3)
	s.awaitCarrier(true)
	frame := s.frame(testGroup, 100, 0)
	sendOnQueue(t, card, far, 2, frame)
	s.expect(frame)
	s.expectAllFramesFree()
}

func TestOpenWaitsForAnInterfaceThatIsDown(t *testing.T) {
	t.Parallel()
	cards := testenv.Chassis(t, lab.Config{Cards: 2}).Cards
	configure(t, cards[1], netlink.LinkSetDown)
	a, b := open(t, cards[0], Config{}), open(t, cards[1], Config{})
	if b.Carrier() || b.Mode() != Generic || b.MTU() != 1500 {
		t.Fatalf("carrier %t, mode %s, MTU %d", b.Carrier(), b.Mode(), b.MTU())
	}
	configure(t, cards[1], netlink.LinkSetUp)
	eventually(t, "frames arrive", func() bool {
		a.send(a.frame(b.MAC(), 100, 0))
		return b.Carrier() && b.Readable()
	})
}

func TestThePortFollowsItsAddress(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	mac := [6]byte{2, 1, 2, 3, 4, 5}
	configure(t, b.card, func(link netlink.Link) error { return netlink.LinkSetHardwareAddr(link, net.HardwareAddr(mac[:])) })
	eventually(t, "the address changes", func() bool { return b.MAC() == mac })
	exchange(a, b)
}

// pinRoot returns a directory of a BPF file system that is mounted nowhere, so
// that whatever is pinned there ends with the test.
func pinRoot(t *testing.T) string {
	t.Helper()
	context, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	check(t, err)
	defer func() { check(t, unix.Close(context)) }()
	check(t, unix.FsconfigCreate(context))
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { check(t, unix.Close(mount)) })
	return fmt.Sprintf("/proc/self/fd/%d/midplane", mount)
}

func TestPortsComeAndGoOnAPinnedProgram(t *testing.T) {
	t.Parallel()
	cards := testenv.Chassis(t, lab.Config{Cards: 2}).Cards
	card, config := cards[1], Config{Interface: "eth0", Mode: Native, PinRoot: pinRoot(t)}
	load := func() error { return card.Do(func() error { return Load(config) }) }
	unload := func() error { return card.Do(func() error { return Unload(config) }) }
	check(t, load())
	check(t, load())
	a := open(t, cards[0], Config{PinRoot: config.PinRoot})

	_, err := tryOpen(card, Config{Mode: Generic, PinRoot: config.PinRoot})
	expectError(t, err, ErrUnsupported, "unload")
	for range 2 {
		b := open(t, card, Config{PinRoot: config.PinRoot})
		_, err := tryOpen(card, config)
		expectError(t, err, ErrBusy, "another midplane process")
		expectError(t, unload(), ErrBusy, "stop it")

		a.send(a.frame(testGroup, 100, 0))
		exchange(a, b)
		if b.Mode() != Native || b.counters()["xdp_not_joined"] != 1 {
			t.Fatalf("mode %s, statistics %+v", b.Mode(), b.counters())
		}
		check(t, b.Join(testGroup)) // which the next port must not inherit
		check(t, b.Close())
		if !inspect(t, card).Program.Ours {
			t.Fatal("the program left with the port")
		}
	}

	// A pin outlives its interface, and must not be in the way of the next.
	check(t, card.Cables[0].Delete())
	check(t, card.Cables[0].Recreate())
	check(t, load())

	check(t, unload())
	check(t, unload())
	left, err := os.ReadDir(config.PinRoot)
	if program := inspect(t, card).Program; program.ID != 0 || len(left) != 0 || err != nil {
		t.Errorf("left behind: program %+v, pins %v (%v)", program, left, err)
	}
}

func TestLoadNeedsABPFFileSystem(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	err := card.Do(func() error { return Load(Config{Interface: "eth0", PinRoot: t.TempDir()}) })
	if err == nil || !strings.Contains(err.Error(), "mount -t bpf") || inspect(t, card).Program.ID != 0 {
		t.Errorf("error %v, program %+v", err, inspect(t, card).Program)
	}
}

// Not parallel, since it counts the descriptors of the whole process.
func TestCloseLeavesNothing(t *testing.T) {
	card := testenv.Chassis(t, lab.Config{Cards: 1, Queues: 2}).Cards[0]
	// A finalizer must not do what Close forgot.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	held := func() string {
		descriptors, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		check(t, err)
		return fmt.Sprintf("%d descriptors, %d rings, %d maps",
			len(descriptors), strings.Count(string(maps), "socket:"), strings.Count(string(maps), "bpf-map"))
	}
	before := held()

	_, err := tryOpen(card, Config{Mode: ZeroCopy})
	expectError(t, err, ErrUnsupported, "zero-copy")
	s := open(t, card, Config{})
	poller, err := NewPoller(s.Port)
	check(t, err)
	check(t, s.Join(testGroup))
	check(t, errors.Join(poller.Close(), s.Close()))

	if after := held(); after != before {
		t.Errorf("%s before, %s after", before, after)
	}
	if inspect(t, card).Program.ID != 0 || s.nicAdmits(testGroup) {
		t.Error("the interface still has the program or its filter")
	}
	eventually(t, "the program is unloaded", func() bool {
		_, _, err := bpf.Identify(s.program.ID())
		return errors.Is(err, os.ErrNotExist)
	})
	if _, err := s.Counters(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Stats after Close: %v", err)
	}
}
