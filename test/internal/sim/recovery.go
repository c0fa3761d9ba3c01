package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// patience is how many link tolerances each step of a recovery may take.
const patience = 40

func (r *run) await(unmet func() error) { r.Await(patience*r.tolerance, unmet) }

// heal ends every fault, and waits until all that was begun has ended.
func (r *run) heal() {
	r.tracef("healing")
	r.healed = true
	r.SetFaults(r.network)
	for _, undo := range r.undo {
		undo()
	}
	r.await(func() error {
		if slices.ContainsFunc(r.cards, (*Card).paused) {
			return errors.New("a card is paused")
		}
		for outcome, card := range r.outcomes {
			if !outcome.Done && !card.dead && !r.Settings.ExternalArbiter {
				return errors.New("a switchover has not ended")
			}
		}
		return r.arbitrated()
	})
	for _, card := range r.cards {
		r.staff(card)
		for _, s := range card.subscribers {
			s.Pace /= 10
			s.Stall(0)
		}
	}
	r.await(r.allSettled)
}

func (r *run) allSettled() error {
	if err := r.arbitrated(); err != nil {
		return err
	}
	for _, card := range r.cards {
		for _, p := range card.publishers {
			if err := p.Settled(); err != nil {
				return err
			}
		}
	}
	return nil
}

// demandProgress has each flow get a new message to all that it is for. A fault
// may still cost a few, since some take a timeout to show.
func (r *run) demandProgress() {
	r.tracef("demanding progress")
	if r.chance(0.15) {
		defer r.jam()()
	}
	for _, f := range r.flows {
		var p *Publisher
		var from uint64
		r.await(func() error {
			if err := r.arbitrated(); err != nil {
				return err
			}
			if latest := r.open(f); latest != p {
				p, from = latest, latest.Written()+1
			}
			if err := p.Settled(); err != nil {
				return err
			}
			err := r.reached(p, from)
			if err != nil {
				p.Send(1, 8, 0)
			}
			return err
		})
	}
}

// reached returns an error until all that a stream is for have consumed its last
// message, which must be no older than from.
func (r *run) reached(p *Publisher, from uint64) error {
	if p.Spec.Target == wire.Any && (p.Written() < from || !p.messages[p.Written()].consumed) {
		return fmt.Errorf("new messages of %v reach no instance", p)
	}
	for _, card := range r.cards {
		if !p.hasMember(card) && (p.Spec.Kind == inspect.Group || !card.Is(p.Spec.Target)) {
			continue
		}
		for _, s := range card.subscribers {
			if v := s.views[p]; s.Spec.Name == p.Spec.Name && (p.Written() < from || v == nil || !v.consumed.has(p.Written())) {
				return fmt.Errorf("new messages of %v do not reach %v", p, s)
			}
		}
	}
	return nil
}

func (p *Publisher) hasMember(card *Card) bool {
	return p.Spec.Open || slices.ContainsFunc(p.members, func(m obligation) bool { return m.addr == card.Addr || m.addr == card.Addr.Node() })
}

// demandNoLeaks closes every handle, which must free all that streams held.
func (r *run) demandNoLeaks() {
	r.tracef("closing")
	r.await(r.allSettled)
	for _, card := range r.cards {
		for _, p := range card.publishers {
			if !p.Is(control.StateEnded) {
				p.Close()
			}
		}
	}
	for _, card := range r.cards {
		r.await(card.toldOfEnds)
		for _, s := range slices.Clone(card.subscribers) {
			s.Close()
		}
	}
	r.await(func() error {
		for _, card := range r.cards {
			if err := card.Empty(); err != nil {
				return err
			}
		}
		return cmp.Or(r.arbitrated(), r.NamesAgree())
	})
	for _, card := range r.cards {
		card.checkWriteOffs()
	}
}
