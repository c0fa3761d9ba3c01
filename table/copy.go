package table

import (
	"bytes"
	"context"
	"iter"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table/internal/store"
)

// sliceRecords is how many records are read at one go, before writes get their turn.
const sliceRecords = 4096

// A replica is one process's copy of a table. The writer's, the standby's and each
// reader's are alike, so any can bring any other up to date.
type replica struct {
	id     ID
	node   *midplane.Node
	log    uint64 // names its log
	prefix []byte

	mu      sync.Mutex
	store   *store.Store
	reign   reign
	changed chan struct{} // closed at the next change, if anyone waits
	writer  *Writer       // while it is written here
	source  source        // otherwise
	app     *application  // of a reader
	forked  uint32        // its foreign entries outlast the listings of generations up to this
	fenced  bool          // it takes nothing until its next resync
	resyncs int
}

// A source is the log that a copy follows, and how far it has come there.
type source struct {
	log    uint64 // zero while the copy is no stretch of any
	cursor store.Cursor
	// sweep is set until the entries that a comparison has left in doubt are settled.
	sweep bool
	// doubts is set if there are any. The rest of a batch may then be a deletion that the
	// source has forgotten, so once one has come, all is torn until the copy is exact.
	doubts, torn bool
	// settled is the latest place at which the copy was exact.
	settled mark
	live    bool // there is a writer, and nothing that it has sent is missing
}

func (s *source) isWhole() bool { return s.cursor.IsWhole() && !s.torn }

// together returns the flags for what comes next. While a batch is torn that may be what
// mends it, so it all goes together.
func (s *source) together() store.Flags {
	if s.torn || s.cursor.Whole > s.cursor.Version {
		return store.Batched | store.More
	}
	return 0
}

// A mark is a version of the source's log, and the copy's own version at the time.
type mark struct {
	log, version, own uint64
}

func newReplica(node *midplane.Node, id ID) *replica {
	c := &replica{id: id, node: node, log: rand.Uint64() | 1, store: store.New()}
	c.store.Kept = math.MaxUint64
	return c
}

func (c *replica) free() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.Free()
}

// wake must be called under mu.
func (c *replica) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// await returns with mu locked once ready, which is called under it. If it fails, mu is not.
func (c *replica) await(ctx context.Context, ready func() bool) error {
	for c.mu.Lock(); !ready(); c.mu.Lock() {
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (c *replica) wants(key []byte) bool { return len(c.prefix) == 0 || bytes.HasPrefix(key, c.prefix) }

// exact reports whether the copy has all that its source had at some version.
func (c *replica) exact() bool {
	return c.source.log != 0 && c.source.cursor.IsExact() && !c.source.sweep
}

// apply takes a part of the source's log that begins no later than the cursor.
func (c *replica) apply(h *header, writes []write) {
	from := &c.source
	for i := range writes {
		from.torn = from.torn || from.doubts && writes[i].flags&store.Batched != 0
	}
	if from.cursor.Version < from.cursor.Whole { // a fetch cannot tell that what it has skipped was to mend a batch
		from.cursor.Whole = max(from.cursor.Whole, h.To.Exact)
	}
	from.cursor.Whole = max(from.cursor.Whole, h.To.Whole)
	together := from.together()
	for i, tag := range c.store.Prefetch(len(writes), func(i int) []byte { return writes[i].key }) {
		if w := &writes[i]; w.version > from.cursor.Version && c.wants(w.key) {
			c.store.WriteTagged(tag, w.key, w.value, w.flags|together)
		}
	}
	from.cursor.Exact = max(from.cursor.Exact, h.To.Exact)
	if h.To.Version >= from.cursor.Version {
		from.cursor.Version, from.cursor.InBatch, c.reign = h.To.Version, h.To.InBatch, h.Reign
	}
	c.settle()
}

// settle deletes what the source no longer has, as soon as that can be told.
func (c *replica) settle() {
	from := &c.source
	if from.log != 0 && from.cursor.IsExact() {
		switch {
		case c.reign.Listed > c.forked && (from.sweep || c.store.Foreign > 0):
			c.store.Sweep(0, from.together())
		case from.sweep:
			c.store.Sweep(store.Foreign, from.together())
		}
		from.sweep, from.doubts, from.torn = false, false, false
		from.settled = mark{from.log, from.cursor.Version, c.store.Version}
	}
	if c.app != nil && from.isWhole() {
		c.app.released = c.store.Version
	}
	c.wake()
}

// entries yields those that were last written up to a version. It holds mu, but not for long.
func (c *replica) entries(end uint64, yield func(store.Record)) {
	for after := uint64(0); after < end; {
		c.mu.Lock()
		from, count := after, 0
		after = end
		for r := range c.store.Entries(from, end) {
			if yield(r); count == sliceRecords {
				after = r.Version()
				break
			}
			count++
		}
		c.mu.Unlock()
	}
}

// A view is the reading of a copy, which a Writer and a Reader share.
type view struct{ copy *replica }

// Get returns a copy of a key's value.
func (v view) Get(key []byte) (value []byte, found bool) {
	v.copy.mu.Lock()
	defer v.copy.mu.Unlock()
	value, found = v.copy.store.Get(key)
	return bytes.Clone(value), found
}

// Len returns the number of entries.
func (v view) Len() int {
	v.copy.mu.Lock()
	defer v.copy.mu.Unlock()
	return v.copy.store.Len
}

// All yields each key and its value, in no order. They are valid until the next. As with a
// map, the table may change meanwhile: a key that stays in it is yielded exactly once.
func (v view) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var page changeList
		for next, more := store.Tag(0), true; more; more = next != 0 {
			page.reset()
			v.copy.mu.Lock()
			next = v.copy.store.Page(next, page.add)
			v.copy.mu.Unlock()
			for _, entry := range page.changes {
				if !yield(entry.Key, entry.Value) {
					return
				}
			}
		}
	}
}

// A changeList has copies of records, in memory that it uses again.
type changeList struct {
	changes []Change
	bytes   []byte
	size    int
}

func (l *changeList) reset() {
	// The rest of a batch takes most lists a little past the limit.
	if clear(l.changes); len(l.changes) > 2*maxCallChanges {
		l.changes = nil
	}
	l.changes, l.bytes, l.size = l.changes[:0], l.bytes[:0], 0
}

func (l *changeList) add(r store.Record) {
	key, value := r.Key(), r.Value()
	if size := len(key) + len(value); size > cap(l.bytes)-len(l.bytes) {
		l.bytes = make([]byte, 0, max(size, min(2*cap(l.bytes), maxCallBytes), 1<<10))
	}
	start := len(l.bytes)
	l.bytes = append(append(l.bytes, key...), value...)
	middle, end := start+len(key), len(l.bytes)
	l.changes = append(l.changes, Change{Key: l.bytes[start:middle:middle], Value: l.bytes[middle:end:end], Deleted: r.Is(store.Deleted)})
	l.size += end - start
}
