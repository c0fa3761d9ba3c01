package sim

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// These are scripts, not the seeds that found the faults, since what a seed does
// changes with the protocol.

func TestCardsThatBootInStepFindEachOther(t *testing.T) {
	s := stage(t, control.Settings{})
	s.Boot(rp1, mtu)
	s.Boot(rp2, mtu)
	s.run(50 * ms)
	equal(s, "peers", len(s.events(rp1, inspect.PeerUp))+len(s.events(rp2, inspect.PeerUp)), 2)
}

func TestRemovedMemberForgetsTheStream(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, _ := s.group(lineA, groupSpec(lineB))
	p.SetMember(lineB, false)
	s.run(ms)
	p.SetMember(lineB, false) // by which the sender forgets it
	p.Close()
	s.await(5*time.Second, s.Card(lineB).Empty)
}

func TestClosingGroupReportsWhatADepartedMemberMissed(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 4}).boot(lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	apps[0].Stall(time.Hour)
	p.Send(4, full, 0)
	s.run(10 * ms)
	p.Close()
	apps[0].Close()
	s.await(time.Second, p.Settled)
	equal(s, "last lost", p.Report().Members[0].LostLast, 5)
}

func TestNodeWithNoJoinedProcessorLosesLoudly(t *testing.T) {
	s := newScene(t, rp1, lineA)
	s.app(rp1, "group", true)
	p := s.Card(lineA).Publish(groupSpec(rp), 0)
	s.deliver(p, 1, 8)
	s.boot(rp2).Card(rp1).Crash()
	s.run(2 * time.Second)
	s.deliver(p, 1, 8)
	equal(s, "loss reported", p.Is(control.StateLossy), true)
}

func TestForgivingHidesNoLaterLoss(t *testing.T) {
	s := newScene(t, lineA, lineB)
	early, late := s.app(lineB, "group", true), s.app(lineB, "group", true)
	p, _ := s.group(lineA, groupSpec(lineB))
	late.Stall(time.Hour)
	for _, a := range []*app{late, early} {
		a.Stall(time.Hour)
		p.Send(1, 8, 0)
		s.run(ms)
	}
	early.Close()
	s.run(5 * ms)
	equal(s, "first lost", p.Report().Members[0].LostFirst, 3)
	p.Forgive()
	late.Close()
	s.await(time.Second, p.Settled)
	equal(s, "first lost", p.Report().Members[0].LostFirst, 2)
}

func TestNeedlessRepairKeepsNoFrame(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineB).Stall(time.Hour)
	p, card := s.connect(lineA, lineB), s.Card(lineA)
	s.Lose = func(f *Frame, _ wire.Addr) bool {
		return carries[*wire.Ack](f) && len(s.sent(wire.KindData, lineA)) > 0
	}
	p.Send(1, 3000, 0)
	s.run(5 * ms)
	acks := seen[*wire.Ack](s, lineB, lineA)
	ack := acks[len(acks)-1].record
	card.Do(func() { // a NAK, and in the same turn the news that the frame has come after all
		card.Fast.Record(card.Fast.Peers[lineB], &wire.Nak{Session: ack.Session, Ranges: []wire.Range{{First: ack.Received - 1, Count: 1}}})
		card.Fast.Record(card.Fast.Peers[lineB], ack)
	})
	frames, _ := card.Fast.Held()
	equal(s, "frames kept", frames, 0)
}

func TestFailedSwitchoverRepeatsNothingToTheStandby(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.Exact = true
	s.listen(rp1).Stall(time.Hour)
	standby, p := s.listen(rp2), s.connect(lineA, rp.Standby())
	s.deliver(p, 1, 8)
	s.Card(rp2).Hook = task(control.Arriving, 800*ms, errors.New("no disk"))
	s.After(ms, func() { p.Send(1, 8, 0) })
	s.expect(s.switchOver(rp1) != nil, "the switchover did not fail")
	s.await(time.Second, p.Settled)
	s.expect(len(standby.items) == 2 && standby.repeats() == 0, "got %+v", standby.items)
}

func TestStrayFrameDeliversNothingBehindTheSendersBack(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	on1.Stall(time.Hour)
	p.Send(1, 8, 0)
	s.run(ms)
	stray := head(s, "data", s.sent(wire.KindData, lineA)).Bytes
	s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Source == rp2 && carries[*wire.Ack](f) }
	equal(s, "switchover", s.switchOver(rp1), nil)
	*(*wire.MAC)(stray) = mac(rp2, 0)
	s.Inject(0, stray)
	s.run(ms)
	equal(s, "messages before the sender knows of the session", len(on2.items), 0)
	s.Lose = nil
	s.await(time.Second, p.Settled)
	equal(s, "messages", len(on2.items), 1)
}

func TestFrameHalfTheNumbersAwayIsDropped(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	s.deliver(p, 1, 8)
	sender, last := s.Card(lineA), head(s, "data", s.sent(wire.KindData, lineA))
	s.Betrayed = true
	for _, distance := range []wire.Seq{1<<63 - 1, 1 << 63, 1<<63 + 1, 1<<63 + 2, 1<<63 + 100} {
		poll := &wire.Poll{Lane: last.Lane, Epoch: 1, Next: last.Seq + distance, Stable: last.Seq}
		sender.Do(func() { sender.Fast.Wire.Send(sender.Fast.Peers[lineB], poll) })
		forged := Decode(last.Bytes, last.At)
		forged.Seq += distance
		sender.Fast.Wire.Seal().Close(forged.Bytes[s.Ethernet.Size():], forged.Header, wire.DataHeaderSize, make([]byte, 10))
		s.Inject(0, forged.Bytes)
		s.run(ms)
		p.Send(1, 8, 0)
		s.run(5 * ms)
	}
	equal(s, "messages", len(apps[0].items), 7)
}

func TestAGroupDownToItsGuaranteedFrameWaitsForNoTimer(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 2}).boot(lineA, lineB, lineC)
	p, _ := s.group(lineA, groupSpec(lineB, lineC))
	p.Send(100, full, 0)
	s.await(100*8*delay, p.Settled)
}

func TestAnActiveWithNoLinksLearnsOfAHigherTerm(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.Card(lineA).SetRole(wire.Standby) // it takes the role back, in term 2
	s.run(2 * time.Second)
	s.Card(lineA).Crash()
	heal := s.Block(lineB, lineA) // so that it finds nobody, and starts again at term 1
	restarted := s.Boot(lineA, mtu)
	s.run(time.Second)
	heal()
	s.run(3 * time.Second)
	_, term := restarted.Role()
	equal(s, "term", term.Counter(), 3)
}

func TestForcingASuspendedActiveEndsItsStreams(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, _ := s.group(rp1, groupSpec(lineA))
	s.Card(rp1).SetCarrier(false)
	s.run(2 * time.Second)
	s.Card(rp1).SetRole(wire.Active)
	s.expect(errors.Is(p.Err(), control.ErrNotActive), "its stream goes on: %v", p.Err())
}

func TestMemberThatIsAddedAgainLongAfterIsToldTheExactGap(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	p.SetMember(lineB, false)
	s.deliver(p, 3, 8)
	s.run(10 * time.Second)
	equal(s, "streams that the member remembers", len(s.Card(lineB).Fast.Streams()), 0)

	p.SetMember(lineB, true)
	s.run(10 * ms)
	gap := apps[0].items[len(apps[0].items)-1]
	equal(s, "the gap", wire.Span{First: gap.First, End: gap.End}, wire.Span{First: 2, End: 5})
}

func TestLossIsReportedWhenAMemberLeavesAndIsOfferedInOneTurn(t *testing.T) {
	s := newScene(t, lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	s.Card(lineA).Pause(10*ms, true)
	apps[0].Close()
	s.run(ms)
	s.app(lineB, "group", true)
	_ = p.producer.Put(p.content(2, 8)) // unkicked, so that the turn that ends the pause finds it
	p.messages = append(p.messages, record{size: 8})
	s.run(20 * ms)
	s.await(time.Second, p.Settled)
	member := p.Report().Members[0]
	equal(s, "the loss", [2]uint64{member.LostFirst, member.LostLast}, [2]uint64{2, 2})
}

// An epoch that wrapped would look old to a member, which could then never rejoin.
func TestMembersThatRefuseDoNotUseUpEpochs(t *testing.T) {
	const year, watched = 365 * 24 * time.Hour, 10 * time.Second
	s := newScene(t, append(lines(16), rp1)...)
	s.Card(rp1).Publish(groupSpec(lines(16)...), 0).Flush()
	s.run(time.Second)
	s.forget()
	s.run(watched)
	joins := seen[*wire.Join](s, rp1, lineA)
	used := joins[len(joins)-1].record.Epoch - head(s, "join", joins).record.Epoch
	years := math.MaxUint32 / float64(used) * float64(watched) / float64(year)
	s.expect(years > 30, "the epochs last for %.1f years", years)
}
