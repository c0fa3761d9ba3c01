// Package sim runs whole chassis of production engines on a virtual clock, in
// one goroutine, so that a run replays exactly.
//
// A script drives a [Chassis] of [Card]s, whose applications are [Publisher]s
// and [Subscriber]s. Whatever it does, the checkers watch:
//
//	check_streams.go  order, content, repeats, gaps, and what senders are told
//	check_resume.go   where a resuming group, and each of its members, goes on
//	check_roles.go    terms, takeovers, fencing and leases
//	check_names.go    what each directory lists
//	check_engine.go   nonces, spinning and leaks
//	check_secrecy.go  plaintext on the wire
//
// [Run] is the script that a seed writes:
//
//	run.go       picks the chassis, and leads through the phases
//	workload.go  picks the applications
//	faults.go    picks what goes wrong
//	restart.go   restarts daemons under applications that outlive them
//	recovery.go  heals, and demands progress
//
// Some seeds write a succession instead (succession.go).
//
// Applications also run the production machines for calls (calls.go), and for
// snapshots at either end (source.go, table.go), and check what those decide.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// Config describes a chassis. A change applies to the cards that boot after it.
type Config struct {
	Seed uint64
	// Settings are every card's, but for the address. Zero ones get their defaults.
	Settings control.Settings
	Planes   int
	Ethernet wire.Ethernet
	// Latency bounds how late a NIC reads a frame, and a card wakes for one.
	Latency time.Duration
	// Streams is how many streams each card has frames for, and Fill how many
	// frames its NIC receives into.
	Streams, Fill int
	Quirks        memnet.Quirks
	// Trace, if set, is told of all that happens.
	Trace io.Writer
}

// A Chassis is cards, the networks between them, and their time.
type Chassis struct {
	Config
	clock
	// Exact promises that nothing worse than planned switchovers, frame loss and
	// short outages will happen, so that no message may be lost or repeated.
	Exact bool
	// Betrayed says that a card lies, so that only the engines are checked.
	Betrayed bool
	// Lose, if set, picks frames to drop on their way to one processor.
	Lose func(frame *Frame, to wire.Addr) bool
	// Watch, if set, sees each frame that a card sends. It must not keep it.
	Watch func(from *Card, plane int, frame []byte)

	rand     *rand.Rand
	planes   []plane
	cards    []*Card // that are running
	byTag    map[wire.Tag]*Card
	byStream map[uint64]*Publisher
	relayed  map[origin]bool
	blocked  map[[2]wire.Addr]int
	borrowed []*[]byte

	everInsecure bool
	restarts     int // of daemons under their applications

	roles    roleChecker
	tables   map[uint64]bool // every digest that a publisher's table has had
	syncs    map[wire.Addr][]syncPoint
	requests []*request
	nonces   map[nonce]uint64
	hash     uint64
	err      error
}

// A plane is one network, and a port on it that belongs to no card.
type plane struct {
	*memnet.Network
	stranger *memnet.NIC
}

// New returns a chassis with no cards.
func New(config Config) *Chassis {
	config.Settings = config.Settings.WithDefaults()
	c := &Chassis{
		Config: config, now: time.Second,
		rand:    rand.New(rand.NewPCG(config.Seed, 1)),
		relayed: map[origin]bool{}, tables: map[uint64]bool{}, syncs: map[wire.Addr][]syncPoint{},
		byTag: map[wire.Tag]*Card{}, byStream: map[uint64]*Publisher{}, blocked: map[[2]wire.Addr]int{}, nonces: map[nonce]uint64{},
	}
	for range config.Planes {
		network := memnet.New(c.Now, c.rand)
		network.SetFilter(c.passes)
		c.planes = append(c.planes, plane{network, network.Plug(memnet.NICConfig{Interrupt: func() {}})})
	}
	return c
}

// Card returns the running card that has an address, or nil.
func (c *Chassis) Card(addr wire.Addr) *Card {
	for _, card := range c.cards {
		if card.Is(addr) {
			return card
		}
	}
	return nil
}

// Run lets time pass.
func (c *Chassis) Run(d time.Duration) {
	for end := c.now + d; c.err == nil; {
		next := control.Never
		for _, plane := range c.planes {
			next = min(next, plane.Advance())
		}
		switch next = min(next, c.timers.Next()); {
		case next > end:
			c.now = end
			return
		case next > c.now:
			c.now = next
		default:
			c.timers.FireNext(c.now)
		}
	}
}

// Await lets time pass until unmet, which says what is still wrong, returns nil.
// The run fails if that takes longer than limit.
func (c *Chassis) Await(limit time.Duration, unmet func() error) {
	for start := c.now; c.err == nil; {
		err := unmet()
		if err == nil {
			return
		}
		if c.now-start >= limit {
			c.failf("after %v: %w", limit, err)
		}
		c.Run(100*time.Microsecond + (c.now-start)/8)
	}
}

// Err returns the first promise that was broken. Time stops there.
func (c *Chassis) Err() error { return c.err }

func (c *Chassis) failf(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("at %v: "+format, append([]any{c.now}, args...)...)
	}
}

func (c *Chassis) tracef(format string, args ...any) {
	if c.Trace != nil && c.err == nil {
		_, _ = fmt.Fprintf(c.Trace, "%11.6f %s\n", c.now.Seconds(), fmt.Sprintf(format, args...)) // a trace is only an aid
	}
}

// Hash sums up every frame sent and every message taken, and when.
func (c *Chassis) Hash() uint64 { return c.hash }

func (c *Chassis) fold(value uint64) {
	const prime = 1099511628211
	c.hash = ((c.hash^value)*prime ^ uint64(c.now)) * prime
}

// SetFaults applies to every plane.
func (c *Chassis) SetFaults(faults memnet.Faults) {
	c.tracef("network: %+v", faults)
	for _, plane := range c.planes {
		plane.SetFaults(faults)
	}
}

// Block drops the frames from one processor to another, until undo is called.
func (c *Chassis) Block(from, to wire.Addr) (undo func()) {
	c.tracef("block %v > %v", from, to)
	c.blocked[[2]wire.Addr{from, to}]++
	return func() {
		c.tracef("unblock %v > %v", from, to)
		c.blocked[[2]wire.Addr{from, to}]--
	}
}

func (c *Chassis) passes(from, to *memnet.NIC, frame []byte) bool {
	if from.ReadLag > 0 {
		c.checkSecrecy(from.Owner, frame)
	}
	if c.blocked[[2]wire.Addr{from.Owner, to.Owner}] > 0 {
		return false
	}
	return c.Lose == nil || from.Owner == 0 || truncated(frame) || !c.Lose(Decode(frame, c.now), to.Owner)
}

// Inject sends a frame from a port that belongs to no card.
func (c *Chassis) Inject(plane int, frame []byte) { c.planes[plane].stranger.Inject(frame) }

// SetKeys replaces the keys of every card, and of those to come.
func (c *Chassis) SetKeys(keys ...wire.Key) {
	c.tracef("new keys")
	c.Settings.Keys = slices.Clone(keys)
	for _, card := range c.cards {
		card.SetKeys(c.Settings.Keys)
	}
}

func (c *Chassis) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.rand.Int64N(int64(limit) + 1))
}

func (c *Chassis) chance(probability float64) bool { return c.rand.Float64() < probability }
