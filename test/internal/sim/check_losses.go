package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// checkWriteOffs checks, once its streams have ended, that a card has counted all
// that it reported as lost, and has left an event for each stream.
func (card *Card) checkWriteOffs() {
	c := card.chassis
	var least uint64
	for _, p := range card.publishers {
		if len(p.losses) == 0 || p.revived || p.Spec.Expendable {
			continue
		}
		least += uint64(len(p.losses))
		if !slices.ContainsFunc(card.Events, func(e inspect.Event) bool { return e.Kind == inspect.MessagesLost && e.Stream == p.Spec.Name }) {
			c.failf("%v wrote messages off, and left no event", p)
		}
	}
	if counted := card.Status().Counters["messages_lost"]; counted < least {
		c.failf("%v reported %d losses, and counted %d messages", card.Addr, least, counted)
	}
}

// toldOfEnds returns an error until each subscriber that has had some of a closed
// group knows that it missed the rest. One that is eager, or has gone on to a
// stream that resumed, learns it from the next session.
func (card *Card) toldOfEnds() error {
	for _, s := range card.subscribers {
		for _, other := range card.chassis.cards {
			for _, p := range other.publishers {
				if !p.Is(control.StateEnded) {
					return unsettled{p}
				}
				v := s.views[p]
				if v == nil || s.Spec.Eager || p.Spec.Kind != inspect.Group || p.Spec.Resume || p.removals || !errors.Is(p.Err(), control.ErrClosed) {
					continue
				}
				if v.next <= p.Written() && !v.doubts && !p.deposed() {
					return fmt.Errorf("%v was due %d of %v, and was not told that it missed the end", s, v.next, p)
				}
			}
		}
	}
	return nil
}

// deposed reports whether the stream's node has had a takeover, which fences the end of it.
func (p *Publisher) deposed() bool {
	for _, card := range p.card.chassis.byTag { // even the dead, since terms may have restarted
		if _, term := card.Role(); card.Addr.Node() == p.card.Addr.Node() && term.Counter() > 1 {
			return true
		}
	}
	_, term := p.card.Role()
	return term.Counter() > 1
}
