package sim

import (
	"fmt"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A roleChecker knows, while takeovers are forbidden, the highest term counter
// that each logical node may reach.
type roleChecker struct{ ceilings map[wire.Addr]uint32 }

// ForbidTakeovers promises that no active will fail from now on, so that only
// a planned switchover may raise a term.
func (c *Chassis) ForbidTakeovers() {
	c.roles.ceilings = map[wire.Addr]uint32{}
	for _, card := range c.cards {
		_, term := card.Role()
		c.roles.ceilings[card.Addr.Node()] = max(c.roles.ceilings[card.Addr.Node()], term.Counter())
	}
}

func (r *roleChecker) allowTerm(addr wire.Addr) {
	if r.ceilings != nil {
		r.ceilings[addr.Node()]++
	}
}

// checkRole checks a card whose role or term has just changed.
func (card *Card) checkRole() {
	c := card.chassis
	role, term := card.Role()
	resumed := term == card.held && card.holding
	card.changedAt = c.now
	if card.holding = role.HoldsTerm(); !card.holding || c.Betrayed {
		return
	}
	if !term.HeldBy(card.Addr) || term <= card.held && !resumed {
		c.failf("%v is %v in term %#x, after term %#x", card.Addr, role, term, card.held)
	}
	card.held = term
	if c.roles.ceilings == nil {
		return
	}
	if term.Counter() > c.roles.ceilings[card.Addr.Node()] {
		c.failf("%v took over for no good reason, in term %d", card.Addr, term.Counter())
	}
	if mate := c.Card(card.Addr.Mate()); mate != nil && mate.holding {
		c.failf("%v and its mate are both active", card.Addr)
	}
}

// checkSending checks a data frame as it leaves.
func (card *Card) checkSending(p *Publisher, authority wire.Authority) {
	if !authority.Active || p.Is(control.StateRetired) {
		return
	}
	c := card.chassis
	if role, _ := card.Role(); role != wire.Active {
		c.failf("%v sent a frame as active while %v", p, role)
	}
	if c.now-max(card.turnedAt, card.changedAt) > c.Settings.HangTimeout {
		c.failf("%v sent a frame as active straight after a long pause", p)
	}
}

// An acceptance is when a card heard of a node's highest term from its holder.
type acceptance struct {
	term wire.Term
	at   time.Duration
}

func (card *Card) noteTerm(holder wire.Addr, counter uint32) {
	if term := wire.NewTerm(counter, holder); term > card.accepted[holder.Node()].term {
		card.accepted[holder.Node()] = acceptance{term, card.chassis.now}
	}
}

// An origin is a stream as its frames name it.
type origin struct {
	source wire.Addr
	lane   wire.Lane
}

// A fence holds, for each logical node, the highest term under which one
// application has had a message of it.
type fence map[wire.Addr]wire.Term

// checkAuthority checks that an item suits its receiver's role and its sender's term.
func (s *Subscriber) checkAuthority(item *Item, p *Publisher) {
	card, c := s.card, s.card.chassis
	if role, _ := card.Role(); item.Target != 0 && !card.Is(item.Target) {
		c.failf("%v took %d of %v while %v", s, item.ID, p, role)
	}
	if item.Leased() && c.now-card.turnedAt >= c.Settings.HangTimeout {
		c.failf("%v took %d of %v while its role was in doubt", s, item.ID, p)
	}
	if !item.Authority.Active || item.Form == control.Gap || p.revived { // its card is no longer the one that sent it
		return
	}
	node, term := item.From.Node(), wire.NewTerm(item.Authority.Term, item.From)
	// What a member took before it heard of the new term, the others get from it.
	relayed := c.relayed[origin{item.From, wire.Lane(item.Stream - uint64(item.Sender))}]
	if a := card.accepted[node]; !relayed && p.card.held < a.term && p.holds(item) && p.messages[item.ID].sentAt > a.at && !p.Is(control.StateRetired) {
		c.failf("%v got %d of %v under term %#x, after accepting %#x", s, item.ID, p, term, a.term)
	}
	switch highest := s.fence[node]; {
	case term >= highest:
		if !item.Datagram { // one may overtake its term's announcement
			s.fence[node] = term
		}
	case c.Exact:
		c.failf("%v got %d of %v after its successor's messages", s, item.ID, p)
	case p.card.held < highest && !p.Is(control.StateRetired):
		c.failf("%v got %d of %v under term %#x, after accepting %#x", s, item.ID, p, term, highest)
	}
}

// RolesSettled returns an error until each logical node has one active, and any
// mate of it is standby in the same term.
func (c *Chassis) RolesSettled() error {
	for _, card := range c.cards {
		active := c.Card(card.Addr.Node())
		role, term := card.Role()
		if active == nil {
			return fmt.Errorf("%v is %v, and its node has no active", card.Addr, role)
		}
		if card != active && (role != wire.Standby || term != active.held) {
			return fmt.Errorf("%v is %v in term %#x, and its mate active in term %#x", card.Addr, role, term, active.held)
		}
	}
	return nil
}
