package memnet

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// A bench is two NICs on a clock of their own.
type bench struct {
	*Network
	now      time.Duration
	from, to *NIC
}

func newBench() *bench {
	b := new(bench)
	b.Network = New(func() time.Duration { return b.now }, rand.New(rand.NewPCG(1, 1)))
	config := NICConfig{MTU: 1500, SendFrames: 16, Fill: 4, Latency: time.Millisecond, Interrupt: func() {}}
	b.from, b.to = b.Plug(config), b.Plug(config)
	return b
}

// send kicks that many frames of 20 bytes, from buffers that are full of ones.
func (b *bench) send(count int) (frames []ring.Frame) {
	for range count {
		frame, _ := b.from.Pool().Get()
		buffer := b.from.Pool().Buffer(frame)
		copy(buffer, bytes.Repeat([]byte{1}, len(buffer)))
		copy(buffer, b.to.Address[:])
		b.from.Transmit([]ring.Packet{{Frame: frame, Length: 20}})
		frames = append(frames, frame)
	}
	b.from.Kick()
	return frames
}

func (b *bench) settle() {
	for next := b.Advance(); next != control.Never; next = b.Advance() {
		b.now = next
	}
}

func (b *bench) completed() []ring.Frame {
	frames := make([]ring.Frame, 16)
	return frames[:b.from.Complete(frames)]
}

func TestFramesArePaddedAndCompleteLateAndOutOfOrder(t *testing.T) {
	b := newBench()
	sent := b.send(6)
	if early := b.completed(); len(early) > 0 || b.to.Readable() {
		t.Fatalf("frames left at once, and %v completed", early)
	}
	b.settle()
	if got := b.completed(); slices.Equal(got, sent) || !slices.Equal(slices.Sorted(slices.Values(got)), sent) {
		t.Errorf("%v completed as %v", sent, got)
	}
	packets := make([]ring.Packet, 6)
	if n := b.to.Receive(packets); n != 4 || b.to.Dropped() != 2 {
		t.Errorf("%d frames arrived, and %d were dropped", n, b.to.Dropped())
	}
	if padding := b.to.Pool().Bytes(packets[0])[20:]; !bytes.Equal(padding, make([]byte, minFrame-20)) {
		t.Errorf("the padding is %x", padding)
	}
}

func TestWritingAFrameBeforeItCompletesPanics(t *testing.T) {
	b := newBench()
	b.from.Pool().Buffer(b.send(1)[0])[19]++
	defer func() {
		if recover() == nil {
			t.Error("nothing noticed")
		}
	}()
	b.settle()
}

func TestFramesInFlightCompleteOnceWhenTheInterfaceIsDeleted(t *testing.T) {
	b := newBench()
	b.send(2)
	b.from.Delete()
	b.send(1)
	if got := b.completed(); len(got) != 3 {
		t.Fatalf("%v completed", got)
	}
	b.from.Recreate()
	b.settle()
	if again := b.completed(); len(again) > 0 || b.to.Readable() {
		t.Errorf("abandoned frames were sent, or %v completed again", again)
	}
}

func TestANICThatReadsLateSendsWhatACompletedFrameHasBecome(t *testing.T) {
	b := newBench()
	b.from.ReadLag = time.Millisecond
	b.send(1)
	b.from.Pool().Buffer(b.completed()[0])[19] = 7
	b.settle()
	packets := make([]ring.Packet, 2)
	if n := b.to.Receive(packets); n != 1 || b.to.Pool().Bytes(packets[0])[19] != 7 {
		t.Errorf("%d frames arrived, the first as %x", n, b.to.Pool().Bytes(packets[0]))
	}
}
