package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A succession is a run in which one publishing active after another is lost,
// each while its members have had different frames. Nothing else goes wrong but
// frame loss and one more crash, so the survivors must agree.
type succession struct {
	*run
	home    wire.Addr // the publishing node
	lines   []wire.Addr
	flow    *flow
	mirrors map[*Card]*mirror
}

func (r *run) succeed() {
	s := &succession{run: r, home: r.processors[0].Node(), mirrors: map[*Card]*mirror{}}
	s.plan()
	r.SetFaults(r.network)
	s.revive()
	for range pick(r, 1, 2, 3) {
		if r.err == nil {
			s.loseActive()
		}
	}
	r.await(func() error {
		for _, card := range r.cards {
			if frames, _ := card.Fast.Held(); frames > 0 {
				return fmt.Errorf("%v keeps %d frames of idle streams", card.Addr, frames)
			}
		}
		return nil
	})
	r.demandNoLeaks()
}

func (s *succession) plan() {
	r := s.run
	r.processors = r.processors[:pick(r, 1, 2, 2, 2, 2)]
	for i := range wire.Addr(pick(r, 2, 3, 3, 4)) {
		line := r.processors[0] + (i+1)<<8
		s.lines, r.mtus[line.Node()] = append(s.lines, line), r.mtus[s.home]
	}
	r.processors = append(r.processors, s.lines...)
	r.network.Loss = pick(r, 0, 0, 0.01, 0.05)
	s.flow = &flow{spec: control.NewSenderSpec(inspect.Group, "table"), home: s.home}
	spec := &s.flow.spec
	spec.Members, spec.Resume, spec.QueueBytes = slices.Clone(s.lines), true, control.MinQueue
	spec.Snapshots = 1
	if r.chance(0.5) {
		spec.Members = append(spec.Members, s.home)
	}
}

// revive boots what is down, and waits until every member mirrors the active's table.
func (s *succession) revive() {
	for _, addr := range s.processors {
		if s.Card(addr) == nil {
			card := s.Boot(addr, s.mtus[addr.Node()])
			if addr.Node() != s.home || slices.Contains(s.flow.spec.Members, s.home) {
				s.mirrors[card] = newMirror(card, s.flow.spec.Name)
				s.mirrors[card].Pace = pick(s.run, 0, 0, 20*time.Microsecond)
			}
		}
		s.Card(addr).SetCarrier(true)
	}
	s.await(s.level)
	if s.err == nil {
		s.burst(s.flow.publisher)
		s.await(s.level)
	}
}

func (s *succession) level() error {
	if err := s.arbitrated(); err != nil {
		return err
	}
	p := s.open(s.flow)
	if !p.Is(control.StateOpen) {
		p.Flush()
		return unsettled{p}
	}
	if err := p.Settled(); err != nil {
		return err
	}
	for _, m := range s.members() {
		if err := cmp.Or(m.equals(p), p.forgave(m.card.Addr)); err != nil {
			return err
		}
		if !slices.ContainsFunc(p.Report().Members, func(d inspect.Member) bool { return d.Addr == m.card.Addr && d.Joined }) {
			return fmt.Errorf("%v has not joined", m)
		}
	}
	return nil
}

// members returns the mirrors of the running cards.
func (s *succession) members() (mirrors []*mirror) {
	for _, card := range s.cards {
		if m := s.mirrors[card]; m != nil {
			mirrors = append(mirrors, m)
		}
	}
	return mirrors
}

func (s *succession) loseActive() {
	p := s.flow.publisher
	survivors := slices.DeleteFunc(s.members(), func(m *mirror) bool { return m.card == p.card })
	for _, m := range survivors {
		m.snapshots = 0
	}
	s.scatter(p)
	s.depose(p.card)
	s.strikeAgain(p)

	// The links must break if nobody takes over. Each death may cost the members
	// a third of a second.
	for end := s.now + 2*s.tolerance + time.Second; s.err == nil; s.Run(s.tolerance / 20) {
		_ = s.arbitrated() // roles need not settle yet
		if heir := s.heir(p); heir != nil && heir.backlog.Len() == 0 {
			s.burst(heir)
		}
		survivors = slices.DeleteFunc(survivors, func(m *mirror) bool { return m.card.dead })
		if err := ended(p, survivors); err == nil {
			break
		} else if s.now > end {
			s.failf("the survivors of %v do not agree: %w", p, err)
		}
	}
	s.fuse, s.onRelay = fuse{}, nil
	s.revive()
	s.checkSurvivors(p, survivors)
}

// heir returns the publisher that follows p, starting it once there is a new active.
func (s *succession) heir(p *Publisher) *Publisher {
	for _, card := range s.cards {
		if card != p.card && card.Is(s.home) {
			if heir := s.flow.publisher; heir.card != card || heir.Is(control.StateShut) {
				s.flow.publisher = card.Publish(s.flow.spec, 0)
			}
			return s.flow.publisher
		}
	}
	return nil
}

// scatter has each member lose its own share of a burst.
func (s *succession) scatter(p *Publisher) {
	loss := map[wire.Addr]float64{}
	for _, addr := range s.processors {
		loss[addr] = pick(s.run, 0, 0, 0.2, 0.7, 1)
	}
	s.Lose = func(f *Frame, to wire.Addr) bool { return f.Kind == wire.KindData && s.chance(loss[to]) }
	for range pick(s.run, 1, 3, 10) {
		s.burst(p)
	}
	s.Run(s.spread(2*time.Millisecond) + s.network.Delay)
	s.Lose = nil
}

func (s *succession) depose(active *Card) {
	mate := s.Card(active.Addr.Mate())
	switch way := s.rand.IntN(7); {
	case way == 0:
		active.SetCarrier(false)
	case way == 1:
		active.Crash()
		s.Boot(active.Addr, s.mtus[s.home])
		if card := s.Card(active.Addr); s.mirrors[active] != nil {
			s.mirrors[card] = newMirror(card, s.flow.spec.Name)
		}
	case way == 2 && mate != nil:
		active.SetRole(wire.Standby)
	case way == 3 && mate != nil:
		mate.SetRole(wire.Active)
	case way == 4 && mate != nil:
		active.Switchover()
	default:
		active.Crash()
	}
}

// strikeAgain may crash a member as it relays, or the next active as it begins.
func (s *succession) strikeAgain(p *Publisher) {
	switch s.rand.IntN(3) {
	case 0:
		relays := 1 + s.rand.IntN(4)
		s.onRelay = func(from *Card) {
			if relays--; relays == 0 {
				s.crashMidway(from)
			}
		}
	case 1:
		if heir := s.Card(p.card.Addr.Mate()); heir != nil && p.card.dead {
			s.crashOnceResuming(heir)
		}
	}
}

// crashMidway crashes a card, and loses some of what it is sending.
func (s *succession) crashMidway(card *Card) {
	s.Lose = func(f *Frame, _ wire.Addr) bool { return f.Kind == wire.KindData && s.chance(0.5) }
	s.After(0, func() {
		card.Crash()
		s.Lose = nil
	})
}

func (s *succession) crashOnceResuming(heir *Card) {
	s.fuse = fuse{1 + s.rand.IntN(40), func() {
		// Once it has sent a message it is the next to be agreed on.
		if p := s.flow.publisher; p.card != heir || p.Written() == p.inherited {
			heir.Crash()
		}
	}, s.betweenFirstPair}
}

// ended returns an error until the survivors have all had the same of a stream,
// and can have no more.
func ended(p *Publisher, survivors []*mirror) error {
	for _, m := range survivors {
		for _, stream := range m.card.Fast.Streams() {
			if !stream.Outgoing && stream.From == p.card.Addr && stream.Kind == inspect.Group && stream.Members[0].Joined && m.heard == p {
				return errors.New("the stream goes on: " + stream.Blocked)
			}
		}
		if first := survivors[0]; m.views[p].next != first.views[p].next {
			return fmt.Errorf("%v is due %d, and %v %d", m, m.views[p].next, first, first.views[p].next)
		}
	}
	return nil
}

// checkSurvivors demands that the next stream went on from their common end.
func (s *succession) checkSurvivors(p *Publisher, survivors []*mirror) {
	heir := s.flow.publisher
	for heir != nil && heir.follows != p {
		heir = heir.follows
	}
	for _, m := range survivors {
		switch end := m.views[p].next - 1; {
		case m.card.dead || s.flow.publisher == p:
		case m.snapshots > 0:
			s.failf("%v had all of %v, and was told of a gap", m, p)
		case end > p.inherited && (heir == nil || heir.inherited != end):
			s.failf("the survivors of %v ended at %d, and %v was not told so", p, end, s.flow.publisher)
		}
	}
}
