package acceptance

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
)

// A checker reads the journal, and finds the first broken promise.
type checker struct {
	// Once a processor has been deposed, flagged repeats are allowed, and so is
	// the loss of the last that it sent.
	deposed midplane.Addr
	// The outage lasts until its mate's application has a message.
	resumedAt time.Duration

	mates       [2]mate
	switchovers int

	// To the pair.
	unflagged []bool // whether each message so far has come as no repeat
	repeats   int
	total     uint64 // what the card sent, once it has finished

	// From the pair, by the term in which each stream was opened.
	term            uint32
	arrived, ending map[uint32]uint64
}

type mate struct {
	role      midplane.Role
	term      uint32
	seesMate  midplane.Role // over a link that is up
	delivered uint64
}

func newChecker() *checker {
	return &checker{arrived: map[uint32]uint64{}, ending: map[uint32]uint64{}}
}

func (c *checker) mate(addr midplane.Addr) *mate { return &c.mates[addr.Side()-1] }

func (c *checker) take(e entry) error {
	if e.Who == card {
		return c.takeFromCard(e)
	}
	switch m := c.mate(e.Who); e.Kind {
	case consumed:
		m.delivered++
		return c.toPair(e)
	case missed:
		return errors.New("a gap in the stream to the pair")
	case sent:
		c.ending[e.Term] = e.ID
	case roleChanged:
		m.role, m.term = e.Role, e.Term
	case mateChanged:
		if m.seesMate = midplane.Starting; e.Linked {
			m.seesMate = e.Role
		}
	case switched:
		c.switchovers++
	}
	return nil
}

func (c *checker) toPair(e entry) error {
	next := uint64(len(c.unflagged)) + 1
	switch {
	case e.ID > next:
		return fmt.Errorf("messages from %d on are lost or late", next)
	case c.deposed == 0 && (e.ID < next || e.Repeat):
		return errors.New("a repeat, though no processor has failed")
	case e.ID == next:
		c.unflagged = append(c.unflagged, false)
	// One that is cut off may be overtaken while it works through what it has.
	case !e.Repeat && (c.unflagged[e.ID-1] || e.Who != c.deposed):
		return errors.New("a repeat with no flag")
	default:
		c.repeats++
	}
	c.unflagged[e.ID-1] = c.unflagged[e.ID-1] || !e.Repeat
	if c.resumedAt == 0 && e.Who == c.deposed.Mate() {
		c.resumedAt = e.At
	}
	return nil
}

func (c *checker) takeFromCard(e entry) error {
	switch {
	case e.Kind == sent:
		c.total = e.ID
	case e.Kind == missed && c.deposed == 0:
		return errors.New("a gap in a stream from the pair")
	case e.Kind != consumed:
	case e.Term < c.term:
		return fmt.Errorf("an old active's message came after one of term %d", c.term)
	case e.ID != c.arrived[e.Term]+1 || e.Repeat:
		return fmt.Errorf("it does not follow message %d", c.arrived[e.Term])
	default:
		c.term, c.arrived[e.Term] = e.Term, e.ID
	}
	return nil
}

// finished reports whether both senders have flushed their last stream.
func (c *checker) finished() bool { return c.total > 0 && c.ending[c.term] > 0 }

// complete checks, once finished, that nothing is missing at the end of a stream.
func (c *checker) complete() error {
	if got := uint64(len(c.unflagged)); got != c.total {
		return fmt.Errorf("the card flushed %d messages, and the pair consumed %d", c.total, got)
	}
	for term, last := range c.ending {
		if c.arrived[term] != last && (c.deposed == 0 || term == c.term) {
			return fmt.Errorf("the active of term %d sent %d messages, and the card consumed %d", term, last, c.arrived[term])
		}
	}
	return nil
}

func TestTheCheckerCatchesEachBrokenPromise(t *testing.T) {
	one, two := pair.WithSide(1), pair.WithSide(2)
	for name, c := range map[string]struct {
		deposed midplane.Addr
		last    entry
	}{
		"loss":                   {one, entry{Who: two, ID: 3, Repeat: true}},
		"gap":                    {one, entry{Who: two, Kind: missed}},
		"repeat with no flag":    {one, entry{Who: two, ID: 1}},
		"repeat with no failure": {0, entry{Who: two, ID: 1, Repeat: true}},
		"old active after new":   {one, entry{Who: card, ID: 1, Term: 1}},
		"loss from the pair":     {one, entry{Who: card, ID: 3, Term: 2}},
		"lost tail":              {0, entry{Who: one, Kind: sent, ID: 1, Term: 1}},
	} {
		checker := newChecker()
		checker.deposed = c.deposed
		for _, e := range []entry{{Who: one, ID: 1}, {Who: card, ID: 1, Term: 2}, {Who: card, Kind: sent, ID: 1}} {
			if err := checker.take(e); err != nil {
				t.Fatal(err)
			}
		}
		if err := checker.complete(); err != nil {
			t.Fatal(err)
		}
		if checker.take(c.last) == nil && checker.complete() == nil {
			t.Errorf("%s went unnoticed", name)
		}
	}
}
