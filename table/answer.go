package table

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table/internal/store"
)

const (
	fetchSize = 512 << 10
	// awaitTime is the longest that one question about progress holds up the next.
	awaitTime = 50 * time.Millisecond
)

// A question is a call to a copy. No copy keeps anything about who asks, so one that is
// slow, or has died, costs nothing.
type question struct {
	About topic
	// Log and Version are what the answer should wait for, or what a comparison and a
	// fetch are of. Entries that were written after that are all fetched.
	Log, Version uint64 `json:",omitzero"`
	// Term is that of an active which is about to take the table over.
	Term     uint32  `json:",omitzero"`
	Refusals bool    `json:",omitzero"`
	Prefix   []byte  `json:",omitzero"`
	Ranges   *ranges `json:",omitzero"`
	Fan      int     `json:",omitzero"`
	After    uint64  `json:",omitzero"`
	Empty    bool    `json:",omitzero"` // so earlier deletions are of no use
}

type topic string

const (
	aboutState   topic = "state"   // a state, as JSON
	aboutDigests topic = "digests" // 8 bytes for each piece of each range
	aboutPart    topic = "part"    // a part, or nothing if the log no longer goes back so far
)

// A state is what a copy says of itself.
type state struct {
	Log, Version, Digest uint64
	Entries              int
	Reign                reign
	Base                 base
	// Reached is the version of the reign's log that the copy has come to, if Placed, and
	// otherwise the latest that it may have anything of. Usable is set if it has exactly the
	// whole table, and Wrote if it was that reign's writer.
	Reached               uint64
	Placed, Usable, Wrote bool
	// Applied is the version of the log Source that its application has.
	Source, Applied uint64
	Report          CopyStatus
}

// A base is what a writer began with. It had Reached that version of the last reign's log.
type base struct{ Version, Digest, Reached uint64 }

// outran reports whether a copy had come further than the one from which the writer went on,
// as when it was cut off during the takeover.
func (s *state) outran(writer *state) bool {
	last := writer.Reign.Generation - 1
	return s.Placed && writer.Base.Version != 0 && cmp.Or(cmp.Compare(s.Reign.Generation, last), cmp.Compare(s.Reached, writer.Base.Reached)) > 0
}

// answerAll answers the calls to a service until that is closed.
func (c *replica) answerAll(ctx context.Context, calls *midplane.Receiver) error {
	room := sync.OnceValue(func() []byte { return make([]byte, 0, fetchSize+fetchSize/8) })
	for m, err := range calls.Messages(ctx) {
		switch {
		case midplane.IsNotice(err):
		case err != nil:
			return err
		case m.Request:
			reply, failure := c.answer(ctx, m.Data, room)
			_ = calls.Reply(ctx, m, reply, failure) // whoever asked finds out, and asks again
		}
	}
	return nil
}

// answer builds a part in room, which most copies never need.
func (c *replica) answer(ctx context.Context, request []byte, room func() []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(request, &q); err != nil {
		return nil, fmt.Errorf("table: a malformed question: %w", err)
	}
	if q.About == aboutState {
		return json.Marshal(c.stateFor(ctx, &q))
	}
	if q.Log != c.log || q.Ranges == nil {
		return nil, errors.New("table: that is a question for another copy")
	}
	s, err := q.Ranges.sieve()
	switch {
	case err != nil:
		return nil, err
	case q.About == aboutPart:
		return c.fetch(room(), &q, s), nil
	case q.About != aboutDigests || q.Fan < 1 || q.Fan > firstFan || len(s.list)<<q.Fan > maxDigests:
		return nil, fmt.Errorf("table: no answer to a question about %.20q", q.About)
	}
	return binary.Append(nil, binary.LittleEndian, c.digests(s, q.Fan, q.Prefix, q.Version))
}

func (c *replica) stateFor(ctx context.Context, q *question) state {
	ctx, cancel := context.WithTimeout(ctx, awaitTime)
	defer cancel()
	if c.await(ctx, func() bool { return q.Log == 0 || c.applied().covers(q.Log, q.Version) }) != nil {
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	// What is written or taken after this answer, the next writer would lack.
	if w := c.writer; w != nil && q.Term > c.reign.Term {
		w.resign(midplane.ErrNotActive)
	} else if w == nil && q.Term != 0 {
		c.fenced = true
	}
	s := c.state()
	if c.app != nil {
		c.app.report(&s.Report, q.Refusals)
	}
	return s
}

// state must be called under mu.
func (c *replica) state() state {
	applied := c.applied()
	s := state{
		Log: c.log, Version: c.store.Version, Digest: c.store.Digest, Entries: c.store.Len, Reign: c.reign,
		Reached: c.source.cursor.Version, Placed: c.source.log != 0, Wrote: c.source.log == c.log,
		Usable: c.exact() && c.store.Foreign == 0 && len(c.prefix) == 0,
		Source: applied.log, Applied: applied.version,
		Report: CopyStatus{Entries: c.store.Len, Digest: c.store.Digest, Prefix: c.prefix, Resyncs: c.resyncs, Synced: c.synced()},
	}
	if w := c.writer; w != nil {
		s.Base, s.Reached, s.Placed, s.Usable, s.Report.Synced = w.base, s.Version, true, true, true
	} else if !s.Placed {
		s.Reached = max(s.Reached, c.source.cursor.Exact)
	}
	return s
}

func (m mark) covers(log, version uint64) bool { return m.log == log && m.version >= version }

// digests sums up the entries that were last written up to a version.
func (c *replica) digests(s *sieve, fan int, prefix []byte, end uint64) []uint64 {
	digests := make([]uint64, len(s.list)<<fan)
	c.entries(end, func(r store.Record) {
		if bytes.HasPrefix(r.Key(), prefix) {
			s.add(digests, fan, r)
		}
	})
	return digests
}

func (c *replica) fetch(room []byte, q *question, s *sieve) []byte {
	// A deletion from before the reign is left to the sweep, since the reader may have a later value.
	deletes := func(r store.Record) bool { return !q.Empty && (c.writer == nil || r.Version() > c.writer.base.Version) }
	wanted := func(r store.Record) bool {
		return bytes.HasPrefix(r.Key(), q.Prefix) && (r.Version() > q.Version || (!r.Is(store.Deleted) || deletes(r)) && s.has(r.Key()))
	}
	b := newBuilder(room, store.Cursor{Version: q.After})
	for done := false; !done; {
		c.mu.Lock()
		if c.store.Floor > max(b.To.Version, q.Version) {
			c.mu.Unlock()
			return nil
		}
		if b.From <= q.Version { // what a comparison missed for being superseded comes later
			b.To.Exact = c.store.Version
		}
		done = b.fill(c, fetchSize, wanted)
		c.mu.Unlock()
	}
	return b.finish()
}

// A builder makes a part.
type builder struct {
	header
	bytes    []byte
	previous uint64
}

func newBuilder(room []byte, from store.Cursor) builder {
	return builder{Format: format, From: from.Version, To: from, bytes: append(room[:0], make([]byte, headerSize)...), previous: from.Version}
}

// fill reads a slice of the log, under mu, and reports whether the part is finished: it has
// about that size, or all that there is. It takes in the rest of a batch if it can.
func (b *builder) fill(c *replica, size int, wanted func(store.Record) bool) (finished bool) {
	count := 0
	for r := range c.store.Read(&b.To, c.store.Version) {
		if wanted == nil || wanted(r) {
			b.bytes, b.previous = appendRecord(b.bytes, b.previous, r), r.Version()
		}
		count++
		if finished = len(b.bytes) >= size && !r.Is(store.More) || len(b.bytes) >= size+MaxBatch; finished || count == sliceRecords {
			break
		}
	}
	b.Log, b.Reign = c.log, c.reign
	if w := c.writer; w != nil && b.To.Version < w.listedAt {
		b.Reign.Listed = w.listedBefore
	}
	return finished || b.To.Version >= c.store.Version
}

func (b *builder) finish() []byte {
	b.put(b.bytes)
	return b.bytes
}
