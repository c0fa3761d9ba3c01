package bpf

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/testenv"
)

const (
	drop = 1 + iota
	pass
	transmit
	redirect
)

const (
	ourAddr, ourToken = 0x01020304, 0xa1a2a3a4

	kindData, kindProbe, kindEcho = 1, 5, 6
)

var (
	ourMAC   = [6]byte{2, 0, 0, 0, 0, 1}
	peerMAC  = [6]byte{2, 0, 0, 0, 0, 2}
	joined   = [6]byte{3, 0, 0, 0, 0, 1}
	unjoined = [6]byte{3, 0, 0, 0, 0, 2}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newProgram returns a program that is attached nowhere, with a socket on
// queue 0, and a function that closes the socket.
func newProgram(t *testing.T, config Config) (*Program, func()) {
	t.Helper()
	testenv.RequireRoot(t)
	p, err := New(config)
	check(t, err)
	t.Cleanup(func() { check(t, p.Close()) })
	p.SetMAC(ourMAC)
	p.AnswerProbes(ourAddr, ourToken, math.MaxInt64)
	check(t, p.Join(joined))

	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	closeSocket := sync.OnceFunc(func() { check(t, unix.Close(fd)) })
	t.Cleanup(closeSocket)
	check(t, unix.SetsockoptInt(fd, unix.SOL_XDP, unix.XDP_RX_RING, 1))
	check(t, p.SetSocket(0, fd))
	return p, closeSocket
}

type frame struct {
	to, from      [6]byte
	vlan          uint16
	etherType     uint16
	version, kind byte
	token, target uint32
	cut           int // bytes missing from the header
}

func (f frame) bytes() []byte {
	b := slices.Concat(f.to[:], f.from[:])
	if f.vlan != 0 {
		b = binary.BigEndian.AppendUint16(append(b, 0x81, 0x00), f.vlan)
	}
	b = binary.BigEndian.AppendUint16(b, f.etherType)
	b = append(b, f.version, f.kind, 0, 24, 9, 9, 9, 9)
	b = binary.BigEndian.AppendUint32(b, f.token)
	b = binary.BigEndian.AppendUint32(b, f.target)
	b = binary.BigEndian.AppendUint64(b, 0x1122334455667788)
	return b[:len(b)-f.cut]
}

func probe() frame {
	return frame{to: ourMAC, from: peerMAC, etherType: DefaultEtherType, version: 1, kind: kindProbe, token: ourToken, target: ourAddr}
}

// counts are the counters that are not zero.
type counts map[string]uint64

// expect runs a new program once, and returns the frame as it left it.
func expect(t *testing.T, p *Program, f frame, action uint32, counters counts) []byte {
	t.Helper()
	run := ebpf.RunOptions{Data: f.bytes(), DataOut: make([]byte, 256)}
	got, err := p.objects.Midplane.Run(&run)
	check(t, err)
	counted, err := p.Counters()
	check(t, err)
	maps.DeleteFunc(counted, func(_ string, n uint64) bool { return n == 0 })
	if got != action || !maps.Equal(counted, counters) {
		t.Fatalf("action %d and %+v, want %d and %+v", got, counted, action, counters)
	}
	return run.DataOut
}

func TestVerdicts(t *testing.T) {
	var (
		redirected  = counts{"xdp_redirected": 1}
		passed      = counts{"xdp_passed": 1}
		answered    = counts{"xdp_probes_answered": 1}
		malformed   = counts{"xdp_probes_malformed": 1}
		misdirected = counts{"xdp_probes_misdirected": 1}
	)
	for _, test := range []struct {
		name     string
		config   Config
		change   func(*frame)
		action   uint32
		counters counts
	}{
		{"data", Config{}, func(f *frame) { f.kind = kindData }, redirect, redirected},
		{"echo", Config{}, func(f *frame) { f.kind = kindEcho }, redirect, redirected},
		{"data of another version", Config{}, func(f *frame) { f.kind, f.version = kindData, 9 }, redirect, redirected},
		{"no header", Config{}, func(f *frame) { f.cut = 24 }, redirect, redirected},
		{"joined group", Config{}, func(f *frame) { f.kind, f.to = kindData, joined }, redirect, redirected},
		{"other group", Config{}, func(f *frame) { f.to = unjoined }, drop, counts{"xdp_not_joined": 1}},
		{"other card", Config{}, func(f *frame) { f.to = peerMAC }, drop, counts{"xdp_not_for_us": 1}},

		{"IP", Config{}, func(f *frame) { f.etherType, f.to = unix.ETH_P_IP, unjoined }, pass, passed},
		{"our own EtherType", Config{EtherType: 0x88B6}, func(f *frame) { f.etherType = 0x88B6 }, transmit, answered},
		{"not our own EtherType", Config{EtherType: 0x88B6}, func(*frame) {}, pass, passed},

		{"any VLAN", Config{}, func(f *frame) { f.kind, f.vlan = kindData, 7 }, redirect, redirected},
		{"our VLAN", Config{VLAN: 7}, func(f *frame) { f.kind, f.vlan = kindData, 0xe007 }, redirect, redirected},
		{"stripped tag", Config{VLAN: 7}, func(f *frame) { f.kind = kindData }, redirect, redirected},
		{"other VLAN", Config{VLAN: 7}, func(f *frame) { f.vlan = 8 }, pass, passed},
		{"tagged IP", Config{VLAN: 7}, func(f *frame) { f.vlan, f.etherType = 7, unix.ETH_P_IP }, pass, passed},
		{"half a tag", Config{}, func(f *frame) { f.vlan, f.cut = 7, 26 }, pass, passed},

		{"probe with no token", Config{}, func(f *frame) { f.token = 0 }, transmit, answered},
		{"probe with another token", Config{}, func(f *frame) { f.token++ }, drop, misdirected},
		{"probe for another address", Config{}, func(f *frame) { f.target++ }, drop, misdirected},
		{"probe of another version", Config{}, func(f *frame) { f.version = 2 }, drop, malformed},
		{"probe cut short", Config{}, func(f *frame) { f.cut = 1 }, drop, malformed},
		{"probe from a group", Config{}, func(f *frame) { f.from = joined }, drop, malformed},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			p, _ := newProgram(t, test.config)
			f := probe()
			test.change(&f)
			expect(t, p, f, test.action, test.counters)
		})
	}
}

func TestEchoes(t *testing.T) {
	for _, test := range []struct {
		name                string
		to                  [6]byte
		native              bool
		configured, in, out uint16 // VLANs
	}{
		{name: "unicast", to: ourMAC, native: true},
		{name: "multicast", to: joined},
		{name: "tag kept", to: ourMAC, native: true, configured: 7, in: 0xe007, out: 0xe007},
		{name: "tag restored", to: joined, native: true, configured: 7, out: 7},
		{name: "tag left to the socket buffer", to: ourMAC, configured: 7},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			p, _ := newProgram(t, Config{VLAN: test.configured})
			p.setNative(test.native)
			in, out := probe(), probe()
			in.to, in.vlan = test.to, test.in
			out.to, out.from, out.vlan, out.kind = peerMAC, ourMAC, test.out, kindEcho
			if got := expect(t, p, in, transmit, counts{"xdp_probes_answered": 1}); !bytes.Equal(got, out.bytes()) {
				t.Errorf("got  %x\nwant %x", got, out.bytes())
			}
		})
	}
}

func TestEchoesEndAtTheDeadline(t *testing.T) {
	p, _ := newProgram(t, Config{})
	var clock unix.Timespec
	check(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock))
	now := time.Duration(clock.Nano())

	p.AnswerProbes(ourAddr, ourToken, now+time.Minute)
	expect(t, p, probe(), transmit, counts{"xdp_probes_answered": 1})
	p.AnswerProbes(ourAddr, ourToken, now)
	expect(t, p, probe(), drop, counts{"xdp_probes_answered": 1, "xdp_probes_expired": 1})
	p.AnswerProbes(ourAddr, ourToken, -1)
	expect(t, p, probe(), drop, counts{"xdp_probes_answered": 1, "xdp_probes_expired": 2})
}

func TestEchoesEndWithTheSocket(t *testing.T) {
	p, closeSocket := newProgram(t, Config{})
	closeSocket()
	f := probe()
	expect(t, p, f, drop, counts{"xdp_no_socket": 1})
	f.kind = kindData
	expect(t, p, f, drop, counts{"xdp_no_socket": 2})
}

func TestTheGroupTableIsBounded(t *testing.T) {
	p, _ := newProgram(t, Config{})
	for i := 1; i < 16384; i++ {
		check(t, p.Join([6]byte{3, 1, byte(i >> 8), byte(i)}))
	}
	if p.Join(unjoined) == nil {
		t.Fatal("joined one group too many")
	}
	check(t, p.Leave(joined))
	check(t, p.Join(unjoined))

	f := probe()
	f.to = joined
	expect(t, p, f, drop, counts{"xdp_not_joined": 1})
}
