package sim

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestFullChassisBootsInOneSecond(t *testing.T) {
	s := stage(t, control.Settings{SharedFrames: 16})
	s.Watch = nil
	var nodes []wire.Addr
	for _, addr := range lines(64) {
		nodes = append(nodes, addr.Node())
		for _, processor := range addr.Processors() {
			s.After(s.upTo(time.Second), func() { s.Boot(processor, wire.MinMTU).Subscribe("group", true) })
		}
	}
	s.run(time.Second)
	s.await(time.Second, s.RolesSettled)
	s.run(20 * ms)
	for _, card := range s.cards {
		equal(s, "peers", len(card.Slow.DescribePeers()), 127)
		equal(s, "term", card.Status().Term, 1)
	}
	s.Exact = true
	p := s.Card(nodes[0]).Publish(groupSpec(nodes...), 0)
	s.deliver(p, 10, 100)
	equal(s, "subscribers reached", len(p.views), 128)
}

// sendOnGroups opens groups from one card to another, and starts some messages on each.
func sendOnGroups(c *Chassis, groups, messages int) (publishers []*Publisher) {
	for i := range groups {
		spec := groupSpec(lineB)
		spec.Name, spec.QueueBytes = fmt.Sprint("group", i), control.MinQueue
		c.Card(lineB).Subscribe(spec.Name, true)
		publishers = append(publishers, c.Card(lineA).Publish(spec, 0))
		publishers[i].Send(messages, 1000, 0)
	}
	return publishers
}

func TestNodeSendsAndReceivesAThousandGroups(t *testing.T) {
	const groups = 1024
	s := stage(t, control.Settings{})
	s.Streams, s.Watch, s.Exact = groups, nil, true
	s.boot(lineA, lineB)
	publishers := sendOnGroups(s.Chassis, groups, 3)
	for _, p := range publishers {
		s.await(time.Second, p.Settled)
	}
	equal(s, "filters", s.Card(lineB).NICs[0].Groups(), groups+1)
	for _, p := range publishers {
		p.Close()
	}
	s.await(time.Second, func() error { return errors.Join(s.Card(lineA).Empty(), s.Card(lineB).Empty()) })
}

func TestLargestMessageArrivesWhole(t *testing.T) {
	s := newScene(t, lineA, lineB)
	s.Watch, s.Exact = nil, true
	a := s.listen(lineB)
	s.deliver(s.connect(lineA, lineB), 1, wire.MaxMessage)
	equal(s, "size", len(head(s, "message", a.items).Data), wire.MaxMessage)
}
