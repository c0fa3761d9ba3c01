package send

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

func newEnv() *control.Env {
	return &control.Env{
		Settings: control.Settings{MessageMemory: 64 << 20, SharedFrames: 512}.WithDefaults(),
		Now:      time.Second, Rand: rand.New(rand.NewPCG(1, 2)), Pool: ring.NewPool(make([]byte, 1024*2048), 2048, 1024),
	}
}

// A rig is a sending side whose receivers the test plays by hand.
type rig struct {
	*Side
	t     *testing.T
	wire  *recorder
	peers []*control.Peer
}

// A recorder is all around the side. What it lacks, no test needs.
type recorder struct {
	control.Wire
	control.Host
	control.SlowPath

	pool    *ring.Pool
	seal    *wire.Seal
	room    int
	records map[*control.Peer][]any
	frames  []sentFrame
}

type sentFrame struct {
	to     *control.Peer // nil for a multicast
	header wire.Header
}

func (w *recorder) Send(to *control.Peer, record wire.Record) {
	w.records[to] = append(w.records[to], reflect.ValueOf(record).Elem().Interface())
}

func (w *recorder) Unicast(to *control.Peer, frame ring.Frame, length int) {
	var h wire.Header
	if _, err := h.Parse(w.Body(frame)[:length]); err != nil {
		panic(err)
	}
	w.frames, w.room = append(w.frames, sentFrame{to, h}), w.room-1
}

func (w *recorder) Multicast(_ uint16, frame ring.Frame, length int) { w.Unicast(nil, frame, length) }
func (w *recorder) Body(frame ring.Frame) []byte                     { return w.pool.Buffer(frame) }
func (w *recorder) Seal() *wire.Seal                                 { return w.seal }
func (w *recorder) Room() int                                        { return w.room }
func (*recorder) Busy(ring.Frame) bool                               { return false }
func (*recorder) Readable() bool                                     { return true }
func (*recorder) Event(inspect.Event)                                {}
func (*recorder) NeedLinks(wire.Addr)                                {}

func newRig(t *testing.T, addrs ...string) *rig {
	env := newEnv()
	w := &recorder{pool: env.Pool, seal: wire.NewSeal(wire.Key{1}, wire.Incarnation{}), records: map[*control.Peer][]any{}}
	env.Wire, env.Host, env.Slow, env.Peers = w, w, w, map[wire.Addr]*control.Peer{}
	r := &rig{Side: New(env), t: t, wire: w}
	for _, text := range append(addrs, "1.1.1") {
		addr, err := wire.ParseAddr(text)
		if err != nil {
			t.Fatal(err)
		}
		env.Self = &control.Peer{Addr: addr, MTU: 1500, Up: true, Linked: true, Route: &control.Route{Active: addr.WithSide(1)}}
		if mate := env.Peers[addr.Mate()]; mate != nil {
			env.Self.Route = mate.Route
		}
		env.Addr, env.Peers[addr], r.peers = addr, env.Self, append(r.peers, env.Self)
	}
	r.peers = r.peers[:len(addrs)]
	return r
}

// turn passes some time, and runs the side with room for so many frames.
func (r *rig) turn(after time.Duration, room int) []sentFrame {
	r.Now, r.wire.room, r.wire.frames = r.Now+after, room, nil
	r.Run()
	return r.wire.frames
}

// last returns the latest record of a type that a peer was sent.
func last[R any](r *rig, to *control.Peer) R {
	r.t.Helper()
	var latest *R
	for _, record := range r.wire.records[to] {
		if record, ok := record.(R); ok {
			latest = &record
		}
	}
	if latest == nil {
		r.t.Fatalf("%v was sent no %T", to.Addr, latest)
	}
	return *latest
}

type stream struct {
	*Sender
	*rig
	writer ring.Writer
}

func (r *rig) open(spec control.SenderSpec) *stream {
	outbox := ring.NewOutbox(1 << 20)
	s, err := r.OpenSender(spec, ring.Reader{Outbox: outbox}, func() {})
	if err != nil {
		r.t.Fatal(err)
	}
	s.Kick(Lone)
	r.turn(0, 64)
	return &stream{s, r, ring.Writer{Outbox: outbox}}
}

// group returns one that all the peers have joined.
func (r *rig) group(priority wire.Priority) *stream {
	spec := control.NewSenderSpec(inspect.Group, "routes")
	spec.Priority = priority
	for _, peer := range r.peers {
		spec.Members = append(spec.Members, peer.Addr)
	}
	s := r.open(spec)
	for _, peer := range r.peers {
		s.ack(peer, 0, 0)
	}
	r.turn(0, 64)
	return s
}

// queue writes messages that each fill a frame.
func (s *stream) queue(count int) {
	for range count {
		write(&s.writer, make([]byte, 1500-wire.DataOverhead-wire.PrefixSize))
	}
	s.Kick(Lone)
}

// ack has a peer say how many of its latest offer's messages it has, and has consumed.
func (s *stream) ack(from *control.Peer, received wire.Seq, consumed uint64) {
	offer := s.byAddr[from.Addr].offer
	s.Record(from, &wire.Ack{
		Session: offer.Session, Version: wire.AckVersion,
		Received: offer.Frame + received, Limit: offer.Frame + received + 100, Consumed: offer.Start + consumed,
	})
}

func (s *stream) wantSession(of *control.Peer, want session) {
	s.t.Helper()
	if got := s.byAddr[of.Addr].session; got != want {
		s.t.Fatalf("the session of %v is %d, want %d", of.Addr, got, want)
	}
}

func (s *stream) wantSettled(below uint64, lossy bool) {
	s.t.Helper()
	if got, gotLossy := s.writer.Settled.Load(), s.writer.State.Load()&control.StateLossy != 0; got != below || gotLossy != lossy {
		s.t.Fatalf("settled below %d, lossy: %v; want %d and %v", got, gotLossy, below, lossy)
	}
}
