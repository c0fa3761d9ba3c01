package sim

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestDataStartsAHandshakeWithBothProcessors(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	equal(s, "switchover", s.switchOver(rp1), nil)
	_, active, p := s.listen(rp1), s.listen(rp2), s.connect(lineA, rp)
	s.run(10 * ms)
	equal(s, "links before data", len(s.events(lineA, inspect.LinkUp)), 0)
	s.deliver(p, 3, 8)
	for addr, role := range map[wire.Addr]wire.Role{rp1: wire.Standby, rp2: wire.Active} {
		open := head(s, "open", s.signals(wire.SignalOpen, lineA, addr))
		accept := head(s, "accept", s.signals(wire.SignalAccept, addr, lineA))
		confirm := head(s, "confirm", s.signals(wire.SignalConfirm, lineA, addr))
		s.expect(open.At < accept.At && accept.At < confirm.At, "signals out of order")
		s.expect(open.record.Status.Role == wire.Active && accept.record.Status.Role == role, "roles: %v, %v", open.Frame, accept.Frame)
	}
	equal(s, "messages", len(active.items), 3)
}

func TestResponderSendsNothingBeforeTheThirdSignal(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineA)
	s.listen(lineB)
	s.Lose = func(f *Frame, _ wire.Addr) bool { return signals(f, wire.SignalConfirm) }
	s.connect(lineA, lineB).Send(1, 8, 0)
	s.run(ms)
	reply := s.connect(lineB, lineA)
	reply.Send(1, 8, 0)
	s.run(50 * ms)
	equal(s, "joins and data", len(seen[*wire.Join](s, lineB, lineA))+len(s.sent(wire.KindData, lineB)), 0)
	s.Lose = nil
	s.await(time.Second, reply.Settled)
}

func TestAllFourLinksExistAfterOneMessage(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA, lineA.Mate())
	s.link(lineA)
	for _, card := range s.cards {
		for _, peer := range card.Slow.DescribePeers() {
			s.expect(peer.Link == "up", "%v's link to %v is %s", card.Addr, peer.Addr, peer.Link)
		}
	}
}

func TestHigherAddressWinsWhenBothEndsOpen(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineA)
	s.listen(lineB)
	up, down := s.connect(lineA, lineB), s.connect(lineB, lineA)
	up.Send(1, 8, 0)
	s.deliver(down, 1, 8)
	s.await(10*ms, up.Settled)
	open := head(s, "open", s.signals(wire.SignalOpen, lineA, lineB))
	equal(s, "time of the other open", head(s, "open", s.signals(wire.SignalOpen, lineB, lineA)).At, open.At)
	equal(s, "answers to the higher", len(s.signals(wire.SignalAccept, lineA, lineB)), 1)

	s.Inject(0, open.Bytes)
	s.run(10 * ms)
	equal(s, "answers to the lower", len(s.signals(wire.SignalAccept, lineB, lineA)), 0)
	equal(s, "links", len(s.events(lineA, inspect.LinkUp))+len(s.events(lineB, inspect.LinkUp)), 2)

	s.Card(lineA).Crash()
	s.boot(lineA)
	s.deliver(s.connect(lineA, lineB), 1, 8)
	equal(s, "links after a restart", len(s.events(lineB, inspect.LinkUp)), 2)
}

func TestSetUpFixesTheFirstNumberAndWindow(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 16}).boot(lineA, lineB)
	s.listen(lineB).Stall(time.Hour)
	s.Card(lineA).Publish(spec(inspect.Connection, lineB), 1).Send(20, full, 0)
	s.run(100 * ms)
	join, ack := head(s, "join", seen[*wire.Join](s, lineA, lineB)).record, head(s, "ACK", seen[*wire.Ack](s, lineB, lineA)).record
	equal(s, "first number", join.Frame, 4)
	equal(s, "limit", ack.Limit, 4+8)
	equal(s, "frames", len(s.sent(wire.KindData, lineA)), 8)
}

func TestOldAndImpossibleAcksChangeNothing(t *testing.T) {
	s := newScene(t, lineA, lineB)
	a, p := s.listen(lineB), s.Card(lineA).Publish(spec(inspect.Connection, lineB), math.MaxUint64-1)
	s.deliver(p, 3, full)
	a.Stall(20 * ms)
	p.Send(3, full, 0)
	s.run(5 * ms)
	before, acks, fast := p.Report().Members[0], seen[*wire.Ack](s, lineB, lineA), s.Card(lineA).Fast
	ahead, overconsumed := *acks[len(acks)-1].record, *acks[len(acks)-1].record
	ahead.Received, ahead.Consumed, overconsumed.Consumed = ahead.Received+1, 7, 8
	for _, ack := range []*wire.Ack{acks[0].record, acks[len(acks)-1].record, &ahead, &overconsumed} {
		s.Card(lineA).Do(func() { fast.Record(fast.Peers[lineB], ack) })
		equal(s, "member", p.Report().Members[0], before)
	}
	s.await(50*ms, p.Settled)
	equal(s, "messages", len(a.items), 6)
}

// fillWindow returns a connection that a stalled application has stopped, though
// its sender has frames to spare.
func fillWindow(t *testing.T) (*scene, *Publisher, *app) {
	s := stage(t, control.Settings{SharedFrames: 16}).boot(lineB)
	s.Settings.SharedFrames = 256
	s.boot(lineA)
	spec := spec(inspect.Connection, lineB)
	spec.QueueBytes = control.MinQueue
	a, p := s.listen(lineB), s.Card(lineA).Publish(spec, 0)
	a.Stall(time.Hour)
	p.Send(100, full, 0)
	s.run(200 * ms)
	return s, p, a
}

func TestFullWindowStopsTheSenderAndThenItsQueue(t *testing.T) {
	s, p, _ := fillWindow(t)
	acks := seen[*wire.Ack](s, lineB, lineA)
	last := acks[len(acks)-1].record
	equal(s, "limit", last.Limit, last.Received)
	equal(s, "frames", len(s.sent(wire.KindData, lineA)), 8)
	equal(s, "messages taken", p.Written(), 8+control.MinQueue/(full+wire.PrefixSize))
}

func TestWindowUpdateComesUnaskedAtAThreshold(t *testing.T) {
	s, p, a := fillWindow(t)
	s.Lose = func(f *Frame, _ wire.Addr) bool { return carries[*wire.Poll](f) }
	s.forget()
	a.Stall(0)
	start := s.now
	s.run(ms)
	update := head(s, "update", seen[*wire.Ack](s, lineB, lineA))
	s.expect(update.At == start && update.record.Limit == update.record.Received+8, "update: %v", update.Frame)
	s.Lose = nil
	s.await(time.Second, p.Settled)
}

func TestWindowProbeMakesUpForALostUpdate(t *testing.T) {
	s, p, a := fillWindow(t)
	s.forget()
	s.After(5*ms, s.Block(lineB, lineA))
	a.Stall(0)
	s.await(time.Second, p.Settled)
	probes, resumed := seen[*wire.Poll](s, lineA, lineB), head(s, "data", s.sent(wire.KindData, lineA))
	s.expect(slices.ContainsFunc(probes, func(p sighting[*wire.Poll]) bool { return p.At+2*delay == resumed.At }), "data did not follow a probe")
}

func TestUnreceivedMessagesAreRetransmittedOnATimer(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, _, _ := s.link(lineA)
	s.Block(lineA, rp1)
	p.Send(1, 8, 0)
	s.run(200 * ms)
	data := s.sent(wire.KindData, lineA)
	s.expect(len(data) > 2 && len(data) < 20 && data[2].Seq == data[0].Seq, "data frames: %v", data)
}

func TestIdleLinkCarriesOnlyUnansweredKeepalives(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	s.link(lineA)
	s.forget()
	s.run(2 * time.Second)
	keepalives := s.signals(wire.SignalKeepalive, lineA, rp1)
	equal(s, "role", head(s, "keepalive", keepalives).record.Status.Role, wire.Active)
	equal(s, "records", len(seen[wire.Record](s, lineA, rp1)), len(keepalives))
	for _, other := range seen[wire.Record](s, rp1, lineA) {
		s.expect(signals(other.Frame, wire.SignalKeepalive), "not a keepalive: %v", other.Frame)
		s.expect(!slices.ContainsFunc(keepalives, func(k sighting[*wire.Signal]) bool { return k.At+delay == other.At }), "an answer: %v", other.Frame)
	}
}

func TestAnyFrameKeepsALinkAndSilenceBreaksIt(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.listen(lineB)
	p := s.connect(lineA, lineB)
	s.deliver(p, 1, 8)
	s.Lose = func(f *Frame, to wire.Addr) bool { return to == lineB && f.Kind != wire.KindData }
	for range 6 {
		p.Send(1, 8, 0)
		s.run(500 * ms)
	}
	s.run(500 * ms)
	equal(s, "breaks within the tolerance", len(s.events(lineB, inspect.LinkDown)), 0)
	s.run(600 * ms)
	equal(s, "breaks after it", len(s.events(lineB, inspect.LinkDown)), 1)
}

func TestBrokenLinkMovesMessagesAndNoRole(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	p, on1, on2 := s.link(lineA)
	s.ForbidTakeovers()
	s.Block(rp1, lineA)
	s.Block(lineA, rp1)
	p.Send(1, 8, 0)
	s.run(2 * time.Second)
	equal(s, "target of the offer to the partner", head(s, "join", seen[*wire.Join](s, lineA, rp2)).record.Target, rp)
	equal(s, "refusal", head(s, "leave", seen[*wire.Leave](s, rp2, lineA)).record.Reason, wire.ReasonWrongRole)
	equal(s, "messages", len(on1.items)+len(on2.items), 1)
}

func TestDatagramsNeedNoLinkAndProbeTheOtherProcessor(t *testing.T) {
	for target, to := range map[wire.Addr]wire.Addr{rp: rp1, rp.Standby(): rp2} {
		s := newScene(t, rp1, rp2, lineA)
		a, p := s.listen(to), s.Card(lineA).Publish(spec(inspect.Datagram, target), 0)
		s.deliver(p, 29, 1000)
		s.run(ms)
		equal(s, "datagrams", len(a.items), 29)
		equal(s, "role named", a.items[0].Target, target)
		equal(s, "probes", len(s.signals(wire.SignalRoleProbe, lineA, to.Mate())), 2)
		equal(s, "answers", len(seen[wire.Record](s, to.Mate(), lineA)), 0)
		equal(s, "links", len(s.events(lineA, inspect.LinkUp)), 0)
	}
}

func TestCardsWithDifferentTolerancesKeepTheirLink(t *testing.T) {
	s := newScene(t, rp1, rp2, lineB)
	s.Settings.LinkTolerance, s.Settings.HangTimeout = 20*time.Second, 20*time.Second
	s.boot(lineA)
	p, _, _ := s.link(lineA)
	s.run(30 * time.Second)
	s.deliver(p, 1, 8)
	equal(s, "peers lost", len(s.events(rp1, inspect.PeerDown))+len(s.events(lineB, inspect.PeerDown)), 0)
}
