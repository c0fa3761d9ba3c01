package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// These are things that real NICs do, and veth hides.

// A busy scene is a pair and a line card, with a connection to the pair and a
// group from it. Nothing may be lost or repeated, and nobody may take over.
type busy struct {
	*scene
	up, down *Publisher
}

func newBusy(s *scene) *busy {
	s.t.Helper()
	b := &busy{scene: s.boot(rp1, rp2, lineA)}
	b.up, _, _ = s.link(lineA)
	b.down, _ = s.group(rp1, groupSpec(rp2, lineA))
	s.Exact = true
	s.ForbidTakeovers()
	return b
}

func (b *busy) load() {
	for _, p := range []*Publisher{b.up, b.down} {
		p.Send(50, 8, 0)
		p.Send(100, full, 0)
		p.Send(10, 20_000, 0)
	}
}

func (b *busy) settle(limit time.Duration) {
	b.t.Helper()
	b.await(limit, b.up.Settled)
	b.await(limit, b.down.Settled)
}

// finish waits for the timeouts that a fault may have started, and expects
// that no link broke and no frame leaked.
func (b *busy) finish() {
	b.t.Helper()
	b.run(2 * time.Second)
	b.up.Close()
	b.down.Close()
	for _, card := range b.cards {
		equal(b.scene, "broken links", len(b.events(card.Addr, inspect.LinkDown)), 0)
		b.await(time.Second, card.Empty)
	}
}

func TestStreamsAreExactOnEveryKindOfNIC(t *testing.T) {
	for name, c := range map[string]struct {
		quirks  memnet.Quirks
		latency time.Duration
		vlan    uint16
	}{
		"late reads and completions": {latency: 200 * time.Microsecond},
		"a short ring":               {quirks: memnet.Quirks{Ring: 4}, latency: delay},
		"queues by address":          {quirks: memnet.Quirks{Queues: 4}, latency: delay},
		"queues by chance":           {quirks: memnet.Quirks{Queues: 4, Sprays: true}, latency: delay},
		"junk after frames":          {quirks: memnet.Quirks{Trails: true}},
		"stripped tags":              {quirks: memnet.Quirks{StripsVLAN: true, Trails: true}, vlan: 7},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, control.Settings{})
			s.Ethernet.VLAN = c.vlan
			s.Quirks, s.Latency = c.quirks, c.latency
			b := newBusy(s)
			for _, loss := range []float64{0, 0.05} {
				s.SetFaults(memnet.Faults{Delay: delay, Loss: loss})
				b.load()
				b.settle(time.Second)
			}
			b.load()
			equal(s, "switchover", s.switchOver(rp1), nil)
			b.settle(time.Second)
			b.finish()
			for _, card := range s.cards {
				for _, cause := range []string{"dropped_forged", "dropped_malformed", "dropped_truncated"} {
					equal(s, cause, s.counter(card.Addr, cause), 0)
				}
			}
		})
	}
}

func TestFramesReorderedAcrossQueuesNeedNoRepair(t *testing.T) {
	s := stage(t, control.Settings{})
	s.Quirks = memnet.Quirks{Queues: 4, Sprays: true}
	p, _ := s.boot(lineA, lineB).group(lineA, groupSpec(lineB))
	s.Exact = true
	var last wire.Seq
	overtaken := 0
	s.Card(lineB).SetCapture(func(_ int, outgoing bool, frame []byte) {
		if f := Decode(frame, s.now); !outgoing && f.Kind == wire.KindData {
			if f.Seq.Before(last) {
				overtaken++
			}
			last = f.Seq
		}
	})
	s.deliver(p, 1000, full)
	s.expect(overtaken > 10, "%d frames were overtaken", overtaken)
	equal(s, "repairs", s.counter(lineA, "repairs"), 0)
}

func TestCorruptFramesAreCountedAndRepaired(t *testing.T) {
	for name, key := range map[string]wire.Key{"sealed": {1}, "insecure": wire.InsecureKey} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, control.Settings{})
			s.SetKeys(key)
			b := newBusy(s)
			s.SetFaults(memnet.Faults{Delay: delay, Corruption: 0.05})
			for range 4 {
				b.load()
				b.settle(time.Second)
			}
			b.finish()
			s.expect(s.counter(lineA, "dropped_forged") > 10, "%d frames were counted", s.counter(lineA, "dropped_forged"))
		})
	}
}

func TestRecreatedInterfaceLosesNothingInFlight(t *testing.T) {
	for _, addr := range []wire.Addr{lineA, rp2} {
		for _, sameMAC := range []bool{true, false} {
			s := stage(t, control.Settings{})
			s.Latency = 5 * delay
			b, card := newBusy(s), s.Card(addr)
			b.load()
			s.run(8 * delay)
			s.expect(b.up.Settled() != nil && b.down.Settled() != nil, "the load was over")
			card.NICs[0].Delete()
			s.run(300 * ms)
			if !sameMAC {
				card.ChangeMACs()
			}
			card.NICs[0].Recreate()
			b.settle(100 * ms)
			equal(s, "carrier events", len(s.events(addr, inspect.CarrierChanged)), 2)
			b.finish()
			s.Close()
		}
	}
}

func TestChangeOfMACMovesNoRoleAndStallsNothing(t *testing.T) {
	for _, addr := range []wire.Addr{rp1, rp2, lineA} {
		for name, c := range map[string]struct {
			lostHellos int
			pause      time.Duration
			limit      time.Duration
		}{
			"at once":      {limit: 50 * ms},
			"unheard":      {lostHellos: 2, limit: 250 * ms},
			"while paused": {pause: 400 * ms, limit: 450 * ms},
		} {
			t.Run(addr.String()+" "+name, func(t *testing.T) {
				b := newBusy(stage(t, control.Settings{}))
				b.Lose = func(f *Frame, _ wire.Addr) bool {
					if f.Kind == wire.KindHello && f.Source == addr {
						c.lostHellos--
						return c.lostHellos >= 0
					}
					return false
				}
				b.Card(addr).Pause(c.pause, true)
				b.Card(addr).ChangeMACs()
				b.run(20 * ms)
				b.load()
				b.settle(c.limit)
				b.finish()
			})
		}
	}
}

func TestStreamsFollowTheMTUDownAndUp(t *testing.T) {
	for _, addr := range []wire.Addr{rp1, lineA} {
		b := newBusy(stage(t, control.Settings{}))
		for _, size := range []int{wire.MinMTU, mtu} {
			b.Card(addr).SetMTU(size)
			b.run(ms)
			b.forget()
			b.load()
			b.settle(50 * ms)
			for _, from := range []wire.Addr{rp1, lineA} {
				longest := 0
				for _, f := range b.sent(wire.KindData, from) {
					longest = max(longest, int(f.Length))
				}
				equal(b.scene, "longest frame", longest, size)
			}
		}
		b.finish()
		b.Close()
	}
}

// A group's frames cannot be cut again, since other members have some of them.
func TestAGroupsFramesInFlightAsTheMTUFallsEndInAReport(t *testing.T) {
	for _, addr := range []wire.Addr{lineA, lineB} {
		s := newScene(t, lineA, lineB)
		group, members := s.group(lineA, groupSpec(lineB))
		undo := s.Block(lineA, lineB)
		group.Send(500, full, 0)
		s.run(delay)
		undo()
		s.Card(addr).SetMTU(wire.MinMTU)
		s.await(10*time.Second, group.Settled)
		s.run(100 * ms)
		a := members[0]
		before := len(a.items) - a.gaps()
		s.deliver(group, 10, full)
		equal(s, "later messages", len(a.items)-a.gaps(), before+10)
		s.expect(a.gaps() > 0 && group.Is(control.StateLossy), "the loss is not reported")
		events := s.events(lineA, inspect.MemberDropped)
		s.expect(len(events) > 0, "no event")
		for _, event := range events {
			s.expect(strings.Contains(event.Reason, "MTU"), "reason: %s", event.Reason)
		}
		s.Close()
	}
}

func TestAConnectionLosesNothingAsTheMTUFalls(t *testing.T) {
	for _, addr := range []wire.Addr{lineA, lineB} {
		for _, size := range []int{30, 900, full, 100_000} {
			s := newScene(t, lineA, lineB)
			listener, connection := s.listen(lineB), s.Card(lineA).Publish(spec(inspect.Connection, lineB), 0)
			s.deliver(connection, 1, 8)
			for _, mtu := range []int{1000, wire.MinMTU} {
				undo := s.Block(lineA, lineB)
				connection.Send(100, size, 0)
				s.run(delay)
				undo()
				s.Card(addr).SetMTU(mtu)
			}
			s.await(10*time.Second, connection.Settled)
			equal(s, "messages", len(listener.items), 201)
			s.expect(listener.gaps() == 0 && !connection.Is(control.StateLossy), "messages of %d bytes are lost", size)
			s.Close()
		}
	}
}

func TestTransmitterThatFailsWithACarrierNeitherSpinsNorFloodsEvents(t *testing.T) {
	for name, health := range map[string]memnet.Health{"failing": memnet.Failing, "hung": memnet.Hung} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, control.Settings{SharedFrames: 2560}).boot(lineA, lineB)
			a, card := s.listen(lineB), s.Card(lineA)
			var streams []*Publisher
			for range 8 {
				p := s.connect(lineA, lineB)
				s.deliver(p, 1, 8)
				streams = append(streams, p)
			}
			card.Events = nil
			card.NICs[0].SetHealth(health)
			for _, p := range streams {
				p.Send(100, full, 0)
			}
			turns, ring := 0, card.alarm.ring
			card.alarm.ring = func() { turns++; ring() }
			s.run(time.Second)
			turns = 0
			s.run(10 * time.Second)
			s.expect(turns < 5000, "%d turns in ten seconds", turns)
			want := []inspect.EventKind{inspect.LinkDown}
			if health == memnet.Hung {
				want = []inspect.EventKind{inspect.CarrierChanged, inspect.LinkDown}
			}
			s.expect(slices.EqualFunc(card.Events, want, func(e inspect.Event, kind inspect.EventKind) bool { return e.Kind == kind }), "events: %+v", card.Events)

			own := s.listen(lineA)
			s.deliver(s.connect(lineA, lineA), 100, full)
			equal(s, "messages to itself", len(own.items), 100)

			card.NICs[0].SetHealth(memnet.Sound)
			for _, p := range streams {
				s.await(2*time.Second, p.Settled)
			}
			equal(s, "messages", len(a.items), 8*101)
		})
	}
}

func TestStandbyWithAHungNICDoesNotTakeOver(t *testing.T) {
	s := newScene(t, rp1, rp2)
	s.ForbidTakeovers()
	nic := s.Card(rp2).NICs[0]
	nic.SetHealth(memnet.Hung)
	s.run(5 * time.Second)
	nic.SetHealth(memnet.Sound)
	s.run(time.Second)
	equal(s, "switchover", s.switchOver(rp2), nil)
}

func TestHungPlaneIsNamedAndTheOtherCarriesOn(t *testing.T) {
	for hung := range 2 {
		s := &scene{Chassis: New(Config{Seed: 1, Settings: control.Settings{Keys: []wire.Key{{1}}}, Planes: 2, Streams: 16, Fill: 256}), t: t}
		b := newBusy(s)
		s.SetFaults(memnet.Faults{Delay: delay, Loss: 0.05}) // so that frames stuck in one NIC are needed again
		nic := s.Card(rp1).NICs[hung]
		for i, health := range []memnet.Health{memnet.Hung, memnet.Sound} {
			nic.SetHealth(health)
			for round := range 4 {
				b.load()
				s.run(ms)
				if round == 0 {
					s.SetKeys(wire.Key{byte(2 + i)}, s.Settings.Keys[0])
				}
				b.settle(time.Second)
				s.run(250 * ms)
			}
			events := s.events(rp1, inspect.CarrierChanged)
			s.expect(len(events) == i+1 && strings.HasPrefix(events[i].Reason, fmt.Sprint("plane ", hung+1)), "events: %+v", events)
		}
		b.finish()
		s.Close()
	}
}
