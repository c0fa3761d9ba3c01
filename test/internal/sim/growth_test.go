package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

var fullScale = flag.Bool("full-scale", false, "run the scale and growth tests at the largest sizes")

// A dimension is one way in which work grows.
type dimension struct {
	name string
	// The first quick sizes are always tested.
	sizes []int
	quick int
	// run returns how many units of work that size is.
	run func(m *meter, size int) (units int)
}

// A meter is a chassis that counts what its work costs, for a test or a benchmark.
type meter struct {
	*Chassis
	before  cost
	timed   bool
	started func()
}

// A cost is a count of each thing that work uses up.
type cost map[string]float64

func (c cost) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		text += fmt.Sprintf(" %.1f %s;", c[name], name)
	}
	return text
}

func newMeter() *meter {
	settings := control.Settings{Keys: []wire.Key{{1}}, SharedFrames: 256}
	m := &meter{Chassis: New(Config{Seed: 1, Settings: settings, Planes: 1, Streams: 16, Fill: 256}), started: func() {}}
	m.SetFaults(memnet.Faults{Delay: delay})
	m.Exact = true
	return m
}

// group boots a sender and its members, and opens their group.
func (m *meter) group(members []wire.Addr) *Publisher {
	sender := m.Boot(rp1, mtu)
	for _, addr := range members {
		m.Boot(addr, mtu).Subscribe("group", true)
	}
	m.Await(time.Second, m.RolesSettled)
	return sender.Publish(groupSpec(members...), 0)
}

func (m *meter) deliver(p *Publisher, count, size int) {
	p.Send(count, size, 0)
	m.settle(p)
}

// settle turns the checkers off if the meter is timed, since their own time is
// quadratic. So it goes by the stream's word.
func (m *meter) settle(p *Publisher) {
	m.Betrayed = m.timed
	m.Await(5*time.Second, func() error {
		if p.backlog.Len() > 0 || p.producer.Settled.Load() <= p.Written() {
			return unsettled{p}
		}
		return nil
	})
}

// start leaves out of the cost what has happened so far.
func (m *meter) start() {
	m.before = m.total()
	m.before["allocations"] = allocations() // weighing makes many
	m.started()
}

func allocations() float64 {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.Mallocs)
}

func (m *meter) total() cost {
	c := cost{"allocations": allocations(), "wake-ups": float64(m.wakeUps), "simulated µs": float64(m.now.Microseconds())}
	for _, card := range m.cards {
		c["frames"] += float64(card.Fast.Counters.FramesSent + card.Fast.Counters.FramesReceived)
		c["bytes of state"] += float64(weigh(card).bytes)
	}
	return c
}

func (d dimension) costOfUnit(t *testing.T, size int) cost {
	m := newMeter()
	defer m.Close()
	units := d.run(m, size)
	if m.Err() != nil {
		t.Fatal(m.Err())
	}
	c := m.total()
	for name := range c {
		c[name] = (c[name] - m.before[name]) / float64(units)
	}
	return c
}

func TestCostGrowsNoFasterThanTheWork(t *testing.T) {
	// Sizes at least double, and so would the cost of a unit if the whole were quadratic.
	const slack = 1.75
	noise()
	for _, d := range dimensions {
		t.Run(d.name, func(t *testing.T) {
			sizes := d.sizes[:d.quick]
			if *fullScale {
				sizes = d.sizes
			}
			var smallest cost
			for _, size := range sizes {
				c := d.costOfUnit(t, size)
				if t.Logf("%d, a unit:%s", size, c); smallest == nil {
					smallest = c
				}
				for name, count := range c {
					if count > slack*smallest[name] {
						t.Errorf("%s of a unit: %.1f at %d, and %.1f at %d", name, smallest[name], sizes[0], count, size)
					}
				}
			}
		})
	}
}

// The time is that of the engines, and of the simulator around them.
func BenchmarkGrowth(b *testing.B) {
	noise()
	for _, d := range dimensions {
		for _, size := range d.sizes {
			b.Run(fmt.Sprint(d.name, "=", size), func(b *testing.B) {
				var units int
				var spent time.Duration
				for b.Loop() {
					m := newMeter()
					m.timed = true
					var began time.Duration
					m.started = func() { began = b.Elapsed() }
					units += d.run(m, size)
					spent += b.Elapsed() - began
					if m.Close(); m.Err() != nil {
						b.Fatal(m.Err())
					}
				}
				b.ReportMetric(float64(spent)/float64(units), "ns/unit")
			})
		}
	}
}

var dimensions = []dimension{
	{"processors", []int{16, 32, 64, 128}, 2, bootAtOnce},
	{"members", []int{8, 16, 32, 64, 128}, 2, multicastToMany},
	{"groups", []int{64, 256, 1024}, 2, serveGroups},
	{"bytes", []int{256 << 10, 1 << 20, 4 << 20, wire.MaxMessage}, 3, multicastOneMessage},
}

// bootAtOnce has a unit for each processor that each must come to know.
func bootAtOnce(m *meter, processors int) int {
	m.Settings.SharedFrames = 16
	m.start()
	for _, addr := range lines(processors / 2) {
		for _, processor := range addr.Processors() {
			m.After(m.upTo(time.Second), func() { m.Boot(processor, wire.MinMTU) })
		}
	}
	m.Run(time.Second)
	m.Await(time.Second, m.RolesSettled)
	for _, card := range m.cards {
		if peers := len(card.Slow.DescribePeers()); peers != processors-1 {
			m.failf("%v knows %d peers", card.Addr, peers)
		}
	}
	return processors * (processors - 1)
}

// multicastToMany has a unit for each member. Booting is no part of it.
func multicastToMany(m *meter, members int) int {
	p := m.group(lines(members))
	m.start()
	m.deliver(p, 200, full)
	return members
}

func serveGroups(m *meter, groups int) int {
	m.Streams = groups
	m.Boot(lineA, mtu)
	m.Boot(lineB, mtu)
	m.Await(time.Second, m.RolesSettled)
	m.start()
	for _, p := range sendOnGroups(m.Chassis, groups, 10) {
		m.settle(p)
	}
	return groups
}

// multicastOneMessage has a unit for each KiB.
func multicastOneMessage(m *meter, size int) int {
	p := m.group(lines(2))
	m.deliver(p, 1, 8)
	m.start()
	m.deliver(p, 1, size)
	return size >> 10
}
