package handle

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// An engine reads an outbox, and checks each message against its id.
type engine struct {
	ring.Reader
	next    uint64
	partial []byte
}

func content(id uint64) []byte {
	sizes := []int{0, 7, 900, 900, control.MaxInline, 40_000, 200_000}
	return bytes.Repeat([]byte{byte(id)}, sizes[id*id/3%uint64(len(sizes))])
}

func (e *engine) read(t *testing.T, records int) {
	if !e.Refresh() {
		t.Fatal("the head is impossible")
	}
	for ; records > 0 && e.Len() > 0; records-- {
		b := e.Peek(make([]byte, control.MaxInline+control.ChunkHeaderSize))
		size, last := control.ParseRecord(b)
		if chunk, ok := control.ParseChunk(b); !ok {
			e.partial = b[2:size]
		} else if chunk != control.AbortChunk {
			e.partial = append(e.partial[:chunk.Offset:chunk.Offset], b[control.ChunkHeaderSize:size]...)
		}
		if last && !bytes.Equal(e.partial, content(e.next)) {
			t.Fatalf("message %d has %d bytes, or others than were written", e.next, len(e.partial))
		} else if last {
			e.next++
		}
		e.Skip(size)
	}
	e.Release()
}

func TestEachOutboxBeginsWithAllThatIsUnsettled(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		e := &engine{Outbox: ring.NewOutbox(control.MinQueue), next: 1}
		p, offset, moves := NewProducer(e.Outbox), 0, 0
		p.KeepMessages()
		write := func() (err error) {
			if message := content(p.Last + 1); Inline(len(message), control.Marking{}) {
				return p.Put(message)
			} else if offset, _, err = p.PutChunks(message, control.Marking{}, offset); err == nil {
				offset = 0
			}
			return err
		}
		for e.Settled.Store(1); p.Last < 200; {
			switch random.IntN(12) {
			case 0:
				first := e.Settled.Load()
				next := ring.NewOutbox(control.MinQueue)
				next.Preface = make([]byte, len(p.Unsettled(first)))
				next.Settled.Store(first)
				for !errors.Is(write(), ErrFull) && random.IntN(3) > 0 {
					continue // the application does not stop meanwhile
				}
				if e, moves = (&engine{Outbox: next, next: first}), moves+1; !p.Move(next, first) {
					t.Fatal("it has not moved")
				}
			case 1:
				if offset > 0 && random.IntN(4) == 0 {
					p.Abort()
					offset = 0
				}
			case 2, 3:
				e.Settled.Store(max(e.Settled.Load(), e.next-min(e.next, random.Uint64N(4))))
			case 4, 5, 6, 7:
				e.read(t, random.IntN(20))
			default:
				if err := write(); err != nil && !errors.Is(err, ErrFull) {
					t.Fatal(err)
				}
			}
		}
		if e.read(t, 1<<30); e.next != p.Last+1 || moves == 0 || len(p.journal.saved.Bytes) > 4<<20 {
			t.Fatalf("%d of %d messages came, over %d moves, and %d bytes are kept", e.next-1, p.Last, moves, len(p.journal.saved.Bytes))
		}
	}
}

func TestMessagesThatAreSettledInTimeAreNotCopied(t *testing.T) {
	queue := ring.Reader{Outbox: ring.NewOutbox(control.MinQueue)}
	p := NewProducer(queue.Outbox)
	p.KeepMessages()
	for range 10_000 {
		if err := p.Put(make([]byte, 100)); err != nil {
			t.Fatal(err)
		}
		queue.Refresh()
		queue.Skip(queue.Len())
		queue.Release()
		queue.Settled.Store(p.Last)
	}
	if j := p.journal; j.saved.Bytes != nil || j.marks.Len() > 3 {
		t.Fatalf("%d bytes and %d marks are kept", len(j.saved.Bytes), j.marks.Len())
	}
}
