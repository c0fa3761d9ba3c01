package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/lab"
)

const (
	// trialPatience is the time that a trial has to connect and to drain.
	trialPatience = 10 * time.Second
	// entryPatience is what it has besides, for each entry of each copy of a table.
	entryPatience = 5 * time.Microsecond
	// faultSpread is several periods of any system's heartbeat, so that a fault
	// comes at a random phase of it.
	faultSpread = 50 * time.Millisecond
	// lastArrival is how long the end of a stream may take to reach a pair.
	lastArrival = 20 * time.Millisecond
)

// A trial is one run of one system.
type trial struct {
	Scenario
	system *system.System
	hosts  []*host.Host // the senders, then the receivers; of a pair, the active first
	cards  []*lab.Card  // under the hosts, in the lab
	idlers []io.Closer  // on the lab's other cards

	worth     float64       // the messages that each one sent stands for
	faultTime time.Duration // by clock.Now
	outcomes  []host.Outcome
}

func (r *Runner) runTrial(ctx context.Context, s Scenario, sys *system.System) (m metrics, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Duration+trialPatience+time.Duration(s.Entries*s.workers())*entryPatience)
	defer cancel()
	t := &trial{Scenario: s, system: sys, worth: 1}
	if sys.Substitute != nil && s.Kind == workload.Throughput {
		t.Size, t.worth = sys.Substitute(s.Size, s.MTU)
	}
	if r.Hosts != nil {
		t.hosts = r.Hosts[:s.workers()]
	} else {
		offload := sys.Offload || s.Kind.Table()
		chassis, buildErr := lab.New(lab.Config{Cards: s.workers() + s.idlePeers(), MTU: s.MTU, IPv4: true, NoSegmentationOffload: !offload})
		if buildErr != nil {
			return nil, buildErr
		}
		defer func() { err = errors.Join(err, host.CloseAll(t.hosts), t.closeIdlePeers(), chassis.Close()) }()
		if err := t.moveInto(chassis, r.Programs); err != nil {
			return nil, err
		}
	}
	if s.Kind.Table() {
		err = t.withWorkers(ctx, r.orders(t), func() (err error) {
			m, err = t.runTable(ctx)
			return err
		})
		return m, err
	}
	if err := t.withWorkers(ctx, r.orders(t), func() error { return t.run(ctx) }); err != nil {
		return nil, err
	}
	t.Size = s.Size
	return t.metrics()
}

func (t *trial) unreliable() bool { return t.system.Unreliable || t.Shape == workload.Datagrams }

func (t *trial) moveInto(chassis *lab.Chassis, programs *system.Programs) error {
	t.cards = chassis.Cards[:t.workers()]
	for i, card := range t.cards {
		h, err := host.OnCard(card, t.MTU, programs)
		if err != nil {
			return err
		}
		t.hosts = append(t.hosts, h)
		switch cable := card.Cables[0]; {
		case !t.drops():
		case i < t.Senders:
			err = cable.LimitUplink(t.Uplink)
		default:
			err = errors.Join(cable.SetLoss(t.Loss), cable.LimitDownlink(t.Downlink))
		}
		if err != nil {
			return err
		}
	}
	return t.openIdlePeers(chassis.Cards[t.workers():])
}

func (t *trial) openIdlePeers(cards []*lab.Card) error {
	t.idlers = make([]io.Closer, len(cards))
	var opening errgroup.Group
	for i, card := range cards {
		opening.Go(func() error {
			return card.Do(func() (err error) {
				t.idlers[i], err = system.OpenIdlePeer(i, card.Cables[0].Interface())
				return err
			})
		})
	}
	return opening.Wait()
}

func (t *trial) closeIdlePeers() error {
	var closing errgroup.Group
	for _, idler := range t.idlers {
		if idler != nil {
			closing.Go(idler.Close)
		}
	}
	return closing.Wait()
}

func (r *Runner) orders(t *trial) []host.Order {
	job := workload.Job{
		System: t.system.Name, Kind: t.Kind, Shape: t.Shape, Size: t.Size, Duration: t.Duration, Interval: t.Interval,
		Entries: t.Entries, Senders: t.Senders, Loss: t.Loss, LinkRate: t.linkRate(), Unreliable: t.unreliable(),
	}
	for _, h := range t.hosts {
		job.Stations = append(job.Stations, h.Station)
	}
	first, second := twoCores()
	senderCPUs := []int{first}
	if r.SenderCores == 2 || r.SenderCores == 0 && t.system.BothCores != nil && t.system.BothCores(job) {
		senderCPUs = append(senderCPUs, second)
	}

	orders := make([]host.Order, len(t.hosts))
	for job.Self = range orders {
		if r.Profiles != "" {
			job.Profile = filepath.Join(r.Profiles, fmt.Sprintf("%s-%s-%d.prof", t.Name, job.System, job.Self))
		}
		orders[job.Self] = host.Order{Job: job, CPUs: []int{second}}
		if job.Sends() {
			orders[job.Self].CPUs = senderCPUs
		}
	}
	return orders
}

// twoCores returns the first two CPUs that this process may use, or its only one twice.
func twoCores() (first, second int) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // on failure, pinning to CPU 0 reports what is wrong
	var cpus []int
	for cpu := 0; len(cpus) < min(allowed.Count(), 2); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if len(cpus) == 0 {
		return 0, 0
	}
	return cpus[0], cpus[len(cpus)-1]
}

// withWorkers starts the workers, calls run once they are ready, and always stops them.
func (t *trial) withWorkers(ctx context.Context, orders []host.Order, run func() error) (err error) {
	started := 0
	defer func() {
		for _, h := range t.hosts[:started] {
			outcome, stopErr := h.Stop()
			t.outcomes = append(t.outcomes, outcome)
			err = errors.Join(err, stopErr)
		}
	}()
	for ; started < len(t.hosts); started++ {
		if err := t.hosts[started].Start(orders[started]); err != nil {
			return err
		}
	}
	if err := host.Await(ctx, t.hosts, workload.Ready); err != nil {
		return err
	}
	return run()
}

func (t *trial) run(ctx context.Context) error {
	for _, h := range slices.Backward(t.hosts) { // receivers first
		if err := h.Tell(workload.Go); err != nil {
			return err
		}
	}
	if t.Fault == NoFault {
		return host.Await(ctx, t.hosts, workload.Done)
	}

	workload.Sleep(t.Duration/4 + rand.N(faultSpread))
	if err := t.strike(); err != nil {
		return err
	}
	err := host.Await(ctx, t.hosts[:t.Senders], workload.Done)
	time.Sleep(lastArrival)
	return err
}

func (t *trial) strike() error {
	active := t.Senders
	t.faultTime = clock.Now()
	switch t.Fault {
	case CableCut:
		return t.cards[active].Cables[0].Cut()
	case Kill:
		return t.hosts[active].Kill()
	default:
		return t.hosts[active].Tell(workload.Switch)
	}
}
