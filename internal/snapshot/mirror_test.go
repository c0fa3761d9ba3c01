package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	rp1  wire.Addr = 1<<24 | 1<<8 | 1
	rp2  wire.Addr = 1<<24 | 1<<8 | 2
	line wire.Addr = 1<<24 | 2<<8 | 1
)

// A bench is a mirror, and a log of what it has done.
type bench struct {
	Mirror
	t       *testing.T
	now     time.Duration
	lanes   uint64
	log     []string
	ignored int
	err     error
	during  map[string]func() // a call of the table
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, during: map[string]func(){}}
	b.Table, b.Random = b, func() uint64 { return 7 }
	b.Ignored = func(wire.Addr) { b.ignored++ }
	b.Tell = func(r *Request) {
		covered, _ := parseHeader(r.Message)
		b.note(fmt.Sprint("receipt=", covered))
	}
	return b
}

func (b *bench) note(call string) {
	if b.log = append(b.log, call); b.during[call] != nil {
		b.during[call]()
	}
}

func (b *bench) Reset()           { b.note("reset") }
func (b *bench) Synced(id uint64) { b.note(fmt.Sprint("synced=", id)) }

func (b *bench) Apply(message []byte) error {
	b.note(string(message))
	return nil
}

func (b *bench) review(err error) {
	for due := b.now; err == nil && due <= b.now; {
		due, err = b.Review(b.now)
	}
	b.err = errors.Join(b.err, err)
}

func (b *bench) wait(d time.Duration) {
	b.now += d
	b.review(nil)
}

func (b *bench) expect(state State, log string) {
	b.t.Helper()
	if got, _ := b.State(); got != state || strings.Join(b.log, " ") != log || b.err != nil {
		b.t.Fatalf("in state %d after %q and error %v, want state %d after %q", got, b.log, b.err, state, log)
	}
	b.log = nil
}

// snapshot gives the current fetch one with a single item.
func (b *bench) snapshot(covered uint64) Step {
	b.t.Helper()
	_, f := b.State()
	if f == nil {
		b.t.Fatal("no snapshot is wanted")
	}
	f.Asked(true)
	step := More
	for i, part := range [][]byte{header(covered), append([]byte{partItem}, "item"...), {partEnd}} {
		if step == More {
			step, b.err = f.Receive(1, uint64(i+1), part)
		}
	}
	return step
}

// A sender is one stream under the group's name.
type sender struct {
	*bench
	control.Envelope
}

type kind uint64

const plain, withSnapshots kind = 0, 9

// open opens a stream as the active in a term, or with none as the standby.
func (b *bench) open(from wire.Addr, term uint32, k kind) *sender {
	b.lanes++
	return &sender{b, control.Envelope{
		Stream: uint64(from)<<16 + b.lanes, Sender: wire.Tag(from) << 16, From: from, Snapshots: uint64(k),
		Authority: wire.Authority{Active: term != 0, Term: term},
	}}
}

func (s *sender) join(first, end uint64) *sender {
	s.Form, s.First, s.End = control.Gap, first, end
	s.review(s.Notice(&s.Envelope, s.now))
	return s
}

func (s *sender) end(reason wire.Reason) {
	s.Form, s.Reason = control.End, reason
	s.review(s.Notice(&s.Envelope, s.now))
}

// send sends each word. A question mark is a request.
func (s *sender) send(words string) *sender {
	for word := range strings.FieldsSeq(words) {
		m := Message{Stream: s.Stream, ID: s.End, Authority: s.Authority, Request: word == "?", Data: []byte(word)}
		s.End++
		s.review(s.Receive(slices.Values([]*Message{&m})))
	}
	return s
}

// inStep returns a mirror that has had messages 1 and 2 from rp1, in term 5.
func inStep(t *testing.T, k kind) (*bench, *sender) {
	b := newBench(t)
	p := b.open(rp1, 5, k).join(1, 1)
	if k == withSnapshots {
		b.snapshot(0)
	}
	p.send("a b")
	b.log = nil
	return b, p
}

func TestASnapshotMeetsTheStreamExactly(t *testing.T) {
	for covered, want := range map[uint64]string{
		3: "reset item d f synced=6 g", 4: "reset item f synced=6 g", 7: "reset item synced=7",
	} {
		b := newBench(t)
		p := b.open(rp1, 5, withSnapshots).join(1, 4).send("d ? f")
		b.expect(Asking, "")
		if b.snapshot(covered) != Whole {
			t.Fatal("the end stays unconsumed")
		}
		p.send("g")
		b.expect(InStep, want)
	}
}

func TestTheGroupGoesOnWhileTheTableIsBusy(t *testing.T) {
	b := newBench(t)
	p := b.open(rp1, 5, withSnapshots).join(1, 1)
	b.during["reset"] = func() { p.send("a") }
	b.during["synced=1"] = func() { p.send("b") }
	b.snapshot(0)
	b.expect(InStep, "reset item a synced=1 b")
}

func TestANewSessionVoidsTheSnapshotInHand(t *testing.T) {
	b := newBench(t)
	p := b.open(rp1, 5, withSnapshots).join(1, 1).send("a b")
	b.during["a"] = func() { p.join(3, 9) }
	if b.snapshot(0) != Void {
		t.Error("the end of a void snapshot is consumed")
	}
	b.expect(Asking, "reset item a")
	b.snapshot(8)
	b.expect(InStep, "reset item synced=8")
}

func TestABrokenSnapshotIsAskedForAgain(t *testing.T) {
	for name, receive := range map[string]func(*Fetch) (Step, error){
		"a gap":          func(f *Fetch) (Step, error) { return f.Receive(0, 0, nil) },
		"interrupted":    func(f *Fetch) (Step, error) { return f.Receive(1, 2, nil) },
		"a repeat":       func(f *Fetch) (Step, error) { return f.Receive(1, 1, header(5)) },
		"another stream": func(f *Fetch) (Step, error) { return f.Receive(2, 2, []byte{partItem}) },
		"too old":        func(f *Fetch) (Step, error) { return f.Receive(1, 2, []byte{partEnd}) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.open(rp1, 5, withSnapshots).join(1, 9)
			_, f := b.State()
			_, b.err = f.Receive(1, 1, header(5))
			if step, err := receive(f); step != Void || err != nil || f.Wanted() {
				t.Fatalf("got step %d and error %v", step, err)
			}
			b.expect(Asking, "reset")
		})
	}
}

func TestAPublisherThatDoesNotAnswerHoldsTheGroupUpOnlyBriefly(t *testing.T) {
	b := newBench(t)
	p := b.open(rp1, 5, withSnapshots).join(1, 1)
	_, f := b.State()
	for range mostFailures {
		b.expect(Asking, "")
		f.Asked(false)
	}
	b.expect(Loading, "")
	if p.end(wire.ReasonSilent); f.Wanted() {
		t.Error("a lost publisher is still asked")
	}
	p.join(1, 1).end(wire.ReasonClosed)
	b.expect(Stale, "")
}

func TestAMemberThatMissedNothingSaysSo(t *testing.T) {
	b, p := inStep(t, withSnapshots)
	p.end(wire.ReasonSilent)
	p.join(3, 3).send("c")
	b.expect(InStep, "receipt=2 synced=2 c")
}

func TestWhoTakesAMirrorOver(t *testing.T) {
	const never, atEnd, atOnce = "never", "when the first has ended", "at once"
	for _, test := range []struct {
		first, second kind
		from          wire.Addr
		term          uint32
		want          string
	}{
		{withSnapshots, withSnapshots, rp1, 5, atEnd},
		{withSnapshots, withSnapshots, rp2, 6, atOnce},
		{withSnapshots, withSnapshots, rp2, 1, atEnd}, // terms have restarted
		{withSnapshots, withSnapshots, rp2, 0, never},
		{withSnapshots, withSnapshots, line, 9, never},
		{withSnapshots, plain, rp1, 5, never},
		{withSnapshots, plain, rp2, 6, never},
		{plain, plain, rp1, 5, atEnd},
		{plain, plain, rp2, 6, atOnce},
		{plain, plain, rp2, 0, never},
		{plain, plain, line, 9, never},
		{plain, withSnapshots, line, 1, atOnce},
	} {
		b, first := inStep(t, test.first)
		changed := func() bool {
			b.wait(time.Hour)
			return b.state != InStep || len(b.log) > 0 || b.err != nil
		}
		got := atOnce
		if b.open(test.from, test.term, test.second).join(1, 1).send("x y"); !changed() {
			got = atEnd
			if first.end(wire.ReasonClosed); !changed() {
				got = never
			}
		}
		if got != test.want || (b.ignored == 1) != (got != atOnce) {
			t.Errorf("%+v: it takes over %s, and was reported %d times", test, got, b.ignored)
		} else if got != never && test.second == plain {
			b.expect(InStep, "reset synced=0 x y")
		}
	}
}

func TestRequestsChangeNothing(t *testing.T) {
	b := newBench(t)
	b.open(rp1, 5, plain).join(1, 1).send("?")
	b.open(rp1, 5, plain).join(1, 2).end(wire.ReasonClosed)
	b.wait(time.Hour)
	b.expect(Stale, "")
	b.open(line, 1, plain).join(1, 1).send("? a")
	b.expect(InStep, "reset synced=0 a")
}

func TestOnlyAnExactResumptionNeedsNoSnapshot(t *testing.T) {
	for _, k := range []kind{plain, withSnapshots} {
		b, p := inStep(t, withSnapshots)
		b.open(rp1, 5, k).join(3, 3).send("c")
		p.end(wire.ReasonClosed)
		b.expect(InStep, "synced=2 c")
	}
	b, _ := inStep(t, withSnapshots)
	b.open(rp2, 6, withSnapshots).join(2, 2)
	b.expect(Asking, "")
}

func TestASecondPublisherDoesNotGainByAnOutage(t *testing.T) {
	b, first := inStep(t, withSnapshots)
	second := b.open(rp1, 5, withSnapshots).join(1, 1)
	first.end(wire.ReasonSilent)
	second.end(wire.ReasonSilent)
	b.wait(time.Hour)
	second.join(1, 1)
	first.join(3, 3)
	b.wait(time.Hour)
	b.expect(InStep, "receipt=2 synced=2")

	b.Interrupt(b.now)
	second.join(1, 1)
	b.wait(doubt)
	b.expect(Asking, "")
}

func TestMissedMessagesEndAMirrorThatCanHaveNoSnapshot(t *testing.T) {
	missed := func(b *bench, first, end uint64) {
		t.Helper()
		if e, ok := errors.AsType[*MissedError](b.err); !ok || e.First != first || e.End != end {
			t.Errorf("got %v, want it to have missed %d up to %d", b.err, first, end)
		}
	}
	b, p := inStep(t, plain)
	p.join(3, 5)
	missed(b, 3, 5)

	b, _ = inStep(t, plain)
	b.open(rp2, 6, plain).join(3, 5).send("e")
	missed(b, 3, 5)

	b = newBench(t)
	b.open(rp1, 5, plain).join(1, 5).send("e")
	b.expect(Stale, "") // a publisher with snapshots may be about to come
	b.wait(doubt)
	missed(b, 1, 5)
}

func TestTheBacklogIsBounded(t *testing.T) {
	large := strings.Repeat("x", maxBacklog/4)
	for covered, want := range map[uint64]error{0: ErrCannotCatchUp, 4: nil} {
		b := newBench(t)
		p := b.open(rp1, 5, withSnapshots).join(1, 1)
		for range 4 {
			p.send(large)
		}
		if b.snapshot(covered); !errors.Is(b.err, want) {
			t.Errorf("a snapshot up to %d gives %v, want %v", covered, b.err, want)
		}
	}
}
