package lab_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

const etherType = 0x8888

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func broadcast(from *lab.Cable, size int) []byte {
	frame := slices.Concat(bytes.Repeat([]byte{0xff}, 6), from.MAC(), []byte{etherType >> 8, etherType & 0xff})
	return append(frame, make([]byte, size-len(frame))...)
}

// countTestFrames reads until the cable is quiet. Short of the least that is due,
// it takes a silence for a pause of the machine.
func countTestFrames(t *testing.T, capture *testenv.Capture, least int) (count int) {
	t.Helper()
	defer func() { must(t, capture.Close()) }()
	for end := time.Now().Add(10 * time.Second); ; {
		frames, err := capture.UntilQuiet(100 * time.Millisecond)
		must(t, err)
		count += len(slices.DeleteFunc(frames, func(frame []byte) bool { return binary.BigEndian.Uint16(frame[12:]) != etherType }))
		if count >= least || time.Now().After(end) {
			return count
		}
	}
}

func TestFaults(t *testing.T) {
	const sent = 1000
	type cables struct {
		from, to *lab.Cable
		sender   *lab.Card
	}
	tests := []struct {
		name     string
		fault    func(cables) error
		min, max int
	}{
		{"none", func(cables) error { return nil }, sent, sent},
		{"loss", func(c cables) error { return c.to.SetLoss(0.5) }, 400, 600},
		{"loss lifted", func(c cables) error { return errors.Join(c.to.SetLoss(1), c.to.SetLoss(0)) }, sent, sent},
		{"loss at the sender", func(c cables) error { return c.from.SetLoss(1) }, sent, sent},
		{"blocked", func(c cables) error { return c.to.BlockFrom(c.sender) }, 0, 0},
		{"unblocked", func(c cables) error { return errors.Join(c.to.BlockFrom(c.sender), c.to.UnblockFrom(c.sender)) }, sent, sent},
		{"too long", func(c cables) error { return c.to.DropAbove(999) }, 0, 0},
		{"just short enough", func(c cables) error { return c.from.DropAbove(1000) }, sent, sent},
		{"cut", func(c cables) error { return c.to.Cut() }, 0, 0},
		{"cut silently", func(c cables) error { return c.from.CutSilently() }, 0, 0},
		{"restored", func(c cables) error { return errors.Join(c.from.Cut(), c.from.CutSilently(), c.from.Restore()) }, sent, sent},
		{"other plane cut", func(c cables) error { return c.sender.Cables[1].Cut() }, sent, sent},
		{"recreated", func(c cables) error { return errors.Join(c.from.CutSilently(), c.from.Delete(), c.from.Recreate()) }, sent, sent},
		{"slow uplink", func(c cables) error { return c.from.LimitUplink(5e6) }, 250, sent - 1},
		{"slow downlink", func(c cables) error { return c.to.LimitDownlink(5e6) }, 250, sent - 1},
		{"limits lifted", func(c cables) error {
			return errors.Join(c.from.LimitUplink(5e6), c.to.LimitDownlink(5e6), c.from.LimitUplink(0), c.to.LimitDownlink(0))
		}, sent, sent},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			cards := testenv.Chassis(t, lab.Config{Cards: 2, Planes: 2, Queues: 2}).Cards
			c := cables{from: cards[0].Cables[0], to: cards[1].Cables[0], sender: cards[0]}
			arrivals, err := testenv.Arrivals(c.to)
			must(t, err)
			must(t, test.fault(c))
			must(t, testenv.Inject(c.from, slices.Repeat([][]byte{broadcast(c.from, 1000)}, sent)...))
			if got := countTestFrames(t, arrivals, test.min); got < test.min || got > test.max {
				t.Errorf("%d frames arrived, want %d to %d", got, test.min, test.max)
			}
		})
	}
}

func TestAFloodRepeatsItsFramesUntilToldToEnd(t *testing.T) {
	cable := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0].Cables[0]
	capture, err := testenv.Departures(cable)
	must(t, err)
	const pass = 1500 // more than one system call takes
	sent, err := testenv.Flood(cable, slices.Repeat([][]byte{broadcast(cable, 60)}, pass), func(sent int) bool { return sent < 3*pass })
	must(t, err)
	if got := countTestFrames(t, capture, sent); sent != 3*pass || got != sent {
		t.Errorf("sent %d frames and captured %d, want %d", sent, got, 3*pass)
	}
}

func TestCaptureHoldsOnlyWhatTheCardSent(t *testing.T) {
	cards := testenv.Chassis(t, lab.Config{Cards: 2, MTU: 9000, IPv4: true, NoSegmentationOffload: true}).Cards
	watched, other := cards[0].Cables[0], cards[1].Cables[0]
	must(t, watched.LimitUplink(1e9))
	capture, err := testenv.Departures(watched)
	must(t, err)
	defer func() { must(t, capture.Close()) }()

	want := broadcast(watched, 9014)
	must(t, testenv.Inject(other, broadcast(other, 60)))
	must(t, testenv.Inject(watched, want))
	got, err := capture.Next(5 * time.Second)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("captured %d bytes that differ from the %d sent", len(got), len(want))
	}
	if extra, err := capture.Next(100 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("captured %d more bytes, error %v", len(extra), err)
	}
}

func TestAReaderPastItsTimeoutStillGetsTheFramesThatWait(t *testing.T) {
	cable := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0].Cables[0]
	capture, err := testenv.Departures(cable)
	must(t, err)
	defer func() { must(t, capture.Close()) }()

	const sent = 100
	must(t, testenv.Inject(cable, slices.Repeat([][]byte{broadcast(cable, 60)}, sent)...))
	for got, end := 0, time.Now().Add(10*time.Second); got < sent; {
		frames, err := capture.UntilQuiet(time.Nanosecond)
		if got += len(frames); err != nil || time.Now().After(end) {
			t.Fatalf("read %d frames of %d, and %v", got, sent, err)
		}
	}
}

func TestProcessesRunOnTheirCardAndEndWithTheChassis(t *testing.T) {
	testenv.RequireRoot(t)
	chassis, err := lab.New(lab.Config{Cards: 1, Planes: 2})
	must(t, err)

	var interfaces strings.Builder
	list := exec.CommandContext(t.Context(), "cat", "/proc/self/net/dev")
	list.Stdout = &interfaces
	must(t, chassis.Cards[0].Start(list))
	must(t, list.Wait())
	if got := strings.Count(interfaces.String(), ":"); got != 3 {
		t.Errorf("want lo, eth0 and eth1, got:\n%s", &interfaces)
	}

	sleeper := exec.CommandContext(t.Context(), "sleep", "60")
	must(t, chassis.Cards[0].Start(sleeper))
	must(t, chassis.Close())
	if sleeper.Wait() == nil {
		t.Error("a process outlived the chassis")
	}
}
