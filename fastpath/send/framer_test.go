package send

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const capacity = 1400

type framerRig struct {
	framer
	writer ring.Writer
	budget *memory.Budget
}

func newFramerRig() *framerRig {
	outbox, budget := ring.NewOutbox(4<<20), memory.NewBudget(newEnv())
	account := budget.NewAccount(func(*memory.Buffer) bool { return true })
	return &framerRig{
		queue: ring.Reader{Outbox: outbox}, account: account, owner: new(memory.Owner), scratch: make([]byte, maxRun), nextID: 1,
		writer: ring.Writer{Outbox: outbox}, budget: budget,
	}
}

func write(w *ring.Writer, message []byte) {
	if len(message) > control.MaxInline {
		writeChunks(w, message, 0, len(message))
		return
	}
	w.Write(binary.BigEndian.AppendUint16(nil, uint16(len(message))))
	w.Write(message)
	w.Publish()
}

func writeChunks(w *ring.Writer, message []byte, from, to int) {
	for part := range slices.Chunk(message[from:to], 8000) {
		header := control.Chunk{Total: uint32(len(message)), Offset: uint32(from), Size: uint16(len(part))}.Bytes()
		w.Write(header[:])
		w.Write(part)
		from += len(part)
	}
	w.Publish()
}

func TestPiecesJoinUpToTheMessages(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		r := newFramerRig()
		var messages [][]byte
		for i := range 100 {
			messages = append(messages, bytes.Repeat([]byte{byte(i)}, random.IntN(1<<random.IntN(17))))
			write(&r.writer, messages[i])
		}
		var stream []byte
		for id, result := uint64(1), cutFull; result != cutLast; {
			var p piece
			if result = r.cut(&p, capacity, false, true); result > cutLast || len(p.payload) > capacity || p.first != id {
				t.Fatalf("outcome %d, with %d bytes from message %d, want those from %d", result, len(p.payload), p.first, id)
			}
			stream, id = append(stream, p.payload...), p.end
			p.spill.Release()
		}
		for i, want := range messages {
			length, prefix := wire.ParsePrefix(stream)
			if !bytes.Equal(stream[prefix:][:length], want) {
				t.Fatalf("message %d has changed", i+1)
			}
			stream = stream[prefix+length:]
		}
		if _, held := r.budget.Held(); len(stream) > 0 || held > 0 {
			t.Fatalf("%d bytes too many were cut, and %d are still held", len(stream), held)
		}
	}
}

func TestMessagesSpanFramesOnlyToFillThem(t *testing.T) {
	for size, wantSpill := range map[int]bool{60: false, 800: true} {
		r := newFramerRig()
		for range 100 {
			write(&r.writer, make([]byte, size))
		}
		var p piece
		if r.cut(&p, capacity, false, true); p.spill != nil != wantSpill || len(p.payload) < capacity*15/16 {
			t.Errorf("messages of %d bytes make a payload of %d, copied: %v", size, len(p.payload), p.spill != nil)
		}
	}
}

func TestAPartOfAFrameIsHeldOnlyOnRequest(t *testing.T) {
	r := newFramerRig()
	write(&r.writer, []byte("one"))
	write(&r.writer, []byte("two"))
	var p piece
	if result := r.cut(&p, capacity, true, true); result != cutHeld || r.held != 2 {
		t.Fatalf("outcome %d with %d messages held", result, r.held)
	}
	if result := r.cut(&p, capacity, false, true); result != cutLast || p.end != 3 {
		t.Fatalf("outcome %d with the messages before %d", result, p.end)
	}
}

func TestDiscardingCountsEachMessageOnce(t *testing.T) {
	r, large := newFramerRig(), make([]byte, 100_000)
	write(&r.writer, large)
	write(&r.writer, []byte("small"))
	writeChunks(&r.writer, large, 0, 50_000)
	var p piece
	r.cut(&p, capacity, false, true)
	p.spill.Release()
	if r.discard(); r.nextID != 3 || !r.skipping {
		t.Fatalf("the next id is %d, want 3, and skipping: %v", r.nextID, r.skipping)
	}
	writeChunks(&r.writer, large, 50_000, len(large))
	write(&r.writer, []byte("kept"))
	r.discardRest()
	r.cut(&p, capacity, false, true)
	if _, held := r.budget.Held(); p.first != 4 || !bytes.HasSuffix(p.payload, []byte("kept")) || held != 0 {
		t.Fatalf("message %d is %q, with %d bytes held", p.first, p.payload, held)
	}
}

func TestAChunkOutOfPlaceIsCorrupt(t *testing.T) {
	r := newFramerRig()
	writeChunks(&r.writer, make([]byte, 100_000), 50_000, 100_000)
	if result := r.cut(new(piece), capacity, false, true); result != cutCorrupt {
		t.Fatalf("outcome %d", result)
	}
}
