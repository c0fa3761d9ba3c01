package doctor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

var addr = midplane.MustParseAddr

// cards are a pair and two line cards, each as it would report.
type cards struct{ a, mate, b, c *report }

func (r *report) tell() inspect.Peer {
	return inspect.Peer{Addr: r.Addr, Up: true, Release: r.Release, Keys: r.Keys, MTU: r.mtu()}
}

func (r *report) forget(other *report) {
	r.up = slices.DeleteFunc(r.up, func(p inspect.Peer) bool { return p.Addr == other.Addr })
}

func (r *report) complain(of string, ago time.Duration) {
	r.events = append(r.events, inspect.Event{Kind: inspect.ForeignKey, Addr: addr(of), Time: r.Time.Add(-ago)})
}

// wait has a process wait for the one of another card.
func (r *report) wait(pid int, name string, to *report, age time.Duration) *inspect.Stream {
	m := inspect.Member{Addr: to.Addr, PID: to.clients[0].PID, Joined: true}
	r.streams = append(r.streams, inspect.Stream{
		Name: name, Kind: inspect.Group, Outgoing: true, From: r.Addr, PID: pid, OldestAge: age,
		Members: []inspect.Member{{Addr: addr("1.1.2"), PID: 9, Joined: true}, m},
		Blocked: fmt.Sprintf("%v: process %d has not consumed message 1", m.Addr, m.PID),
	})
	return &r.streams[len(r.streams)-1]
}

func healthy() (chassis, cards) {
	c := chassis{}
	card := func(text string, pid int, command string) *report {
		c[addr(text)] = &report{
			Addr: addr(text), Time: time.Unix(1000, 0), Release: "0.2.0", Keys: "0000aaaa", Planes: []inspect.Plane{{MTU: 9000}, {MTU: 1500}},
			Settings: inspect.Settings{Arbiter: "election", HangTimeout: time.Second}, clients: []inspect.Client{{PID: pid, Command: command}},
		}
		return c[addr(text)]
	}
	all := cards{card("1.1.1", 1, "routes"), card("1.1.2", 9, "spare"), card("1.2.1", 2, "relay"), card("1.3.1", 3, "asic")}
	for _, r := range c {
		for _, other := range c {
			if other != r {
				r.up = append(r.up, other.tell())
			}
		}
	}
	return c, all
}

func TestWhatIsWrongWithAChassis(t *testing.T) {
	const long = 3 * time.Second
	for name, test := range map[string]struct {
		spoil func(cards)
		want  []string
	}{
		"nothing": {func(cards) {}, nil},
		"MTUs":    {func(c cards) { c.b.Planes[1].MTU = 1400 }, []string{"warning mtu: mixed: 1400 on 1.2.1; 1500 on 1.1.1, 1.1.2, 1.3.1"}},
		"timers": {
			func(c cards) { c.c.Settings.HangTimeout = long },
			[]string{"warning timers: mixed: hang-timeout 1s on 1.1.1, 1.1.2, 1.2.1; 3s on 1.3.1"},
		},
		"the arbiters of two nodes": {
			func(c cards) { c.b.Settings.Arbiter = "external" },
			[]string{"warning arbiter: mixed: election on 1.1.1, 1.1.2, 1.3.1; external on 1.2.1"},
		},
		"the arbiters of mates": {func(c cards) { c.mate.Settings.Arbiter = "external" }, []string{
			"warning arbiter: mixed: election on 1.1.1, 1.2.1, 1.3.1; external on 1.1.2",
			"problem arbiter: 1.1.2 waits for an external arbiter, and its mate 1.1.1 does not: only one of them would take over",
		}},
		"a card that is only heard": {
			func(c cards) {
				for _, r := range []*report{c.a, c.b, c.c} {
					r.up = append(r.up, inspect.Peer{Addr: addr("1.4.1"), Release: "0.1.0", MTU: 1500})
				}
			},
			[]string{"problem peers: 1.1.2 does not hear 1.4.1", "warning version: mixed: 0.1.0 on 1.4.1; 0.2.0 on 1.1.1, 1.1.2, 1.2.1, 1.3.1"},
		},
		"a key that is being changed": {
			func(c cards) { c.a.Keys = "0000aaaa 0000bbbb" },
			[]string{"warning key: mixed: 0000aaaa on 1.1.2, 1.2.1, 1.3.1; 0000aaaa 0000bbbb on 1.1.1"},
		},
		"a key that is changed too soon": {func(c cards) { c.a.Keys, c.b.Keys = "0000bbbb 0000aaaa", "0000aaaa 0000bbbb" }, []string{
			"warning key: mixed: 0000aaaa on 1.1.2, 1.3.1; 0000aaaa 0000bbbb on 1.2.1; 0000bbbb 0000aaaa on 1.1.1",
			"problem key: 1.1.1 uses a key that is not accepted by 1.1.2, 1.3.1",
		}},
		"a stranger": {
			func(c cards) { c.a.complain("1.4.1", 0); c.a.complain("1.4.1", 0); c.b.complain("1.4.1", time.Minute) },
			[]string{"problem key: 1.4.1 uses a key that is not accepted by 1.1.1, 1.2.1"},
		},
		"a stranger that has gone, and one that was cured": {func(c cards) { c.a.complain("1.4.1", recently); c.a.complain("1.2.1", 0) }, nil},
		"a path": {func(c cards) { c.b.forget(c.c) }, []string{"problem peers: 1.2.1 does not hear 1.3.1"}},

		"a receiver at work": {func(c cards) { c.a.wait(1, "fib", c.b, time.Millisecond) }, nil},
		"a chain": {
			func(c cards) { c.b.wait(2, "hw", c.c, long); c.a.wait(1, "fib", c.b, 2*time.Second) },
			[]string{`problem stall: from 1.1.1, "fib" has waited 2s for process 2 (relay) on 1.2.1, whose "hw" has waited 3s for process 3 (asic) on 1.3.1: it has not consumed message 1`},
		},
		"two processes of one card": {func(c cards) { c.a.wait(1, "fib", c.b, long); c.b.wait(7, "hw", c.c, long) }, []string{
			`problem stall: from 1.1.1, "fib" has waited 3s for process 2 (relay) on 1.2.1: it has not consumed message 1`,
			`problem stall: from 1.2.1, "hw" has waited 3s for process 3 (asic) on 1.3.1: it has not consumed message 1`,
		}},
		"a circle": {
			func(c cards) { c.a.wait(1, "fib", c.b, long); c.b.wait(2, "acks", c.a, long) },
			[]string{`problem stall: from 1.1.1, "fib" has waited 3s for process 2 (relay) on 1.2.1, whose "acks" has waited 3s for process 1 (routes) on 1.1.1: they wait for each other`},
		},
		"a card that does not answer, whatever its process does": {
			func(c cards) { c.a.wait(1, "fib", c.b, long).Blocked = "1.2.1: does not answer" },
			[]string{`problem stall: from 1.1.1, "fib" has waited 3s for 1.2.1: does not answer`},
		},
		"a member that was dropped": {
			func(c cards) {
				s := c.a.wait(1, "fib", c.b, 0)
				s.Blocked, s.Members[1] = "", inspect.Member{Addr: c.b.Addr, PID: 2, Reason: wire.ReasonStalled.String(), LostFirst: 1}
			},
			[]string{`warning stall: from 1.1.1, "fib" goes on without process 2 (relay) on 1.2.1: consumed nothing for the stall time`},
		},
	} {
		c, all := healthy()
		test.spoil(all)
		var e exam
		e.checkTogether(c)
		var got []string
		for _, f := range e.findings {
			if f.Verdict != OK && f.Cure != "" {
				got = append(got, fmt.Sprintf("%s %s: %s", f.Verdict, f.Check, f.Detail))
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got\n%q, want\n%q", name, got, test.want)
		}
	}
}
