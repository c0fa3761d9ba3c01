package sim

import (
	"io"
	"runtime/debug"
	"time"

	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// A climate bounds a run's faults. The milder ones let the checkers demand more.
type climate string

const (
	// Planned switchovers, loss and short outages: nothing may be lost or repeated.
	planned climate = "planned"
	// Quick restarts of lone cards' daemons, and loss: likewise.
	restarting climate = "restarting"
	// All that an active must outlast: there may be no takeover.
	steady climate = "steady"
	// Anything.
	rough climate = "rough"
	// Actives that are lost as they publish: their members must agree.
	mortal climate = "mortal"
)

// A run is the script that a seed writes.
type run struct {
	*Chassis
	climate    climate
	tolerance  time.Duration
	processors []wire.Addr
	mtus       map[wire.Addr]int // by logical node
	network    memnet.Faults
	largest    int // message
	flows      []*flow

	healed   bool
	undo     []func() // the faults that last
	recorded []recording
	fuse     fuse
	onRelay  func(from *Card)
	frames   int // sent
	rotating bool
	calmAt   time.Duration // when the last restart is over
	outcomes map[*Outcome]*Card
	// Whether mates have been cut apart, or a standby restarted.
	parted, restarted bool
}

// Run simulates the chassis, the workload and the faults that a seed picks. It
// returns the hash of all that happened, and the first promise broken. Trace
// may be nil.
func Run(seed uint64, trace io.Writer) (hash uint64, err error) {
	r := newRun(seed, trace)
	defer func() {
		if problem := recover(); problem != nil {
			r.failf("panic: %v\n%s", problem, debug.Stack())
		}
		r.Close()
		hash, err = r.Hash(), r.Err()
	}()
	if r.climate == mortal {
		r.succeed()
		return
	}
	r.start()
	r.suffer()
	r.heal()
	r.await(r.NamesAgree)
	r.demandProgress()
	for _, f := range r.flows {
		if f.mirrors != nil {
			r.demandMirrors(f)
		}
	}
	r.Await(patience*r.tolerance+call.Grace, r.callsEnded)
	r.demandNoLeaks()
	return
}

// pick returns one of the choices. Listing one twice makes it likelier.
func pick[T any](r *run, choices ...T) T { return choices[r.rand.IntN(len(choices))] }

// spread returns a time up to limit, as often of one magnitude as of another.
func (r *run) spread(limit time.Duration) time.Duration { return r.upTo(limit >> r.rand.IntN(10)) }

func newRun(seed uint64, trace io.Writer) *run {
	r := &run{Chassis: New(Config{Seed: seed, Planes: 1 + int(seed%5/4), Trace: trace}), mtus: map[wire.Addr]int{}, outcomes: map[*Outcome]*Card{}}
	r.climate = pick(r, planned, restarting, steady, rough, rough, rough, mortal)
	// Idle time costs as much as busy time, so most runs have the shortest timeouts.
	r.tolerance = 100 * time.Millisecond
	if r.climate == restarting { // a daemon takes longer than that to start
		r.tolerance *= 3
	}
	if r.chance(0.02) {
		r.tolerance = time.Second
	}
	r.Latency, r.Streams, r.Fill = pick(r, 0, 10*time.Microsecond, 50*time.Microsecond), 64, pick(r, 32, 256, 256)
	if seed%7 == 6 {
		r.Quirks = memnet.Quirks{StripsVLAN: true, Ring: pick(r, 8, 64), CarrierLag: pick(r, 0, 5*time.Millisecond)}
	}
	if seed%3 == 2 {
		r.Quirks.Queues, r.Quirks.Sprays, r.Quirks.Trails = pick(r, 2, 4), r.chance(0.5), r.chance(0.5)
	}
	if seed%11 == 10 {
		r.Quirks.ReadLag = pick(r, 10*time.Microsecond, 100*time.Microsecond)
	}
	key := pick(r, wire.Key{1}, wire.Key{1}, wire.InsecureKey)
	r.Ethernet.VLAN = pick[uint16](r, 0, 0, 7)
	r.Settings = control.Settings{
		Keys:            []wire.Key{key},
		ExternalArbiter: r.chance(0.15),
		LinkTolerance:   r.tolerance, HangTimeout: r.tolerance, SwitchoverTimeout: r.tolerance / pick[time.Duration](r, 1, 4),
		ProbeInterval:  time.Duration(pick(r, 3, 10, 10, 10)) * time.Millisecond,
		RoleProbeEvery: pick(r, 1, 10),
		SharedFrames:   pick(r, 2, 16, 128, 128, 2560),
		MessageMemory:  pick(r, 256<<10, 72<<20),
	}.WithDefaults()
	r.Settings.ExternalArbiter = r.Settings.ExternalArbiter && r.climate != restarting
	r.largest = min(r.Settings.MessageMemory/2, pick(r, 40<<10, 40<<10, 40<<10, 128<<10, 512<<10))

	for node := range wire.Addr(pick(r, 1, 2, 2, 2, 3, 3, 4)) {
		first := 1<<24 | (node+1)<<8 | 1
		r.mtus[first.Node()] = pick(r, 1500, 1500, 1500, wire.MinMTU, 3000)
		if node == 0 || r.chance(0.35) {
			r.processors = append(r.processors, first, first.Mate())
		} else {
			r.processors = append(r.processors, pick(r, first, first.Mate()))
		}
	}
	r.network = memnet.Faults{Delay: pick(r, 0, 20*time.Microsecond, 100*time.Microsecond)}
	r.Watch = r.watch
	r.tracef("seed %d: %s, %v, MTUs %v, %+v", seed, r.climate, r.processors, r.mtus, r.Config)
	return r
}

// start boots the cards. Only a rough run does not wait for their roles.
func (r *run) start() {
	r.SetFaults(r.network)
	r.planFlows()
	for _, addr := range r.processors {
		r.Run(r.spread(r.tolerance))
		r.boot(addr)
	}
	if r.climate != rough || r.chance(0.9) {
		r.Await(patience*r.tolerance, r.arbitrated)
	}
	if r.climate != rough {
		r.Run(r.tolerance / 4) // for the last to boot to be found by all
	}
	if r.climate != rough && r.climate != restarting {
		r.ForbidTakeovers()
	}
	r.Exact = r.exact()
	for _, f := range r.flows {
		r.drive(f)
	}
}

func (r *run) exact() bool { return r.climate == planned || r.climate == restarting }

func (r *run) boot(addr wire.Addr) { r.bootAfter(addr, new(Card)) }

func (r *run) bootAfter(addr wire.Addr, before *Card) {
	if r.Card(addr) != nil {
		return
	}
	card := r.Boot(addr, r.mtus[addr.Node()])
	if r.chance(0.5) {
		card.Hook = r.hook
	}
	card.Adopt(before)
	r.staff(card)
}

// arbitrated is RolesSettled, after playing the arbiter if there is one, and
// takeovers are allowed.
func (r *run) arbitrated() error {
	arbiter := r.Settings.ExternalArbiter && r.roles.ceilings == nil
	for _, card := range r.cards {
		if arbiter && card.Is(card.Addr.Standby()) && r.Card(card.Addr.Node()) == nil {
			card.SetRole(wire.Active)
		}
	}
	return r.RolesSettled()
}

// anyCard returns a running card, or nil.
func (r *run) anyCard() *Card { return r.Card(pick(r, r.processors...)) }
