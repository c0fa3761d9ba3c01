package table

import (
	"bytes"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
)

// A moment orders all that happens in a run. No two writes have the same, so a value
// is known by that of its write.
type moment int

const never moment = math.MaxInt

// entries are the plain map that a table is held against.
type entries map[string]moment

// prefixes are those that readers have.
var prefixes = []string{"", "red/"}

func (e entries) under(prefix string) entries {
	part := maps.Clone(e)
	maps.DeleteFunc(part, func(key string, _ moment) bool { return !strings.HasPrefix(key, prefix) })
	return part
}

// A fingerprint stands for the entries under a prefix.
type fingerprint struct {
	prefix string
	sum    uint64
}

var fingerprintSeed = maphash.MakeSeed()

func (e entries) fingerprint(prefix string) fingerprint {
	f := fingerprint{prefix: prefix}
	for key, at := range e {
		if strings.HasPrefix(key, prefix) {
			f.sum += maphash.Comparable(fingerprintSeed, write{key: key, at: at})
		}
	}
	return f
}

// valueOf returns a value that says when it was written, and how long it is.
func valueOf(at moment, padding int) []byte {
	return append(fmt.Appendf(nil, "%d %d ", at, padding), bytes.Repeat([]byte{byte(at)}, padding)...)
}

// momentOf returns never for a value that has been altered.
func momentOf(value []byte) moment {
	if fields := bytes.SplitN(value, []byte(" "), 3); len(fields) == 3 {
		at, _ := strconv.Atoi(string(fields[0]))
		if bytes.Equal(value, valueOf(moment(at), len(fields[2]))) {
			return moment(at)
		}
	}
	return never
}

func entriesOf(source table.Source) entries {
	e := entries{}
	for key, value := range source.All() {
		e[string(key)] = momentOf(value)
	}
	return e
}

// A write is a change by a writer, or to a reader.
type write struct {
	key     string
	at      moment
	deleted bool
}

func (e entries) apply(writes ...write) {
	for _, w := range writes {
		if e[w.key] = w.at; w.deleted {
			delete(e, w.key)
		}
	}
}

// A reign is one run of a writer's function.
type reign struct {
	writer       *table.Writer
	addr         midplane.Addr
	began, ended moment
	inherited    entries
	knew         []inspect.Name // its directory as it began

	// Only the source uses the rest.
	table   entries
	listing *table.Listing
	relist  map[string]bool // what the listing has yet to repeat
	listed  bool
}

// A batch is what one call has changed.
type batch struct {
	reign  *reign
	writes []write
}

// A listing is one that was finished.
type listing struct {
	at   moment
	kept entries
}

// A history is all that the writers have done, and the readers have seen. It is judged once
// it is complete, since a reader may have a writer's table before its function is called.
type history struct {
	mu     sync.Mutex
	now    moment
	reigns []*reign
	// hidden is when each card's readers may have been unknown to a new writer.
	hidden map[midplane.Addr][]moment
	lives  []*life

	// Only the source uses the rest.
	batches   map[moment]*batch // by each of its writes
	deletions map[string][]moment
	listings  []listing
	states    map[fingerprint]moment // when a writer first had it
}

func newHistory() *history {
	return &history{
		hidden: map[midplane.Addr][]moment{}, batches: map[moment]*batch{},
		deletions: map[string][]moment{}, states: map[fingerprint]moment{},
	}
}

// record calls note under mu, with the next moment.
func (h *history) record(note func(now moment)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.now++
	note(h.now)
}

func (h *history) next() (at moment) {
	h.record(func(now moment) { at = now })
	return at
}

func (h *history) begin(ctx context.Context, w *table.Writer, node *midplane.Node) *reign {
	directory, _ := node.Names(ctx, "table/") // with no daemon it knows of nobody
	r := &reign{writer: w, addr: node.Addr(), ended: never, inherited: entriesOf(w), knew: directory.Names}
	r.table = maps.Clone(r.inherited)
	h.record(func(now moment) { r.began, h.reigns = now, append(h.reigns, r) })
	return r
}

func (h *history) end(r *reign) { h.record(func(now moment) { r.ended = min(r.ended, now) }) }

func (h *history) hide(card midplane.Addr) {
	h.record(func(now moment) { h.hidden[card] = append(h.hidden[card], now) })
}

// reigning returns more than one in a split.
func (h *history) reigning() []*reign {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.reigns), func(r *reign) bool { return r.ended != never })
}

func (h *history) had(state entries, at moment) {
	for _, prefix := range prefixes {
		if f := state.fingerprint(prefix); h.states[f] == 0 || h.states[f] > at {
			h.states[f] = at
		}
	}
}

func (h *history) wrote(r *reign, writes []write) {
	b := &batch{reign: r}
	for _, w := range writes {
		if _, found := r.table[w.key]; found || !w.deleted {
			b.writes, h.batches[w.at] = append(b.writes, w), b
		}
		if w.deleted {
			h.deletions[w.key] = append(h.deletions[w.key], w.at)
		}
	}
	r.table.apply(writes...)
	h.had(r.table, writes[0].at)
}

// finished deletes what a listing has not repeated, oldest first.
func (h *history) finished(r *reign, at moment) {
	for _, key := range slices.SortedFunc(maps.Keys(r.relist), func(a, b string) int { return int(r.table[a] - r.table[b]) }) {
		delete(r.table, key)
		h.had(r.table, at)
	}
	h.listings = append(h.listings, listing{at, maps.Clone(r.table)})
	r.listing, r.relist, r.listed = nil, nil, true
}

// A life is what one reader's process has seen.
type life struct {
	card    midplane.Addr
	prefix  string
	holding entries
	sights  []sight
}

// A sight is a call of the function, the news that it is synced, or a claim by Applied.
type sight struct {
	at      moment
	changes []write
	failed  bool // having made only those changes
	synced  bool
	claim   *claim
}

// A claim is that a reader has a writer's table.
type claim struct {
	reign       *reign
	table, held entries
	listed      bool
}

func (h *history) see(l *life, s sight) {
	h.record(func(now moment) {
		s.at = now
		l.sights = append(l.sights, s)
	})
}
