package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// intercept keeps the control frames from one processor that are chosen off the
// wire, and collects them.
func (s *scene) intercept(from wire.Addr, chosen func(*Frame) bool) (caught *[]*Frame) {
	caught = new([]*Frame)
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		if f.Source != from || f.Kind != wire.KindControl || !chosen(f) {
			return false
		}
		*caught = append(*caught, f)
		return true
	}
	return caught
}

func (s *scene) release(frames ...*Frame) {
	s.t.Helper()
	for _, f := range frames {
		s.Inject(0, f.Bytes)
	}
	s.run(2 * delay)
}

// twoAcks returns two connections whose messages are consumed, and for each a
// frame that says so, which its sender has yet to get.
func twoAcks(t *testing.T) (s *scene, first, second *Publisher, earlier, later *Frame) {
	s = newScene(t, lineA, lineB)
	s.listen(lineB)
	first, second = s.connect(lineA, lineB), s.connect(lineA, lineB)
	s.deliver(first, 1, 8)
	s.deliver(second, 1, 8)
	caught := s.intercept(lineB, func(*Frame) bool { return true })
	ackFor := func(p *Publisher, lane wire.Lane) (found *Frame) {
		p.Send(1, 8, 0)
		s.run(20 * ms)
		for _, f := range *caught {
			if ack, ok := f.Records[0].(*wire.Ack); ok && len(f.Records) == 1 && ack.Lane == lane {
				found = f
			}
		}
		s.expect(found != nil && p.Settled() != nil, "no ack of lane %d was caught", lane)
		return found
	}
	return s, first, second, ackFor(first, 1), ackFor(second, 2)
}

func TestAnOvertakenAckCountsOnce(t *testing.T) {
	s, first, second, earlier, later := twoAcks(t)
	before := s.counter(lineA, "dropped_replayed")
	s.release(later, earlier)
	s.run(ms)
	s.expect(first.Settled() == nil && second.Settled() == nil, "%v and %v", first.Settled(), second.Settled())
	equal(s, "frames taken for replays", s.counter(lineA, "dropped_replayed"), before)

	s.release(earlier, later)
	equal(s, "frames taken for replays", s.counter(lineA, "dropped_replayed"), before+2)
}

func TestNothingIsTakenFromBeforeARecordWhoseOrderMatters(t *testing.T) {
	s, first, _, earlier, _ := twoAcks(t)
	caught := s.intercept(lineB, func(*Frame) bool { return true })
	s.run(300 * ms)
	for _, f := range *caught {
		if signals(f, wire.SignalKeepalive) && !carries[*wire.Ack](f) {
			s.release(f, earlier)
			s.run(ms)
			s.expect(first.Settled() != nil, "an ack was taken after a later signal")
			return
		}
	}
	t.Fatal("no keepalive was caught")
}

func TestAnOvertakenOpenDoesNotBreakTheLink(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineB)
	var caught *[]*Frame
	caught = s.intercept(lineA, func(f *Frame) bool { return signals(f, wire.SignalOpen) && len(*caught) == 0 })
	s.deliver(s.connect(lineA, lineB), 1, 8)
	s.release(head(s, "open", *caught))
	s.run(time.Second)
	equal(s, "broken links", len(s.events(lineB, inspect.LinkDown)), 0)
}

func TestAnOvertakenJoinDoesNotBringAStreamBack(t *testing.T) {
	s := newScene(t, lineA, lineB)
	listener := s.listen(lineB)
	var caught *[]*Frame
	caught = s.intercept(lineA, func(f *Frame) bool { return carries[*wire.Join](f) && len(*caught) == 0 })
	p := s.connect(lineA, lineB)
	s.deliver(p, 1, 8)
	data := head(s, "data", s.sent(wire.KindData, lineA))
	p.Close()
	s.await(time.Second, s.Card(lineB).Empty)
	s.release(head(s, "join", *caught), data)
	s.run(10 * ms)
	equal(s, "deliveries", len(listener.items), 1)
}

func TestAJoinThatAnAckHasOvertakenIsLost(t *testing.T) {
	s, first, _, _, _ := twoAcks(t)
	s.listen(lineA)
	caught := s.intercept(lineB, func(*Frame) bool { return true })
	s.connect(lineB, lineA).Send(1, 8, 0)
	s.run(ms)
	first.Send(1, 8, 0)
	s.run(20 * ms)
	join := slices.IndexFunc(*caught, carries[*wire.Join])
	s.expect(join >= 0, "no join was caught")
	for _, f := range (*caught)[join:] {
		if ack, ok := f.Records[0].(*wire.Ack); ok && len(f.Records) == 1 && ack.Lane == 1 {
			s.release(f, (*caught)[join])
			s.run(ms)
			equal(s, "streams", len(s.Card(lineA).Fast.Streams()), 2)
			return
		}
	}
	t.Fatal("no ack was caught")
}
