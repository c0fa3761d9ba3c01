package xdp

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

func TestProbesAreEchoed(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	check(t, b.Join(testGroup))
	b.AnswerProbes(7, 0, forever)
	expectEcho(a, b, b.MAC())
	expectEcho(a, b, testGroup)
	if b.Readable() {
		t.Error("a probe reached the socket")
	}

	b.AnswerProbes(7, 0, 1)
	a.send(a.probe(b.MAC(), 7))
	eventually(t, "the probe is counted", func() bool { return b.counters()["xdp_probes_expired"] == 1 })
}

func echoOf(probe []byte, from [6]byte) []byte {
	echo := slices.Concat(probe[6:12], from[:], probe[12:])
	echo[15] = kindEcho
	return echo
}

func expectEcho(prober, target *station, to [6]byte) {
	prober.t.Helper()
	probe := prober.probe(to, 7)
	prober.send(probe)
	prober.expect(echoOf(probe, target.MAC()))
}

func TestEchoesStayOnTheVLAN(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode Mode) {
		const vlan = 100
		cards := testenv.Chassis(t, lab.Config{Cards: 1}).Cards
		near, far := backToBack(t, cards[0], 1)
		// The prober is native so that a native echo finds its ring served.
		prober := open(t, cards[0], Config{Interface: near, Mode: Native, VLAN: vlan})
		target := open(t, cards[0], Config{Interface: far, Mode: mode, VLAN: vlan})
		prober.awaitCarrier(true)
		target.AnswerProbes(7, 0, forever)

		probe := prober.probe(target.MAC(), 7)
		want := tagged(echoOf(probe, target.MAC()), vlan)
		prober.send(tagged(probe, vlan))
		prober.expect(want)
		if mode == Native {
			prober.send(probe) // as if the NIC had stripped the tag
			prober.expect(want)
		}
	})
}

// The switch carries a tag beside its frame, where no XDP program sees it. Only
// a packet socket can tell that it came back.
func TestGenericEchoesKeepAStrippedTag(t *testing.T) {
	t.Parallel()
	const vlan = 100
	a, b := pair(t, lab.Config{}, Config{VLAN: vlan})
	b.AnswerProbes(7, 0, forever)
	probe := a.probe(b.MAC(), 7)
	check(t, a.Close())

	var fd int
	check(t, a.card.Do(func() (err error) {
		all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, int(all))
		return err
	}))
	defer func() { check(t, unix.Close(fd)) }()
	check(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	check(t, testenv.Inject(a.card.Cables[0], tagged(probe, vlan)))

	frame, control := make([]byte, 128), make([]byte, 64)
	eventually(t, "the echo arrives", func() bool {
		n, _, _, _, err := unix.Recvmsg(fd, frame, control, 0)
		return err == nil && slices.Equal(frame[:n], echoOf(probe, b.MAC()))
	})
	var details unix.TpacketAuxdata
	_, err := binary.Decode(control[unix.CmsgLen(0):], binary.NativeEndian, &details)
	check(t, err)
	if details.Vlan_tci != vlan {
		t.Errorf("the echo came on VLAN %d, want %d", details.Vlan_tci, vlan)
	}
}
