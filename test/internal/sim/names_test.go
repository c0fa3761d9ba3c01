package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestAChassisAgreesOnItsNamesAndThenSaysNoMore(t *testing.T) {
	s := newScene(t, lines(8)...)
	last := s.Boot(rp1, mtu)
	for _, card := range s.cards {
		for i := range 100 {
			card.Subscribe(fmt.Sprint("a name of some length, number ", i), i%2 == 0)
		}
	}
	s.await(60*ms, s.NamesAgree) // most of which the last takes to claim its address
	last.subscribers[0].Close()
	s.await(ms/10, s.NamesAgree)

	s.run(ms)
	s.forget()
	s.run(5 * time.Second)
	for _, f := range s.frames {
		s.expect(!carries[*wire.Names](f) && !carries[*wire.NamesAck](f), "nothing has changed, and yet %v", f)
	}
}

func TestADaemonMayDieAfterAnyFrame(t *testing.T) {
	for _, victim := range []wire.Addr{lineA, lineB} {
		for step, struck := 1, true; struck; step++ {
			s := newScene(t, lineA, lineB, lineC)
			s.Exact, struck = true, false
			var all []*Publisher
			for _, kind := range []inspect.StreamKind{inspect.Group, inspect.Connection} {
				spec := control.NewSenderSpec(kind, string(kind))
				if spec.Durable, spec.QueueBytes = true, control.MinQueue; kind == inspect.Group {
					spec.Members = []wire.Addr{lineB, lineC}
				} else {
					spec.Target = lineB.Node()
				}
				for _, addr := range []wire.Addr{lineB, lineC} {
					s.Card(addr).Receive(control.ReceiverSpec{Name: spec.Name, Group: kind == inspect.Group, Returns: true}).Pace = delay
				}
				p := s.Card(lineA).Publish(spec, 0)
				s.deliver(p, 1, 8)
				all = append(all, p)
			}

			card, frames := s.Card(victim), 0
			s.Watch = func(from *Card, _ int, _ []byte) {
				if frames++; frames == step {
					struck = true
					s.After(0, card.Crash)
					s.After(100*ms, func() { s.Boot(victim, mtu).Adopt(card) })
				}
			}
			for _, p := range all {
				p.Send(3, 100, 0)
				p.Send(1, 5000, 0)
				p.Send(2, full, 0)
				p.Flush()
			}
			for _, p := range all { // the checkers allow no loss, no gap and no repeat
				s.await(time.Second, p.Settled)
				equal(s, "messages", p.Written(), 7)
			}
			s.Close()
		}
	}
}

func TestFramesThatAreKeptForAReturningMemberFitItsMTU(t *testing.T) {
	s := newScene(t, lineA, lineC)
	small := s.Boot(lineB, wire.MinMTU)
	s.await(time.Second, s.RolesSettled)
	s.Exact = true
	small.Receive(control.ReceiverSpec{Name: "group", Group: true, Returns: true})
	s.app(lineC, "group", true)
	p := s.Card(lineA).Publish(groupSpec(lineB, lineC), 0)
	s.deliver(p, 1, 8)
	small.StopDaemon()
	s.run(ms)
	p.Send(3, full, 0)
	s.run(ms)
	s.Boot(lineB, wire.MinMTU).Adopt(small)
	s.await(5*time.Second, p.Settled)
}

func TestAnOfferThatIsReplacedMayHaveBeenAccepted(t *testing.T) {
	s := newScene(t, lineA, lineB, lineC)
	p, _ := s.group(lineA, groupSpec(lineC))
	late := s.app(lineB, "group", true)
	late.Stall(time.Hour)
	s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Source == lineB && carries[*wire.Ack](f) }
	p.SetMember(lineB, true)
	s.run(100 * ms)
	s.deliver(p, 1, 8) // which it gets, and so refuses the next offer
	s.run(100 * ms)
	equal(s, "the last message that may have reached it", p.Report().Members[1].Sent, 2)
}
