package e2e

import (
	"bytes"
	"slices"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/wire"
)

const ethernetSize = 14

// A recording is a pair and a card, all that they once sent, and a spare card's
// cable to send it again.
type recording struct {
	*rig
	veth                  *vethFabric
	active, standby, card *midplane.Node
	conn                  *midplane.Sender
	svc                   *midplane.Receiver
	frames                [][]byte
}

// record takes in two switchovers, a connection of 100 messages, and datagrams.
func record(t *testing.T) *recording {
	r, veth := overVeth(t, lab.Config{Cards: 4})
	var captures []*testenv.Capture
	for _, card := range veth.Cards[:3] {
		captures = append(captures, r.capture(card.Cables[0]))
	}
	rec := &recording{rig: r, veth: veth}
	rec.active, rec.standby, rec.card = r.pairAndCard()
	r.switchOver(rec.active, rec.standby)
	r.switchOver(rec.active, rec.standby)
	rec.conn, rec.svc = r.connect(rec.card, "1.1"), r.listen(rec.active)
	r.transfer(rec.conn, 1, 100, rec.svc)
	datagrams, err := rec.card.Datagrams(addr("1.1"), "alarms")
	r.ok(err)
	r.datagram(datagrams, rec.svc, []byte("once"))
	r.ok(datagrams.Close())
	r.until("no datagram is left", func() bool {
		_, err := nextOf(r.briefly(), rec.svc)
		return err != nil
	})
	for _, capture := range captures {
		rec.frames = append(rec.frames, rec.upToNow(capture)...)
	}
	return rec
}

// upToNow reads a capture that never falls quiet, leaving out probes and echoes.
func (rec *recording) upToNow(capture *testenv.Capture) (frames [][]byte) {
	mark := append(bytes.Repeat([]byte{2}, ethernetSize), make([]byte, 50)...)
	for _, card := range rec.veth.Cards[:3] {
		rec.ok(testenv.Inject(card.Cables[0], mark))
	}
	for {
		frame, err := capture.Next(testTimeout)
		if rec.ok(err); bytes.Equal(frame, mark) {
			return frames
		}
		if rec.header(frame).Kind < wire.KindProbe {
			frames = append(frames, frame)
		}
	}
}

// spareFor returns the spare card's cable. The frames get its MAC as their source,
// which no seal covers, or the switch would take it for their first sender.
func (rec *recording) spareFor(frames [][]byte) *lab.Cable {
	spare := rec.veth.Cards[3].Cables[0]
	for _, frame := range frames {
		copy(frame[6:], spare.MAC())
	}
	return spare
}

func (rec *recording) inject(frames ...[]byte) error {
	return testenv.Inject(rec.spareFor(frames), frames...)
}

// sample returns a copy of the card's last frame of a kind that the active takes in.
func (rec *recording) sample(kind wire.Kind) []byte {
	for _, frame := range slices.Backward(rec.frames) {
		if h := rec.header(frame); h.Kind == kind && h.Source == rec.card.Addr() &&
			(wire.MAC(frame) == wire.ChassisMAC || bytes.HasPrefix(frame, rec.veth.cable(rec.active).MAC())) {
			return slices.Clone(frame[:ethernetSize+int(h.Length)])
		}
	}
	rec.Fatalf("no %v frame was recorded", kind)
	return nil
}

// badFrames returns frames for the active, by the counter that each must raise.
func (rec *recording) badFrames() map[string][][]byte {
	flip := func(kind wire.Kind, offset int) []byte {
		frame := rec.sample(kind)
		if offset < 0 {
			offset += len(frame) - ethernetSize
		}
		frame[ethernetSize+offset] ^= 0x40
		return frame
	}
	// The number is one that has yet to be used, so only the seal can give it away.
	ahead := rec.sample(wire.KindData)
	h := rec.header(ahead)
	h.Seq++
	h.Put(ahead[ethernetSize:])

	foreign := append(rec.sample(wire.KindHello), make([]byte, 100)...)
	hello := wire.Hello{Incarnation: wire.Incarnation{1}, MTU: 1500, MACs: []wire.MAC{{2}}, Status: wire.Status{Role: wire.Active, Term: 1 << 30}}
	body := foreign[ethernetSize:]
	wire.NewSeal(midplane.NewKey(), hello.Incarnation).Close(body, wire.Header{Kind: wire.KindHello, Source: rec.standby.Addr()}, hello.Put(body), nil)

	const version, kind, side, seal = 0, 1, 7, 8
	return map[string][][]byte{
		"dropped_truncated":   {rec.sample(wire.KindData)[:ethernetSize+10], rec.sample(wire.KindHello)[:ethernetSize+60]},
		"dropped_version":     {flip(wire.KindData, version), flip(wire.KindHello, version)},
		"dropped_malformed":   {flip(wire.KindData, kind), flip(wire.KindControl, side)},
		"dropped_forged":      {ahead, flip(wire.KindControl, wire.ControlHeaderSize), flip(wire.KindHello, -1), flip(wire.KindDatagram, -wire.TagSize-1)},
		"dropped_foreign_key": {foreign},
		"dropped_untrusted":   {flip(wire.KindData, seal), flip(wire.KindControl, seal)},
		"dropped_replayed":    {rec.sample(wire.KindControl), rec.sample(wire.KindHello), rec.sample(wire.KindDatagram)},
	}
}

// unmoved checks that no role or term changes, and no link breaks, while f runs.
func (rec *recording) unmoved(f func()) {
	rec.Helper()
	changes := func() (events []inspect.Event) {
		for _, node := range []*midplane.Node{rec.active, rec.standby, rec.card} {
			events = append(events, rec.events(node, inspect.RoleChanged, inspect.PeerRestarted, inspect.PeerDown, inspect.LinkDown, inspect.DuplicateAddress)...)
		}
		return events
	}
	before := changes()
	f()
	if after := changes(); len(after) != len(before) {
		rec.Fatalf("the events were %+v, and are %+v", before, after)
	}
}

// replay sends the whole recording, and waits until the active has seen it.
func (rec *recording) replay() {
	rec.Helper()
	for frames := range slices.Chunk(rec.frames, 256) {
		rec.ok(rec.inject(frames...))
		end := rec.sample(wire.KindHello)
		end[ethernetSize]++
		rec.raises("dropped_version", end)
	}
}

func (rec *recording) raises(counter string, frame []byte) {
	rec.Helper()
	before := rec.status(rec.active).Counters[counter]
	rec.ok(rec.inject(frame))
	rec.until(counter+" rises", func() bool { return rec.status(rec.active).Counters[counter] > before })
}

func TestBadFramesAreCountedByCause(t *testing.T) {
	t.Parallel()
	rec := record(t)
	rec.unmoved(func() {
		for counter, frames := range rec.badFrames() {
			for _, frame := range frames {
				rec.raises(counter, frame)
			}
		}
		rec.silent(rec.svc)
		rec.transfer(rec.conn, 101, 200, rec.svc)
	})
}

func TestRecordedFramesChangeNothingEvenAfterRestarts(t *testing.T) {
	t.Parallel()
	rec := record(t)
	check := func(first uint64) {
		t.Helper()
		rec.unmoved(func() {
			rec.replay()
			rec.silent(rec.svc)
			rec.transfer(rec.conn, first, first+99, rec.svc)
		})
	}
	check(101)

	rec.ok(rec.shutDown(rec.card))
	rec.card = rec.node("1.2.1")
	rec.conn = rec.connect(rec.card, "1.1")
	rec.transfer(rec.conn, 1, 1, rec.svc)
	rec.awaitEvent(rec.standby, inspect.PeerRestarted)
	check(2)
	if events := rec.events(rec.active, inspect.PeerRestarted); len(events) != 1 {
		t.Errorf("one restart was reported as %+v", events)
	}

	for _, node := range []*midplane.Node{rec.card, rec.standby, rec.active} {
		rec.ok(rec.shutDown(node))
	}
	rec.active, rec.standby, rec.card = rec.pairAndCard()
	rec.conn, rec.svc = rec.connect(rec.card, "1.1"), rec.listen(rec.active)
	check(1)
}

func TestOnlyInsecurePayloadsCanBeRead(t *testing.T) {
	t.Parallel()
	for name, insecure := range map[string]bool{"key": false, "insecure": true} {
		t.Run(name, func(t *testing.T) {
			r, veth := overVeth(t, lab.Config{Cards: 2})
			if insecure {
				r.config = midplane.Config{Insecure: true}
			}
			a, b := r.twoCards()
			capture := r.capture(veth.cable(a))
			r.transferSized(fixedSize(64), r.connect(a, "1.2"), 1, 1, r.listen(b))
			r.ok(a.Close())
			if readable := bytes.Contains(slices.Concat(r.captured(capture)...), payloadOf(1, 64)); readable != insecure {
				t.Errorf("the payload is readable: %v", readable)
			}
		})
	}
}
