package xdp

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
)

func (s *station) newPoller() *Poller {
	s.t.Helper()
	poller, err := NewPoller(s.Port)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, poller.Close()) })
	return poller
}

// sleepUntil sleeps, as often as it takes, until the condition holds.
func sleepUntil(t *testing.T, poller *Poller, onFrames bool, cause func(), condition func() bool) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for poller.Sleep(onFrames); !condition(); {
			poller.Sleep(onFrames)
		}
	}()
	cause()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatal("Sleep did not return")
	}
}

func expectWake(t *testing.T, poller *Poller, onFrames bool, cause func()) {
	t.Helper()
	sleepUntil(t, poller, onFrames, cause, func() bool { return true })
}

// expectQuiet allows for a few early returns, but not for spinning.
func expectQuiet(t *testing.T, poller *Poller, onFrames bool) {
	t.Helper()
	const nap = 20 * time.Millisecond
	start, returns := time.Now(), 0
	poller.SetAlarm(nap)
	sleepUntil(t, poller, onFrames, func() {}, func() bool {
		returns++
		return time.Since(start) >= nap
	})
	if returns > 10 {
		t.Fatalf("Sleep returned %d times for one alarm", returns)
	}
}

func TestPollerSignalsFireOnce(t *testing.T) {
	t.Parallel()
	poller, err := NewPoller()
	check(t, err)
	defer func() { check(t, poller.Close()) }()

	for _, cause := range []func(){poller.Wake, func() { poller.SetAlarm(0) }} {
		for range 3 {
			expectWake(t, poller, false, cause)
		}
		expectQuiet(t, poller, false)
	}
	poller.Wake()
	expectWake(t, poller, false, func() {})
}

func TestPollerWakesOnFramesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	poller := b.newPoller()
	if _, err := NewPoller(b.Port); err == nil {
		t.Error("a port took a second poller")
	}
	expectWake(t, poller, true, poller.Wake)
	expectQuiet(t, poller, true)
	sleepUntil(t, poller, true, func() { a.send(a.frame(b.MAC(), 100, 0)) }, b.Readable)
	expectQuiet(t, poller, false)
}

func TestPollerWakesOnCarrier(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	poller, cable := a.newPoller(), a.card.Cables[0]
	sleepUntil(t, poller, false, func() { check(t, cable.Cut()) }, func() bool { return !a.Carrier() })

	a.send(slices.Repeat([][]byte{a.frame(b.MAC(), 100, 0)}, 50)...)
	if counters := a.counters(); counters["tx_ebusy"] != 50 {
		t.Errorf("send errors %v, want 50 of EBUSY", counters)
	}
	expectQuiet(t, poller, true)

	sleepUntil(t, poller, true, func() { check(t, cable.Restore()) }, a.Carrier)
	exchange(a, b)
}

func TestPollerSendsWhatKickLeft(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	poller := a.newPoller()
	// A small send buffer and a slow port make sendto answer EAGAIN.
	check(t, unix.SetsockoptInt(a.binding.transmitter.socket.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1))
	check(t, a.card.Cables[0].LimitUplink(20e6))
	frames := slices.Repeat([][]byte{a.frame(b.MAC(), 1514, 0)}, 100)
	for _, frame := range frames {
		a.queue(frame, 0)
	}
	sleepUntil(t, poller, false, func() {
		a.Kick()
		poller.Wake()
	}, a.binding.transmitter.idle)
	a.awaitCompletions(len(frames))
}
