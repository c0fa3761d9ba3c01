package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
	"github.com/midplane-net/midplane/wire"
)

// A flow is one name's traffic. Its applications start again when they fail.
type flow struct {
	spec control.SenderSpec
	// home is where it is sent from: a processor, or whichever is active.
	home           wire.Addr
	publisher      *Publisher
	subscribers    int // on each card
	eager, returns bool
	calls          bool                    // some of its messages are requests
	mirrors        map[*Subscriber]*mirror // which its subscribers are, if it has snapshots
	habits         Habits
	gap            time.Duration // between bursts, at most
}

func (r *run) planFlows() {
	for i := range pick(r, 1, 2, 3, 4) {
		kind := pick(r, inspect.Group, inspect.Group, inspect.Connection, inspect.Connection, inspect.Connection, inspect.Datagram)
		f := &flow{spec: control.NewSenderSpec(kind, fmt.Sprint("flow", i)), subscribers: 1, gap: r.tolerance / pick[time.Duration](r, 1, 4, 10)}
		from, to, spec := pick(r, r.processors...), pick(r, r.processors[0], pick(r, r.processors...)), &f.spec
		f.home = pick(r, from, from.Node())
		spec.QueueBytes, spec.Priority, spec.Hold = control.MinQueue, pick[wire.Priority](r, 0, 0, 1, 3), control.Never
		spec.Ack = pick(r, spec.Ack, spec.Ack, wire.AckConditions{}, wire.AckConditions{Messages: 3}, wire.AckConditions{Micros: 5000, Priority: 1})
		switch {
		case kind == inspect.Group:
			f.subscribers, f.eager, spec.Resume = pick(r, 1, 1, 2, 3), r.chance(0.5), r.chance(0.5)
			spec.Open = r.chance(0.3)
			if r.chance(0.3) && r.climate != restarting {
				spec.Snapshots, f.mirrors = 1, map[*Subscriber]*mirror{}
			}
			for range pick(r, 1, 2, 4) {
				if member := r.anyMember(); !slices.Contains(spec.Members, member) && (!spec.Open || r.chance(0.1)) {
					spec.Members = append(spec.Members, member)
				}
			}
		case kind == inspect.Connection && r.chance(0.25):
			spec.Target, f.subscribers = wire.Any, pick(r, 1, 2)
		case slices.Contains(r.processors, to.Mate()):
			spec.Target = pick(r, to.Node(), to.Node(), to.Node(), to.Standby(), to)
		default:
			spec.Target = pick(r, to.Node(), to)
		}
		if !r.exact() {
			spec.Hold = pick(r, spec.Hold, spec.Hold, r.tolerance)
			spec.Stall, spec.MaxLag = pick(r, spec.Stall, r.tolerance), pick(r, 0, 0, 0, r.tolerance/2)
		}
		f.habits = Habits{
			Pace:  pick(r, 0, 0, 20*time.Microsecond, 500*time.Microsecond),
			Batch: pick(r, 0, 0, 8), PutBack: pick(r, 0, 0, 0.1), Quiet: r.chance(0.3),
		}
		f.calls = kind != inspect.Datagram && r.chance(0.3) && r.climate != restarting
		spec.Roleless = !spec.Resume && f.mirrors == nil && r.chance(0.15)
		if !f.calls && f.mirrors == nil { // their machines are tied to one card here
			spec.Durable, f.returns = r.climate == restarting || r.chance(0.7), r.climate == restarting || r.chance(0.7)
		}
		r.flows = append(r.flows, f)
	}
}

func (r *run) anyMember() wire.Addr {
	addr := pick(r, r.processors...)
	return pick(r, addr, addr.Node())
}

// staff starts the receiving applications that a card lacks.
func (r *run) staff(card *Card) {
	if card.dead || card.paused() {
		return
	}
	for _, f := range r.flows {
		missing := f.subscribers
		for _, s := range card.subscribers {
			if s.Spec.Name == f.spec.Name {
				missing--
			}
		}
		for range missing {
			if r.climate != rough || r.healed || r.chance(0.95) {
				f.receive(card)
			}
		}
	}
}

func (f *flow) receive(card *Card) {
	if f.mirrors != nil {
		m := newMirror(card, f.spec.Name)
		m.Pace, m.Quiet, f.mirrors[m.Subscriber] = f.habits.Pace, f.habits.Quiet, m
		return
	}
	s := card.Receive(control.ReceiverSpec{
		Name: f.spec.Name, Group: f.spec.Kind == inspect.Group, Eager: f.eager,
		Returns: f.returns, Shared: f.spec.Kind != inspect.Group && f.subscribers > 1,
	})
	s.Habits, s.Shown = f.habits, func(item Item) { s.card.answer(&item, card.chassis.chance(0.8)) }
}

// open returns a flow's publisher, starting one if need be, or nil if none can run.
func (r *run) open(f *flow) *Publisher {
	card, p := r.Card(f.home), f.publisher
	switch {
	case card == nil || card.paused():
		return nil
	case p == nil || p.card != card || p.Is(control.StateShut):
		if p != nil && f.mirrors != nil && !p.Is(control.StateShut) { // or mirrors might stay with it
			p.Close()
		}
		// Most streams cross a boundary at which numbers wrap or change their sign.
		start := pick[wire.Seq](r, math.MaxUint64, math.MaxInt64, math.MaxUint32, math.MaxInt32) - wire.Seq(r.rand.IntN(40))
		f.publisher = card.Publish(f.spec, pick(r, 0, start, start))
		f.publisher.Bursts = r.chance(0.5)
		for _, addr := range r.processors {
			if f.spec.Open && r.climate == planned { // where every card subscribes throughout
				f.publisher.members = append(f.publisher.members, obligation{addr, 1})
			}
		}
	}
	return f.publisher
}

// drive has a flow's application do something now and then, until the healing.
func (r *run) drive(f *flow) {
	if r.healed {
		return
	}
	r.After(r.upTo(f.gap), func() { r.drive(f) })
	p := r.open(f)
	if p == nil {
		return
	}
	r.burst(p)
	if f.calls && p.backlog.Len() <= mostBehind {
		for range pick(r, 0, 1, 1, 3) {
			p.Call(pick(r, 8, 8, 100, 3000), pick(r, control.Never, control.Never, r.spread(4*r.tolerance)))
		}
	}
	switch r.rand.IntN(24) {
	case 0, 1, 2, 3:
		p.Flush()
	case 4, 5:
		p.Forgive()
	case 6:
		p.Cancel()
	case 7:
		if !r.exact() {
			r.After(r.spread(r.tolerance), p.Close)
		}
	case 8, 9:
		if f.spec.Kind == inspect.Group && !r.exact() {
			p.SetMember(r.anyMember(), r.chance(0.6))
		}
	case 10, 11:
		if f.mirrors != nil && !r.exact() {
			r.intrude(f)
		}
	}
}

// intrude has any card use the name of a group that is mirrored, for a while.
func (r *run) intrude(f *flow) {
	card := r.anyCard()
	if card == nil {
		return
	}
	spec := f.spec
	spec.Resume, spec.Snapshots = false, 0
	stray := card.Publish(spec, 0)
	if r.chance(0.5) {
		stray.Call(8, r.tolerance)
	} else {
		stray.Send(pick(r, 1, 3), 8, 0)
	}
	r.lasting(r.outage(), stray.Close)
}

// demandMirrors has every member's table become that of the flow's publisher, and
// all that they lost be forgiven.
func (r *run) demandMirrors(f *flow) {
	r.Await(patience*r.tolerance+5*snapshot.Absence, func() error {
		if err := r.arbitrated(); err != nil {
			return err
		}
		p := r.open(f)
		if p.Flush(); !p.Is(control.StateOpen) {
			return unsettled{p}
		}
		for _, card := range r.cards {
			r.staff(card)
			member := p.hasMember(card)
			for _, s := range card.subscribers {
				if m := f.mirrors[s]; m != nil && member {
					if err := cmp.Or(m.equals(p), p.forgave(card.Addr)); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

// mostBehind is how many messages an application lets wait for room.
const mostBehind = 100

func (r *run) burst(p *Publisher) {
	if p.backlog.Len() > mostBehind {
		return
	}
	if p.Spec.Kind == inspect.Datagram { // long enough to be told apart
		p.Send(pick(r, 1, 3, 20), 8+r.rand.IntN(400), 0)
		return
	}
	if r.chance(0.02) {
		p.Send(1, r.rand.IntN(r.largest), 0)
	}
	frame := r.mtus[p.card.Addr.Node()] - wire.DataOverhead
	for range pick(r, 1, 1, 2, 3) {
		size := pick(r, 0, 8, r.rand.IntN(200), r.rand.IntN(frame), frame-r.rand.IntN(8), r.rand.IntN(4*frame))
		p.Send(pick(r, 1, 1, 1, 1, 2, 3, 10), size, pick[wire.Priority](r, 0, 0, 0, 0, 0, 1, 3))
	}
}

// hook is an application's task in a switchover, which may be slow, or fail.
func (r *run) hook(control.HookStage) (time.Duration, error) {
	if r.chance(0.1) {
		return r.spread(r.tolerance), errors.New("the task failed")
	}
	return r.spread(2 * r.Settings.SwitchoverTimeout), nil
}
