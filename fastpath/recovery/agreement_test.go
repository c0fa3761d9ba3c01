package recovery

import (
	"bytes"
	"testing"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const lane, firstFrame = 3, 100

// A member has lost a sender, and the test plays the two other survivors by hand.
type member struct {
	control.Wire // all but what is recorded
	all          Agreements
	sender       *control.Peer
	kept         *Kept
	frozen       *Frozen
	sealed       [][]byte // as the frames came

	received  wire.Seq
	concluded bool
	questions map[*control.Peer]wire.Holdings
	fetched   wire.Range
	relayed   [][]byte
}

func (m *member) Received() wire.Seq { return m.received }
func (*member) DropStrays()          {}

func (m *member) Conclude() {
	m.concluded = true
	m.frozen.Release()
}

func (m *member) Send(to *control.Peer, record wire.Record) {
	switch r := record.(type) {
	case *wire.Holdings:
		m.questions[to] = *r
	case *wire.Fetch:
		m.fetched = r.Range
	}
}

func (m *member) Unicast(_ *control.Peer, frame ring.Frame, length int) {
	m.relayed = append(m.relayed, bytes.Clone(m.Body(frame)[:length]))
}

func (m *member) Body(frame ring.Frame) []byte { return m.all.Pool.Buffer(frame) }
func (*member) Room() int                      { return 64 }

// newMember returns one that keeps two frames, and has asked the others for more.
func newMember(t *testing.T) (m *member, one, other *control.Peer) {
	m = &member{received: firstFrame, questions: map[*control.Peer]wire.Holdings{}}
	m.sender = &control.Peer{Addr: 1, Seals: wire.NewSeals([]wire.Key{{1}}, wire.Incarnation{})}
	one, other = &control.Peer{Addr: 2, Up: true}, &control.Peer{Addr: 3, Up: true}
	m.all.Env = &control.Env{
		Settings: control.Settings{SharedFrames: 8}.WithDefaults(), Roster: []*control.Peer{m.sender, one, other},
		Pool: ring.NewPool(make([]byte, 8*2048), 2048, 4), Wire: m,
	}
	m.kept = NewKept(memory.NewBudget(m.all.Env), lane)
	for ; m.received < firstFrame+2; m.received++ {
		buffer, _ := m.all.Pool.GetReceiving()
		frame, body := Frame{Buffer: buffer, Seal: m.sender.Seals[0]}, m.Body(buffer)
		frame.Header.Put(body)
		body = body[:frame.Seal.Close(body, wire.Header{Kind: wire.KindData, Source: m.sender.Addr, Lane: lane, Seq: m.received}, wire.DataHeaderSize, []byte("a route"))]
		m.sealed = append(m.sealed, bytes.Clone(body))
		var err error
		if frame.Payload, err = frame.Seal.Open(body, wire.DataHeaderSize); err != nil {
			t.Fatal(err)
		}
		m.kept.Add(m.received, &frame)
	}
	m.frozen = m.all.Freeze(m.sender, "routes", m, m.kept, false)
	m.all.Run()
	return m, one, other
}

func (m *member) answer(from *control.Peer, frames uint16) {
	answer := m.questions[from]
	answer.Answer, answer.List = true, []wire.Holding{{Lane: lane, First: firstFrame, Count: frames}}
	m.all.Holdings(from, &answer)
	m.all.Run()
}

func (m *member) wait(d time.Duration) {
	for end := m.all.Now + d; m.all.Now < end; m.all.Now += time.Millisecond {
		m.all.Run()
	}
}

func TestAStreamEndsAtTheFurthestThatAnySurvivorGot(t *testing.T) {
	m, one, other := newMember(t)
	m.answer(one, 5)
	m.answer(other, 3)
	if m.concluded || m.fetched != (wire.Range{First: firstFrame + 2, Count: 3}) {
		t.Fatalf("it has fetched %v, and concluded: %v", m.fetched, m.concluded)
	}
	m.received += 3
	m.frozen.Progressed()
	if m.all.Run(); !m.concluded || m.kept.Len() == 0 {
		t.Fatalf("it has concluded: %v, and offers %d frames", m.concluded, m.kept.Len())
	}
	if m.wait(keepAfter*m.all.LinkTolerance + keepMargin + time.Second); m.kept.Len() > 0 || m.all.Deadline() != control.Never {
		t.Fatal("the agreement is never forgotten")
	}
}

func TestAPassThatLosesASurvivorIsRepeated(t *testing.T) {
	m, one, _ := newMember(t)
	m.answer(one, 2)
	first := m.questions[one].Pass
	if m.wait(maxTries * retryLimit); m.concluded || m.questions[one].Pass == first {
		t.Fatalf("it has concluded: %v, in pass %d", m.concluded, m.questions[one].Pass)
	}
	if m.answer(one, 2); !m.concluded {
		t.Fatal("it still waits for the silent one")
	}
}

func TestOnlyTheSendersOwnBytesAreRelayed(t *testing.T) {
	m, one, _ := newMember(t)
	m.kept.frames.At(0).Payload[0]++ // as an application may
	m.all.Fetch(one, &wire.Fetch{Lane: lane, First: firstFrame, Count: 9})
	if len(m.relayed) != 1 || !bytes.Equal(m.relayed[0], m.sealed[1]) {
		t.Fatalf("it relayed %x, want only %x", m.relayed, m.sealed[1])
	}
}
