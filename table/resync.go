package table

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"runtime"

	"github.com/midplane-net/midplane/table/internal/store"
)

// A resync brings a copy level with another, whatever it holds:
//
//  1. It asks how the other stands.
//  2. Unless it has a place in that log, it compares digests of ever smaller ranges of
//     keys, and doubts its own entries in those that differ.
//  3. It fetches the log in order: of what was there at step 1 only those ranges, and then all.
//  4. Once it has a version that the other really had, it deletes what is still in doubt.
//
// The other is written to throughout. Whatever changes there moves to the end of its log,
// and so comes in step 3.
type resync struct {
	copy *replica
	call caller
	// join, if set, is tried after each part, under mu. It ends the resync if the rest of
	// the log can be had in another way.
	join func() bool
	// The other's log no longer goes back from tooLate to its base.
	tooLate uint64
	writes  []write
}

var errTooLate = errors.New("table: the log no longer has all that was deleted meanwhile")

type caller = func(ctx context.Context, room, request []byte) ([]byte, error)

func ask(ctx context.Context, call caller, room []byte, q *question) ([]byte, error) {
	request, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	return call(ctx, room, request)
}

func askState(ctx context.Context, call caller, q question) (s state, err error) {
	q.About = aboutState
	reply, err := ask(ctx, call, nil, &q)
	if err != nil {
		return s, err
	}
	return s, json.Unmarshal(reply, &s)
}

func (r *resync) run(ctx context.Context) error {
	for {
		other, err := askState(ctx, r.call, question{})
		if err != nil {
			return err
		}
		q, err := r.plan(ctx, &other)
		if err != nil {
			return err
		}
		if err = r.fetch(ctx, q, &other); !errors.Is(err, errTooLate) {
			return err
		}
	}
}

// plan returns the first fetch, and leaves the copy ready for it.
func (r *resync) plan(ctx context.Context, other *state) (*question, error) {
	c := r.copy
	q := &question{Log: other.Log, Version: other.Version, Prefix: c.prefix, Ranges: new(ranges)}
	c.mu.Lock()
	c.fenced = false
	own, follows := c.state(), c.source.log == other.Log && c.reign.Lineage == other.Reign.Lineage
	c.mu.Unlock()

	switch whole := len(c.prefix) == 0; {
	case follows:
		q.Version, q.After = own.Reached, own.Reached
		return q, nil
	case whole && own.Digest == other.Digest:
	case whole && own.Digest == other.Base.Digest && other.Base.Version > r.tooLate:
		q.Version = other.Base.Version
	case own.Entries == 0:
		q.Ranges, q.Empty = allRanges(), true
	default:
		if err := r.compare(ctx, q, &own, other); err != nil {
			return nil, err
		}
	}
	return q, c.doubt(q, other)
}

// compare narrows the question's ranges down to those that differ.
func (r *resync) compare(ctx context.Context, q *question, own, other *state) error {
	q.About, q.Ranges = aboutDigests, allRanges()
	entries := max(own.Entries, other.Entries, 2)
	for q.Fan = q.Ranges.fanFor(entries); q.Fan > 0; q.Fan = q.Ranges.fanFor(entries) {
		s, err := q.Ranges.sieve()
		if err != nil {
			return err
		}
		summed := make(chan []uint64, 1)
		go func() { summed <- r.copy.digests(s, q.Fan, nil, own.Version) }()
		reply, err := ask(ctx, r.call, nil, q)
		ours := <-summed
		if err != nil {
			return err
		}
		theirs := make([]uint64, len(ours))
		if _, err := binary.Decode(reply, binary.LittleEndian, theirs); err != nil {
			return errMalformed
		}
		q.Ranges = s.differing(q.Fan, ours, theirs)
	}
	return nil
}

// doubt flags the entries that a fetch has to confirm. The rest are the other's from now on.
func (c *replica) doubt(q *question, other *state) error {
	s, err := q.Ranges.sieve()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	next := source{sweep: len(s.list) > 0, torn: !c.source.isWhole(), settled: c.source.settled}
	if next.sweep || c.store.Foreign > 0 {
		var alien store.Flags
		if own := c.state(); c.reign.Lineage != other.Reign.Lineage {
			alien, c.forked = store.Foreign, 0
		} else if own.outran(other) {
			alien, c.forked = store.Foreign, other.Reign.Generation-1
		}
		for r := range c.store.Entries(0, c.store.Version) {
			if s.has(r.Key()) {
				c.store.Flag(r, store.Doubted|r.Flags()&store.Foreign|alien)
				next.doubts = true
			} else {
				c.store.Flag(r, 0)
			}
		}
	}
	if c.store.Len == 0 && len(c.prefix) == 0 {
		c.store.Expect(min(max(other.Entries, 0), MaxEntries))
	}
	if !next.sweep {
		q.After = q.Version
	}
	c.reign = other.Reign
	c.reign.Listed = 0 // until a part says so
	next.cursor = store.Cursor{Version: q.After, Exact: q.Version}
	c.source = next
	c.resyncs++
	return nil
}

// A fetched is a part, or why there is none.
type fetched struct {
	header header
	part   []byte
	err    error
}

// fetch applies each part while it asks for the next.
func (r *resync) fetch(ctx context.Context, q *question, other *state) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var spare []byte // the last part that was applied
	begin := func(room []byte, q question) <-chan fetched {
		done := make(chan fetched, 1)
		go func() { done <- r.fetchOne(ctx, room, &q) }()
		runtime.Gosched() // or on one core the question waits until the last part is applied
		return done
	}
	q.About = aboutPart
	for coming, exact := begin(nil, *q), other.Version; ; {
		got := <-coming
		if errors.Is(got.err, errTooLate) {
			r.tooLate = other.Version
			r.copy.loseSource()
		}
		if got.err != nil {
			return got.err
		}
		to := got.header.To
		exact = max(exact, to.Exact, to.Whole)
		more := to.Version < exact || to.InBatch
		if q.After = to.Version; more {
			coming = begin(spare[:0], *q)
		}
		if done, err := r.take(&got, q); done || err != nil || !more {
			return err
		}
		spare = got.part
	}
}

func (r *resync) fetchOne(ctx context.Context, room []byte, q *question) (got fetched) {
	part, err := ask(ctx, r.call, room, q)
	if err == nil && len(part) == 0 {
		err = errTooLate
	}
	if err == nil {
		got.header, err = parseHeader(part)
	}
	got.part, got.err = part, err
	return got
}

// take applies a part, and reports whether the rest comes in another way.
func (r *resync) take(got *fetched, q *question) (joined bool, err error) {
	if r.writes, err = appendWrites(r.writes[:0], &got.header, got.part); err != nil {
		return false, err
	}
	c := r.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fenced || got.header.Reign.Lineage != c.reign.Lineage {
		return false, errors.New("table: another writer has begun")
	}
	if got.header.To.Version >= q.Version { // up to there it has had only some ranges
		c.source.log = q.Log
	}
	c.apply(&got.header, r.writes)
	return c.source.log != 0 && r.join != nil && r.join(), nil
}

func (c *replica) loseSource() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.source.log = 0
}
