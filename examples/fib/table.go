package main

import (
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"sync"
)

// A table maps prefixes to next hops. It implements midplane.Table.
type table struct {
	sync.Mutex
	routes map[uint32]uint32
}

// An update is a prefix and its next hop. Next hop zero withdraws the route.
func update(prefix, nextHop uint32) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(prefix)<<32|uint64(nextHop))
}

// feed returns the update with that id. It stands for the routing protocols,
// which both route processors hear: first every route, then churn.
func feed(id, routes uint64) []byte {
	if id <= routes {
		return update(uint32(id), 1)
	}
	churn := rand.New(rand.NewPCG(id, 0))
	return update(uint32(1+churn.Uint64N(routes)), churn.Uint32N(4))
}

func (t *table) Reset()        { t.routes = map[uint32]uint32{} }
func (t *table) Synced(uint64) {}

func (t *table) Apply(update []byte) error {
	if len(update) != 8 {
		return fmt.Errorf("an update has 8 bytes, not %d", len(update))
	}
	if prefix, nextHop := binary.BigEndian.Uint32(update), binary.BigEndian.Uint32(update[4:]); nextHop != 0 {
		t.routes[prefix] = nextHop
	} else {
		delete(t.routes, prefix)
	}
	return nil
}

// capture returns the updates that would build the table as it is now.
func (t *table) capture() iter.Seq[[]byte] {
	routes := maps.Clone(t.routes)
	return func(yield func([]byte) bool) {
		for prefix, nextHop := range routes {
			if !yield(update(prefix, nextHop)) {
				return
			}
		}
	}
}
