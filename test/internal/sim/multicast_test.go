package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestFirstMessageNegotiatesWithEveryMember(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	spec := groupSpec(lineB, lineC)
	s.app(lineB, "group", true)
	p := s.Card(lineA).Publish(spec, 500)
	s.run(10 * ms)
	equal(s, "joins before a message", len(seen[*wire.Join](s, lineA, lineB)), 0)
	p.Send(3, full, 0)
	s.run(10 * ms)
	equal(s, "data before the last member", len(s.sent(wire.KindData, lineA)), 0)
	s.app(lineC, "group", true)
	s.await(10*ms, p.Settled)

	data := s.sent(wire.KindData, lineA)
	equal(s, "data frames", len(data), 3)
	for i, f := range data {
		equal(s, "frame number", f.Seq, wire.Seq(500+i))
	}
	for _, member := range spec.Members {
		join, ack := head(s, "join", seen[*wire.Join](s, lineA, member)).record, head(s, "ACK", seen[*wire.Ack](s, member, lineA))
		s.expect(join.Frame == 500 && join.Start == 1 && join.Ack == spec.Ack && join.AckVersion == wire.AckVersion, "terms: %+v", join)
		s.expect(ack.At < data[0].At && ack.record.Version == wire.AckVersion, "acceptance: %v", ack.Frame)
	}
	s.forget()
	s.deliver(p, 3, full)
	equal(s, "later joins", len(seen[*wire.Join](s, lineA, lineB)), 0)
}

func TestAddedMemberStartsAtAStatedMessage(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	p, _ := s.group(lineA, groupSpec(lineB))
	late := s.app(lineC, "group", true)
	p.SetMember(lineC, true)
	s.run(ms)
	s.deliver(p, 1, 8)
	equal(s, "start", head(s, "join", seen[*wire.Join](s, lineA, lineC)).record.Start, 2)
	s.expect(len(late.items) == 2 && late.gaps() == 1 && late.items[1].ID == 2, "got %+v", late.items)
}

func TestMessageGoesOnTheWireOnce(t *testing.T) {
	members := lines(8)
	s := newScene(t, append(members, rp1)...)
	p, apps := s.group(rp1, groupSpec(members...))
	s.deliver(p, 1, 100)
	data := s.sent(wire.KindData, rp1)
	equal(s, "data frames", len(data), 1)
	equal(s, "destination", wire.MAC(data[0].Bytes), wire.GroupMAC(rp1, 1))
	for _, a := range apps {
		equal(s, "messages", len(a.items), 2)
	}
}

func TestMemberAcknowledgesOnTheAgreedConditions(t *testing.T) {
	for name, test := range map[string]struct {
		conditions wire.AckConditions
		priority   wire.Priority // of the last of three messages
		soonest    time.Duration // after it
	}{
		"count":    {conditions: wire.AckConditions{Messages: 3, Micros: 1e6}},
		"priority": {conditions: wire.AckConditions{Priority: 2, Micros: 1e6}, priority: 2},
		"time":     {conditions: wire.AckConditions{Micros: 50_000}, soonest: 40 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, lineA, lineB)
			spec := groupSpec(lineB)
			spec.Ack = test.conditions
			p, _ := s.group(lineA, spec)
			p.Flush()
			p.Send(1, 8, 0)
			s.await(time.Second, p.Settled) // with an ACK, from which the time counts
			s.forget()
			p.Send(2, 8, min(test.priority, 1))
			s.run(2 * ms)
			p.Send(1, 8, test.priority)
			last := s.now
			s.run(test.soonest + 10*ms)
			ack := head(s, "ACK", seen[*wire.Ack](s, lineB, lineA))
			s.expect(ack.At > last+test.soonest, "an early ACK, %v after the last message", ack.At-last)
			equal(s, "received", ack.record.Received, s.sent(wire.KindData, lineA)[2].Seq+1)
			equal(s, "polls", len(slices.DeleteFunc(seen[*wire.Poll](s, lineA, lineB), func(p sighting[*wire.Poll]) bool { return p.At > ack.At })), 0)
		})
	}
}

func TestLostTailIsRepairedWithNoLaterTraffic(t *testing.T) {
	for name, conditions := range map[string]wire.AckConditions{"default": groupSpec().Ack, "none": {}, "count": {Messages: 1000}} {
		t.Run(name, func(t *testing.T) {
			for _, outage := range []time.Duration{ms, 30 * ms, 99 * ms} {
				s := newScene(t, lineA, lineB, lineC)
				spec := groupSpec(lineB, lineC)
				spec.Ack = conditions
				p, apps := s.group(lineA, spec)
				s.After(outage, s.Block(lineA, lineB))
				p.Send(1, 8, 0)
				s.run(outage + 50*ms)
				equal(s, "messages", len(apps[0].items), 2)
				for _, repair := range s.sent(wire.KindData, lineA)[1:] {
					equal(s, "a repair's destination", repair.To, lineB)
				}
			}
		})
	}
}

func TestGapIsAskedForAtOnceAndRepairedToThatMember(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	p, apps := s.group(lineA, groupSpec(lineB, lineC))
	s.loseData(2, lineB)
	s.deliver(p, 4, full)

	data, naks := s.sent(wire.KindData, lineA), seen[*wire.Nak](s, lineB, lineA)
	s.expect(len(data) == 5 && len(naks) == 1, "%d data frames and %d NAKs", len(data), len(naks))
	s.expect(slices.Equal(naks[0].record.Ranges, []wire.Range{{First: data[1].Seq, Count: 1}}), "NAK: %v", naks[0].Frame)
	equal(s, "time of the NAK", naks[0].At, data[2].At+delay)
	s.expect(data[4].Seq == data[1].Seq && data[4].To == lineB, "repair: %v", data[4])
	ack := head(s, "ACK", seen[*wire.Ack](s, lineB, lineA)).record
	s.expect(ack.Received == data[1].Seq && slices.Equal(ack.Ranges, []wire.Range{{First: data[2].Seq, Count: 2}}), "selective ACK: %+v", ack)

	// Only what lay behind the gap was held.
	got := apps[0].items
	equal(s, "time of the message before the gap", got[1].At, data[0].At+delay)
	equal(s, "time of the message behind it", got[4].At, data[4].At+delay)
	equal(s, "time of that at the other member", apps[1].items[4].At, data[3].At+delay)
}

func TestOneMulticastRepairsManyMembers(t *testing.T) {
	members := lines(32)
	s := newScene(t, append(members, rp1)...)
	p, _ := s.group(rp1, groupSpec(members...))
	s.loseData(1, members...)
	s.deliver(p, 2, full)
	data := s.sent(wire.KindData, rp1)
	s.expect(len(data) == 3 && data[2].Seq == data[0].Seq && data[2].To == 0, "data frames: %v", data)
}

func TestMessageIsKeptUntilEveryMemberHasConsumedIt(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	p, apps := s.group(lineA, groupSpec(lineB, lineC))
	apps[1].Stall(100 * ms)
	p.Send(3, full, 0)
	s.run(99 * ms)
	for _, m := range p.Report().Members {
		equal(s, "received", m.Received, 4)
	}
	frames, _ := s.Card(lineA).Fast.Held()
	equal(s, "frames kept", frames, 3)
	s.await(30*ms, p.Settled)
	frames, _ = s.Card(lineA).Fast.Held()
	equal(s, "frames kept", frames, 0)
}

func TestFailedTransmitIsRepairedAsALoss(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	s.Card(lineA).SetCarrier(false)
	p.Send(3, full, 0)
	s.run(ms)
	s.expect(s.counter(lineA, "dropped_unsendable") >= 3, "no transmit failed")
	s.Card(lineA).SetCarrier(true)
	s.await(50*ms, p.Settled)
	equal(s, "messages", len(apps[0].items), 4)
	equal(s, "repairs", s.counter(lineA, "repairs"), 3)
}

func TestReplayAndReorderCopyNothing(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	// Where each frame's payload lies as it leaves the sender, or enters a receiver.
	left, entered := map[wire.Seq][]*byte{}, map[*byte]bool{}
	for _, card := range s.cards {
		card.SetCapture(func(_ int, outgoing bool, frame []byte) {
			var h wire.Header
			if body := parse(&h, frame); h.Kind == wire.KindData && outgoing {
				left[h.Seq] = append(left[h.Seq], &body[0])
			} else if h.Kind == wire.KindData {
				entered[&body[wire.DataHeaderSize+wire.PrefixSize]] = true
			}
		})
	}
	s.loseData(2, rp1, rp2)
	on1.Batch, on1.Pace = 4, time.Hour
	p.Send(4, full, 0)
	s.run(10 * ms)
	s.Card(rp1).Crash()
	s.await(time.Second, p.Settled)

	equal(s, "repairs", s.counter(lineA, "repairs"), 2)
	equal(s, "frames", len(left), 4)
	for seq, places := range left {
		s.expect(len(places) > 1 && len(slices.Compact(places)) == 1, "frame %d left from %v", seq, places)
	}
	equal(s, "messages", len(on2.items), 4)
	for _, item := range on2.items {
		s.expect(entered[&item.Data[0]], "message %d is not where the NIC put it", item.ID)
	}
}

func TestAMemberWithNoFilterLeftRefusesAGroupUntilOneIsFree(t *testing.T) {
	s := newScene(t, rp1)
	s.Quirks.Filters = 2 // the chassis's, and one
	s.boot(lineA)
	spec := control.NewSenderSpec(inspect.Group, "first")
	spec.Members = []wire.Addr{lineA}
	first, _ := s.group(rp1, spec)

	spec.Name = "second"
	s.app(lineA, spec.Name, true)
	second := s.Card(rp1).Publish(spec, 0)
	second.Send(1, 8, 0)
	s.run(100 * ms)
	equal(s, "reason", second.Report().Members[0].Reason, wire.ReasonFull.String())
	first.Close()
	s.deliver(second, 1, 8)
}
