package ipc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/midplane-net/midplane/internal/control"
)

// Programs from different builds share this memory.
func TestLayoutChangesOnlyWithTheVersion(t *testing.T) {
	got := [...]int{version, signalsSize, outboxWords, inboxSize, int(unsafe.Sizeof(entry{})), checkpointsSize}
	if want := [...]int{1, 2184, 256, 835904, 96, 24792}; got != want {
		t.Fatalf("the version and sizes are %v, and were %v: raise the version", got, want)
	}
}

// Each step moves only if it was asked to, so a lost kick or wake leaves the
// test with nothing to do.
func TestInboxKeepsDeliveriesWholeUntilConsumed(t *testing.T) {
	noise := make([]byte, 2*inPlaceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var sent, held []control.Delivery
		for range 1500 {
			size := random.IntN([]int{1, 100, 1500, 1500, 1500, 1500, 9000, 9000}[random.IntN(8)])
			if random.IntN(200) == 0 {
				size = random.IntN(len(noise))
			}
			sent = append(sent, control.Delivery{Data: noise[random.IntN(len(noise)-size):][:size], Count: 1})
		}

		shared, kicked, woken := new(inbox), true, false
		in := newSink(shared, func() { woken = true }, func() { t.Fatal("an honest client was dismissed") })
		out := source{shared: shared, kick: func() { kicked = true }}
		start := uint32(math.MaxUint32 - 700)
		in.position, out.position = start, start
		shared.cursors.Consume(start)
		batch := 1 + random.IntN(1<<(seed%12))
		for pushed, popped := 0, 0; popped < len(sent); {
			var d control.Delivery
			switch {
			case kicked && (!woken || random.IntN(4) == 0):
				for kicked = false; pushed < len(sent) && in.Push(&sent[pushed]); pushed++ {
					woken = true
				}
			case !woken:
				t.Fatalf("seed %d: both sides sleep at delivery %d", seed, popped)
			case !out.Pop(&d):
				woken = false
			default:
				if held, popped = append(held, d), popped+1; len(held) < batch && popped < len(sent) {
					continue
				}
				for i, d := range held {
					if at := popped - len(held) + i; !bytes.Equal(d.Data, sent[at].Data) {
						t.Fatalf("seed %d: delivery %d was altered", seed, at)
					}
				}
				held = held[:0]
				shared.cursors.Consume(start + uint32(popped))
			}
		}
	}
}

func TestDeliveryAllocatesNothing(t *testing.T) {
	shared := new(inbox)
	in, out := newSink(shared, func() {}, nil), source{shared: shared, kick: func() {}}
	var got control.Delivery
	for _, size := range []int{1400, maxInPlace + 1} {
		d := control.Delivery{Data: make([]byte, size), Count: 1}
		if allocs := testing.AllocsPerRun(2000, func() {
			if !in.Push(&d) || !out.Pop(&got) {
				t.Fatal("the inbox is stuck")
			}
			shared.cursors.Consume(out.position)
		}); allocs != 0 {
			t.Errorf("a delivery of %d bytes takes %v allocations", size, allocs)
		}
	}
}
