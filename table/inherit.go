package table

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table/internal/store"
)

// inheritTime is how long a new writer waits for each answer of the copy that it takes over.
const inheritTime = 5 * time.Second

// rank orders copies by how recent they are.
func rank(a, b *state) int {
	return cmp.Or(cmp.Compare(a.Reign.Generation, b.Reign.Generation), cmp.Compare(a.Reign.Term, b.Reign.Term), cmp.Compare(a.Reached, b.Reached))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// inherit brings the copy level with the most recent that can be reached, and returns the
// reign to begin. That is of the same lineage only if no reader can have more. Otherwise
// readers keep what it lacks, until it has finished a listing.
func (c *replica) inherit(ctx context.Context, term uint32) (next reign, reached uint64) {
	var copies roster
	defer copies.close()
	copies.enrol(c.elders(ctx))
	others := copies.askAll(ctx, c.node, question{Term: term}, patience)
	c.mu.Lock()
	own := &answer{state: c.state()}
	c.mu.Unlock()
	// With nothing else to go on from, the mate's copy is worth a longer wait.
	mate := slices.IndexFunc(others, func(a *answer) bool { return a.serves() && a.err != nil })
	if mate >= 0 && !own.Usable && !slices.ContainsFunc(others, func(a *answer) bool { return a.Usable }) {
		waiting, cancel := context.WithTimeout(ctx, inheritTime)
		defer cancel()
		others[mate] = others[mate].from.ask(waiting, c.node, question{Term: term})
	}

	// Of equals, its own is the cheapest to go on from, and the mate's the surest.
	all := append([]*answer{own}, others...)
	latest := slices.MaxFunc(all, func(a, b *answer) int { return rank(&a.state, &b.state) })
	best := slices.MaxFunc(all, func(a, b *answer) int {
		return cmp.Or(compareBools(a.Usable, b.Usable), rank(&a.state, &b.state), compareBools(a == own, b == own), compareBools(a.serves(), b.serves()))
	})
	if !best.Usable || own.Placed && rank(&best.state, &own.state) < 0 {
		best = own
	}
	whole := best.Usable && rank(&best.state, &latest.state) == 0 && (best.serves() || best.Reign.Lineage == own.Reign.Lineage)
	// One that is silent may have more, unless the last writer itself has answered.
	if !best.Wrote || best.Reign.Term+1 < term {
		whole = whole && !slices.ContainsFunc(others, func(a *answer) bool { return a.err != nil })
	}
	if best != own && c.takeIn(ctx, best) != nil {
		whole = false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	next = reign{Lineage: best.Reign.Lineage, Listed: best.Reign.Listed, Generation: latest.Reign.Generation + 1, Term: term}
	if !whole || c.store.Foreign > 0 {
		next.Lineage, next.Listed = rand.Uint64()|1, 0
	}
	return next, best.Reached
}

// takeIn brings the copy level with one that is no writer's.
func (c *replica) takeIn(ctx context.Context, elder *answer) error {
	err := (&resync{copy: c, call: impatient(elder.from.conn)}).run(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.source = source{cursor: store.Cursor{Version: elder.Reached}} // a place in that log would rank it wrongly
	return err
}

// elders returns the copies that may have more than this one. A mate that has not said that
// it is standby has died, or is about to be fenced.
func (c *replica) elders(ctx context.Context) []inspect.Name {
	directory, _ := c.node.Names(ctx, c.id.copies()) // with no daemon there is nobody to ask
	peers, _ := c.node.Peers()
	return slices.DeleteFunc(directory.Names, func(name inspect.Name) bool {
		deposed := func(p inspect.Peer) bool {
			return p.Addr == name.Addr && p.Addr.Node() == c.id.Owner && p.Role.HoldsTerm()
		}
		return c.isOwn(name) || slices.ContainsFunc(peers, deposed)
	})
}

// isOwn reports whether a listed copy is the one that this processor serves.
func (c *replica) isOwn(name inspect.Name) bool {
	return name.Addr == c.node.Addr() && strings.HasSuffix(name.Name, "/"+servedCopy)
}

func impatient(conn *midplane.Sender) caller {
	return func(ctx context.Context, room, request []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, inheritTime)
		defer cancel()
		return conn.AppendCall(ctx, room, request)
	}
}
