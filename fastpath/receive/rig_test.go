package receive

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// firstFrame is close to where the numbers wrap.
const firstFrame = wire.Seq(1<<64 - 2)

// A rig is a receiving side with one subscriber, whose sender the test plays by hand.
type rig struct {
	*Side
	t       *testing.T
	wire    *recorder
	sender  *control.Peer
	session wire.Session
	cursors ring.Cursors
	items   []string
}

// A recorder is all around the side. What it lacks, no test needs.
type recorder struct {
	control.Wire
	control.Host
	control.SlowPath

	records []any
}

func (w *recorder) Send(_ *control.Peer, record wire.Record) {
	if nak, ok := record.(*wire.Nak); ok {
		record = &wire.Nak{Ranges: slices.Clone(nak.Ranges)}
	}
	w.records = append(w.records, reflect.ValueOf(record).Elem().Interface())
}

func (*recorder) JoinGroup(wire.Addr, uint16) error { return nil }
func (*recorder) LeaveGroup(wire.Addr, uint16)      {}
func (*recorder) List(l wire.Listing) wire.Listing  { return l }
func (*recorder) Planes() int                       { return 1 }
func (*recorder) Event(inspect.Event)               {}

func newRig(t *testing.T) *rig {
	w := new(recorder)
	sender := &control.Peer{Addr: 1, Up: true, Linked: true, Route: new(control.Route), Seals: wire.NewSeals([]wire.Key{{1}}, wire.Incarnation{})}
	env := &control.Env{
		Settings: control.Settings{MessageMemory: 64 << 20, SharedFrames: 64}.WithDefaults(),
		Self:     &control.Peer{MTU: 1500},
		Now:      time.Second, Pool: ring.NewPool(make([]byte, 64*2048), 2048, 0), Wire: w, Host: w, Slow: w,
	}
	r := &rig{Side: New(env, nil), t: t, wire: w, sender: sender, session: wire.Session{Lane: 1}}
	if _, err := r.OpenReceiver(control.ReceiverSpec{Name: "routes", Group: true}, &r.cursors, r, func() {}); err != nil {
		t.Fatal(err)
	}
	r.offer(1)
	return r
}

// Push notes each message as its text, and each gap as its ids.
func (r *rig) Push(d *control.Delivery) bool {
	switch d.Form {
	case control.Packed:
		for at := 0; at < len(d.Data); {
			message, next := wire.MessageAt(d.Data, at)
			r.items, at = append(r.items, string(message)), next
		}
	case control.Single:
		r.items = append(r.items, string(d.Data))
	default:
		r.items = append(r.items, fmt.Sprintf("gap %d-%d", d.First, d.End))
	}
	return true
}

// offer begins a session at that message.
func (r *rig) offer(start uint64) {
	r.session.Epoch++
	r.Record(r.sender, &wire.Join{
		Session: r.session, Name: "routes", Group: 1, Frame: firstFrame, Stable: firstFrame, FrameFirst: start, Start: start,
		AckVersion: wire.AckVersion, Ack: wire.AckConditions{Messages: 1, Micros: 1000}, StallMillis: 10_000,
	})
	r.turn(0)
}

func packed(message string) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

// arrive has a session's nth frame come, whose first lead bytes go on with a message.
func (r *rig) arrive(n wire.Seq, lead uint16, payload []byte) {
	frame, _ := r.Pool.GetReceiving()
	defer r.Pool.Release(frame)
	body, seal := r.Pool.Buffer(frame), r.sender.Seals[0]
	header := wire.Header{Kind: wire.KindData, Source: r.sender.Addr, Lane: r.session.Lane, Seq: firstFrame + n}
	(&wire.Data{Lead: lead}).Put(body)
	r.Data(r.sender, seal, &header, frame, body[:seal.Close(body, header, wire.DataHeaderSize, payload)])
}

// turn passes some time, and runs the side.
func (r *rig) turn(after time.Duration) {
	r.Now, r.wire.records = r.Now+after, nil
	r.Collect()
	r.Run()
}

// sent returns the records of a type from the last turn.
func sent[R any](r *rig) (records []R) {
	for _, record := range r.wire.records {
		if record, ok := record.(R); ok {
			records = append(records, record)
		}
	}
	return records
}

func (r *rig) wantItems(want ...string) {
	r.t.Helper()
	if !slices.Equal(r.items, want) {
		r.t.Fatalf("the subscriber has %q, want %q", r.items, want)
	}
}
