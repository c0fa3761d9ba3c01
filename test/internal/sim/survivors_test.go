package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// A table is a resuming group, and a mirror on each of its members.
type table struct {
	*scene
	spec    control.SenderSpec
	mirrors map[wire.Addr]*mirror
}

// newTable returns a table from rp1 whose members have had message 1.
func newTable(s *scene, members ...wire.Addr) (*table, *Publisher) {
	t := &table{s, groupSpec(members...), map[wire.Addr]*mirror{}}
	t.spec.Resume, t.spec.Snapshots = true, 1
	for _, addr := range members {
		t.mirrors[addr] = newMirror(s.Card(addr), t.spec.Name)
	}
	p := s.Card(rp1).Publish(t.spec, 0)
	s.deliver(p, 1, 8)
	for _, addr := range members {
		m := t.mirrors[addr]
		s.await(time.Second, func() error { return cmp.Or(m.equals(p), p.source.idle()) })
		m.snapshots = 0
	}
	return t, p
}

// scatter sends four frames, of which each member named gets only that many.
func (t *table) scatter(p *Publisher, gets map[wire.Addr]wire.Seq) {
	t.forget()
	t.Lose = func(f *Frame, to wire.Addr) bool {
		n, limited := gets[to]
		return f.Kind == wire.KindData && limited && f.Seq-t.sent(wire.KindData, f.Source)[0].Seq >= n
	}
	p.Send(4, full, 0)
	t.run(200 * time.Microsecond)
	t.Lose = nil
}

func (t *table) awaitLast(limit time.Duration, last uint64, members ...wire.Addr) {
	t.t.Helper()
	t.await(limit, func() error {
		for _, addr := range members {
			if m := t.mirrors[addr]; m.last != last {
				return fmt.Errorf("%v has had %d, not %d", m, m.last, last)
			}
		}
		return nil
	})
}

// resume starts the new active's publisher, and has it send one message.
func (t *table) resume() *Publisher {
	t.t.Helper()
	t.await(5*time.Second, func() error {
		if t.Card(rp) == nil {
			return fmt.Errorf("%v has no active", rp)
		}
		return nil
	})
	p := t.Card(rp).Publish(t.spec, 0)
	t.deliver(p, 1, 8)
	return p
}

func (t *table) expectNoSnapshots(p *Publisher, members ...wire.Addr) {
	t.t.Helper()
	for _, addr := range members {
		equal(t.scene, "difference", t.mirrors[addr].equals(p), nil)
		equal(t.scene, "snapshots", t.mirrors[addr].snapshots, 0)
	}
}

func TestSurvivorsAgreeAndTheNextActiveGoesOn(t *testing.T) {
	for name, depose := range map[string]func(*scene){
		"crash":     func(s *scene) { s.Card(rp1).Crash() },
		"cable":     func(s *scene) { s.Card(rp1).SetCarrier(false) },
		"demotion":  func(s *scene) { s.Card(rp1).SetRole(wire.Standby) },
		"promotion": func(s *scene) { s.Card(rp2).SetRole(wire.Active) },
	} {
		t.Run(name, func(t *testing.T) {
			s, p := newTable(newScene(t, rp1, rp2, lineA, lineB, lineC), lines(3)...)
			s.scatter(p, map[wire.Addr]wire.Seq{lineA: 0, lineB: 3, lineC: 1})
			depose(s.scene)
			s.awaitLast(time.Second, 4, lines(3)...)
			heir := s.Card(rp2).Publish(s.spec, 0)
			s.deliver(heir, 1, 8)
			equal(s.scene, "end", heir.Report().Resumed.Last, 4)
			s.expectNoSnapshots(heir, lines(3)...)
		})
	}
}

func TestSurvivorsWaitForOneThatNoticesLater(t *testing.T) {
	s, p := newTable(newScene(t, rp1, lineA, lineB), lineA, lineB)
	s.Block(rp1, lineA)
	s.run(500 * ms)
	s.scatter(p, nil)
	s.Card(rp1).Crash()
	s.awaitLast(2*time.Second, 5, lineA, lineB)
}

func TestFramesOutlastTheWaitForADeadRelay(t *testing.T) {
	short := control.Settings{LinkTolerance: 100 * ms}
	s, p := newTable(stage(t, short).boot(rp1, rp2, lineA, lineB, lineC), lines(3)...)
	s.scatter(p, map[wire.Addr]wire.Seq{lineB: 0, lineC: 0})
	s.Card(rp1).Crash()
	s.Lose = func(f *Frame, to wire.Addr) bool { return f.Kind == wire.KindData && to == lineC }
	s.awaitLast(time.Second, 5, lineB)
	s.Card(lineA).Crash()
	s.Lose = nil
	s.awaitLast(time.Second, 5, lineC)
}

func TestStraysFromADeadRelayCarryNobodyAhead(t *testing.T) {
	s, p := newTable(newScene(t, rp1, rp2, lineA, lineB, lineC), lines(3)...)
	s.scatter(p, map[wire.Addr]wire.Seq{lineB: 2, lineC: 1})
	second := s.sent(wire.KindData, rp1)[1].Seq
	s.Card(rp1).Crash()
	s.Lose = func(f *Frame, to wire.Addr) bool { return f.Kind == wire.KindData && (to == lineB || f.Seq == second) }
	s.run(100 * ms)
	s.Card(lineA).Crash()
	s.Lose = nil
	s.run(time.Second)
	s.awaitLast(0, 3, lineB, lineC)
}

func TestNextActiveForgetsWhatOnlyADeadMemberHad(t *testing.T) {
	s, p := newTable(newScene(t, rp1, rp2, lineA, lineB), lineA, lineB)
	s.scatter(p, map[wire.Addr]wire.Seq{lineB: 1})
	s.Card(rp1).Crash()
	s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Kind == wire.KindData }
	s.run(100 * ms)
	heir := s.Card(rp2).Publish(s.spec, 0)
	heir.Send(1, 8, 0)
	s.run(10 * ms)
	s.Card(lineA).Crash()
	s.Lose = nil
	s.run(500 * ms)
	newMirror(s.Boot(lineA, mtu), s.spec.Name)
	s.await(5*time.Second, heir.Settled)
	equal(s.scene, "end", heir.Report().Resumed.Last, 2)
	s.expectNoSnapshots(heir, lineB)
}

func TestDeposedActiveAloneNeedsASnapshot(t *testing.T) {
	s, p := newTable(newScene(t, rp1, rp2, lineA), rp1, lineA)
	s.scatter(p, map[wire.Addr]wire.Seq{lineA: 1})
	s.Card(rp1).SetRole(wire.Standby)
	heir := s.resume()
	s.expectNoSnapshots(heir, lineA)
	s.await(time.Second, func() error { return s.mirrors[rp1].equals(heir) })
	equal(s.scene, "snapshots", s.mirrors[rp1].snapshots, 1)
}

func TestActiveThatDiesBeforeItsFirstMessageCostsNoSnapshot(t *testing.T) {
	s, _ := newTable(newScene(t, rp1, rp2, lineA, lineB), lineA, lineB)
	equal(s.scene, "switchover", s.switchOver(rp1), nil)
	s.Lose = func(f *Frame, to wire.Addr) bool {
		return to == lineB && slices.ContainsFunc(f.Records, func(r wire.Record) bool {
			j, ok := r.(*wire.Join)
			return ok && !j.Recall
		})
	}
	s.Card(rp2).Publish(s.spec, 0).Flush()
	s.run(5 * ms)
	s.Card(rp2).Crash()
	s.Lose = nil
	s.expectNoSnapshots(s.resume(), lineA, lineB)
}

func TestDroppedMemberIsToldExactlyWhatItMissed(t *testing.T) {
	s, p := newTable(newScene(t, rp1, rp2, lineA, lineB), lineA, lineB)
	undo := s.Block(rp1, lineB)
	s.deliver(p, 4, 8)
	s.Card(rp1).Crash()
	undo()
	m, gaps := s.mirrors[lineB], []wire.Span{}
	m.Shown = func(item Item) {
		if m.shown(item); item.Form == control.Gap {
			gaps = append(gaps, wire.Span{First: item.First, End: item.End})
		}
	}
	heir := s.resume()
	s.await(time.Second, func() error { return m.equals(heir) })
	s.expect(slices.Equal(gaps, []wire.Span{{First: 2, End: 6}}), "gaps: %v", gaps)
}

func TestMemberThatAcceptsLateCanStillBeBroughtLevel(t *testing.T) {
	s, p := newTable(newScene(t, rp1, rp2, lineA, lineB, lineC), lineA, lineC)
	s.app(lineB, s.spec.Name, true)
	s.mirrors[lineC].Stall(time.Hour) // so that the sender keeps every frame
	s.Lose = func(f *Frame, to wire.Addr) bool {
		return f.Source == lineB && carries[*wire.Ack](f) || f.Kind == wire.KindData && f.Lane == 1 && to == lineB
	}
	s.Card(rp1).Slow.NeedLinks(lineB.Node())
	s.run(ms)
	p.SetMember(lineB, true)
	s.run(200 * time.Microsecond)
	p.Send(4, full, 0)
	p.Flush()
	s.run(300 * time.Microsecond)
	s.Lose = func(f *Frame, to wire.Addr) bool { return f.Kind == wire.KindData && f.Lane == 1 && to == lineB }
	ack := seen[*wire.Ack](s.scene, lineB, rp1)[0].record
	s.Card(rp1).Do(func() { s.Card(rp1).Fast.Record(s.Card(rp1).Fast.Peers[lineB], ack) })
	s.run(ms)
	joins := seen[*wire.Join](s.scene, rp1, lineB)
	equal(s.scene, "first message due", joins[len(joins)-1].record.Start, 6)
}

func TestResumingWaitsForTheStreamThatIsClosing(t *testing.T) {
	s, p := newTable(newScene(t, rp1, lineA), lineA)
	s.mirrors[lineA].Stall(50 * ms)
	p.Send(3, 8, 0)
	s.run(ms)
	p.Close()
	heir := s.resume()
	equal(s.scene, "end", heir.Report().Resumed.Last, 4)
	s.expectNoSnapshots(heir, lineA)
}

func TestKeptFramesDoNotHoldASmallWindowShut(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 2}).boot(rp1, lineA, lineB)
	p, _ := s.group(rp1, groupSpec(lineA, lineB))
	for range 5 {
		s.run(5 * ms)
		p.Send(1, 8, 0)
		s.await(20*ms, p.Settled)
	}
}

func TestSubscriberThatClosesDuringTheAgreementLeavesNothing(t *testing.T) {
	s := newScene(t, rp1, lineA, lineB)
	_, apps := s.group(rp1, groupSpec(lineA, lineB))
	s.Card(lineB).Crash()
	s.Card(rp1).Do(s.Card(rp1).SayGoodbye)
	s.run(10 * ms)
	s.Card(rp1).Crash()
	apps[0].Close()
	s.await(5*time.Second, s.Card(lineA).Empty)
}

// A tally is a service that counts messages. It consumes each only once its
// standby has consumed a record of the count and the message's id.
type tally struct {
	state   tallyState
	records *Publisher
}

type tallyState struct{ count, last uint64 }

// startTally runs one on a card. Sent holds what each record stands for.
func startTally(card *Card, sent map[*Publisher][]tallyState) *tally {
	t := new(tally)
	card.Subscribe("records", false).Shown = func(item Item) {
		if item.Form != control.Gap {
			t.state = sent[item.view.publisher][item.ID-1]
		}
	}
	service := card.Subscribe("service", false)
	service.Batch = 8
	service.Shown = func(item Item) {
		if item.ID > t.state.last {
			t.state = tallyState{t.state.count + 1, item.ID}
		}
		if t.records == nil || t.records.Is(control.StateShut) {
			records := spec(inspect.Connection, card.Addr.Standby())
			records.Name = "records"
			t.records = card.Publish(records, 0)
		}
		sent[t.records] = append(sent[t.records], t.state)
		t.records.Send(1, 16, 0)
		t.records.Flush()
	}
	service.Busy = func() bool { return t.records.Settled() != nil }
	return t
}

func TestCounterThatWaitsForItsStandbyIsExactAcrossCrashes(t *testing.T) {
	const crashes, burst = 30, 40
	s := stage(t, control.Settings{LinkTolerance: 100 * ms}).boot(rp1, rp2, lineA)
	s.Watch = nil
	s.SetFaults(memnet.Faults{Delay: delay, Loss: 0.02})
	random, sent, tallies := rand.New(rand.NewPCG(1, 1)), map[*Publisher][]tallyState{}, map[*Card]*tally{}
	for _, addr := range rp.Processors() {
		tallies[s.Card(addr)] = startTally(s.Card(addr), sent)
	}
	restart := func(card *Card) {
		s.run(time.Duration(random.IntN(400)) * time.Microsecond)
		card.Crash()
		s.run(50 * ms)
		card = s.Boot(card.Addr, mtu)
		tallies[card] = startTally(card, sent)
		s.await(5*time.Second, s.RolesSettled)
	}
	p := s.connect(lineA, rp)
	s.deliver(p, 1, 8)
	for i := range crashes {
		p.Send(burst, 100, 0)
		restart(s.Card(rp))
		if i%3 == 0 { // and the new standby, as it catches up
			restart(s.Card(rp.Standby()))
		}
		s.deliver(p, 1, 8)
		for _, addr := range rp.Processors() {
			equal(s, "count", tallies[s.Card(addr)].state.count, p.Written())
		}
	}
}

func TestMemberThatWaitsForMemoryAsAGroupEndsStillGetsWhatOthersHad(t *testing.T) {
	s := stage(t, control.Settings{MessageMemory: 1024 * 4 * full}).boot(rp1, rp2, lineA, lineB) // one message out of turn
	p, apps := s.group(rp1, groupSpec(lineA, lineB))
	s.Lose = func(f *Frame, to wire.Addr) bool { return to == lineB && carries[*wire.Poll](f) } // and so its turn
	apps[1].Stall(20 * time.Millisecond)
	p.Send(2, 3*full, 0)
	s.run(5 * time.Millisecond)
	equal(s, "messages at the quick member", len(apps[0].items), 3)

	s.Card(rp1).SetRole(wire.Standby)
	s.run(100 * time.Millisecond)
	equal(s, "messages at the slow member", len(apps[1].items), 3)
	equal(s, "gaps", apps[1].gaps(), 0)
}

func TestIDsOfAStandbysStreamDoNotCountForOneThatItDidNotFollow(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA, lineB)
	onA := s.app(lineA, groupSpec().Name, true)
	s.app(lineB, groupSpec().Name, true)
	stream := func(from, first wire.Addr, count int, later ...wire.Addr) {
		spec := groupSpec(first)
		spec.Resume = true
		p := s.Card(from).Publish(spec, 0)
		s.deliver(p, count, 8)
		for _, member := range later {
			p.SetMember(member, true)
		}
		s.run(100 * ms)
		p.Close()
		s.run(100 * ms)
	}
	stream(rp1, lineA, 10)
	stream(rp1, lineB, 4)
	stream(rp2, lineB, 6, lineA) // which leaves A at the same id as the first, but of other messages
	gaps := onA.gaps()
	stream(rp1, lineA, 1)
	equal(s, "gaps", onA.gaps(), gaps+1)
}
