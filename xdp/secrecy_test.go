package xdp

import (
	"bytes"
	"slices"
	"testing"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/ring"
)

// sendingFrames returns every frame that the station could now send from.
func (s *station) sendingFrames() (frames []ring.Frame) {
	for frame, ok := s.Pool().Get(); ok; frame, ok = s.Pool().Get() {
		frames = append(frames, frame)
	}
	for _, frame := range frames {
		s.Pool().Release(frame)
	}
	return frames
}

func TestNoFrameIsBothReceivedIntoAndSentFrom(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	secret := a.frame(b.MAC(), 200, 7)
	burst := slices.Repeat([][]byte{secret}, 64)
	for range 2 * b.Pool().Size() / len(burst) { // twice around the fill ring
		a.send(burst...)
		b.expect(burst...)
		b.send(b.frame(testGroup, 60, 0))
	}
	for _, frame := range b.sendingFrames() {
		if bytes.Contains(b.Pool().Buffer(frame), secret) {
			t.Fatalf("frame %d is for sending, and holds what was received", frame)
		}
	}
}

func TestAReceivedFrameCannotBeTransmitted(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	a.send(a.frame(b.MAC(), 100, 0))
	packets := make([]ring.Packet, 1)
	eventually(t, "a frame arrives", func() bool { return b.Receive(packets) == 1 })
	defer func() {
		if recover() == nil {
			t.Error("it was queued")
		}
	}()
	b.Transmit(packets)
}

// Not parallel, so that no other test takes the memory in between.
func TestALateWriteToAClosedPortCannotReachWhatTheNextSendsFrom(t *testing.T) {
	closed, err := newUMEM(3, 0, 9, 1500, Native)
	check(t, err)
	message := closed.pool.Buffer(closed.receivingFrames()[0])
	check(t, closed.close())

	for _, sending := range []int{9, 3} {
		next, err := newUMEM(sending, 0, 12-sending, 1500, Native)
		check(t, err)
		copy(message, "secret")
		if bytes.Contains(next.memory[:sending*next.frameSize], []byte("secret")) {
			t.Errorf("it has reached a port that sends from %d frames", sending)
		}
		if reused := &next.memory[0] == &closed.memory[0]; reused != (sending == 3) {
			t.Errorf("a port that sends from %d frames has the same addresses: %t", sending, reused)
		}
		defer func() { check(t, next.close()) }()
	}
}
