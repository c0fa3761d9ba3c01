package table

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// inheritTime is how long a new writer waits for each answer of the copy that it takes over.
const inheritTime = 5 * time.Second

// rank orders copies by how recent they are.
func rank(a, b *state) int {
	if !a.Ranked || !b.Ranked {
		return compareBools(a.Ranked, b.Ranked)
	}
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
func (c *replica) inherit(ctx context.Context, term uint32) reign {
	var copies roster
	defer copies.close()
	copies.enrol(c.elders(ctx))
	others := copies.askAll(ctx, c.node, question{Term: term}, patience)
	c.mu.Lock()
	own := &answer{state: c.state()}
	c.mu.Unlock()

	// Of equals, its own is the cheapest to go on from, and the mate's the surest.
	all := append([]*answer{own}, others...)
	latest := slices.MaxFunc(all, func(a, b *answer) int { return rank(&a.state, &b.state) })
	best := slices.MaxFunc(all, func(a, b *answer) int {
		return cmp.Or(compareBools(a.Usable, b.Usable), rank(&a.state, &b.state), compareBools(a == own, b == own), compareBools(a.serves(), b.serves()))
	})
	if !best.Usable || rank(&best.state, &own.state) < 0 {
		best = own
	}
	whole := best.Usable && rank(&best.state, &latest.state) == 0 && (best.serves() || best.Reign.Lineage == own.Reign.Lineage)
	if best != own && (&resync{copy: c, call: impatient(best.from.conn)}).run(ctx) != nil {
		whole = false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	next := reign{Lineage: best.Reign.Lineage, Listed: best.Reign.Listed, Generation: latest.Reign.Generation + 1, Term: term}
	if !whole || c.store.Foreign > 0 {
		next.Lineage, next.Listed = rand.Uint64()|1, false
		for r := range c.store.Entries(0, math.MaxUint64) {
			c.store.Flag(r, 0)
		}
	}
	return next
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
	return func(ctx context.Context, request []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, inheritTime)
		defer cancel()
		return conn.Call(ctx, request)
	}
}
