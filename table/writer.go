package table

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table/internal/store"
)

// partSize is about what the group takes in one piece.
const partSize = 15 << 10

// A Writer changes a table, for as long as its processor is active. After that its writes
// fail with [midplane.ErrNotActive]. None waits for a reader. It is safe for concurrent use.
type Writer struct {
	view
	life   context.Context
	end    context.CancelCauseFunc
	roster roster

	// The rest is under the copy's mu.
	err     error // why it takes no more
	base    base
	listing *Listing
	// Its first listing ended at that version. Before, the reign's Listed was the other.
	listedAt     uint64
	listedBefore uint32
	sent         store.Cursor // to the group, or about to be
	queued       uint64       // the group has taken the log up to here
}

// Put sets a key's value. If it has that already, nothing is sent.
func (w *Writer) Put(key, value []byte) error { return w.Write(Change{Key: key, Value: value}) }

// Delete deletes a key, if it is there.
func (w *Writer) Delete(key []byte) error { return w.Write(Change{Key: key, Deleted: true}) }

// Write makes a batch of changes, which each reader's function gets in one call. If it
// fails, none is made.
func (w *Writer) Write(batch ...Change) error {
	c := w.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := w.check(batch); err != nil {
		return err
	}
	var flags store.Flags
	if len(batch) > 1 {
		flags = store.Batched | store.More
	}
	before := c.store.Version
	for i, tag := range c.store.Prefetch(len(batch), func(i int) []byte { return batch[i].Key }) {
		switch change := &batch[i]; {
		case !change.Deleted:
			c.store.WriteTagged(tag, change.Key, change.Value, flags)
		case c.reign.Listed == c.reign.Generation:
			c.store.WriteTagged(tag, change.Key, nil, flags|store.Deleted)
		default: // a reader may have it from before
			c.store.WriteTagged(tag, change.Key, nil, flags|store.Deleted|store.Blind)
		}
	}
	if c.store.Version != before {
		if len(batch) > 1 {
			c.store.EndBatch()
		}
		c.wake()
	}
	return nil
}

func (w *Writer) check(batch []Change) error {
	const overhead = 16
	if w.err != nil {
		return w.err
	}
	size := 0
	for i := range batch {
		if err := batch[i].check(); err != nil {
			return err
		}
		size += len(batch[i].Key) + len(batch[i].Value) + overhead
	}
	if size > MaxBatch {
		return fmt.Errorf("%w: a batch of %d bytes, where the limit is %d", midplane.ErrTooLarge, size, MaxBatch)
	}
	if s := w.copy.store; s.Len+len(batch) > MaxEntries || int64(s.Bytes)+int64(size) > MaxBytes {
		return w.checkRoom(batch)
	}
	return nil
}

// checkRoom works out exactly what a batch would add to a table that is nearly full.
func (w *Writer) checkRoom(batch []Change) error {
	s, last := w.copy.store, map[string]*Change{}
	for i := range batch {
		last[string(batch[i].Key)] = &batch[i]
	}
	entries, bytes := s.Len, int64(s.Bytes)
	for _, change := range last {
		if old, found := s.Get(change.Key); found {
			entries, bytes = entries-1, bytes-int64(len(change.Key)+len(old))
		}
		if !change.Deleted {
			entries, bytes = entries+1, bytes+int64(len(change.Key)+len(change.Value))
		}
	}
	if entries > max(MaxEntries, s.Len) || bytes > max(MaxBytes, int64(s.Bytes)) {
		return fmt.Errorf("%w: a table has at most %d entries and %d GiB", midplane.ErrLimit, MaxEntries, MaxBytes>>30)
	}
	return nil
}

// A Listing is the source repeating all that it has.
type Listing struct{ writer *Writer }

// List begins a listing, in place of any that is unfinished. The source then puts each entry
// that it has, changed or not, and calls Done. A listing that is never done deletes nothing.
//
// Begin with one whenever the source connects. It is the only way for the table to lose
// what was deleted while nobody was writing.
func (w *Writer) List() *Listing {
	c := w.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.listing = (&Listing{w}); w.err == nil {
		for r := range c.store.Entries(0, math.MaxUint64) {
			c.store.Flag(r, store.Doubted)
		}
	}
	return w.listing
}

// Done deletes every entry that has not been put since List, on every card.
func (l *Listing) Done() error {
	w, c := l.writer, l.writer.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case w.err != nil:
		return w.err
	case w.listing != l:
		return errors.New("table: the listing is done already, or another has begun")
	}
	w.listing = nil
	if c.store.Sweep(0, 0); c.reign.Listed != c.reign.Generation {
		c.store.Version++ // so that there is something to send, and to wait for
		w.listedBefore, w.listedAt, c.reign.Listed = c.reign.Listed, c.store.Version, c.reign.Generation
	}
	c.wake()
	return nil
}

// resign must be called under mu. The copy is then one that has followed the writer to its end.
func (w *Writer) resign(why error) {
	if c := w.copy; w.err == nil {
		w.err, c.writer, c.store.Kept = why, nil, math.MaxUint64
		c.source = source{log: c.log, cursor: store.Cursor{Version: c.store.Version}}
		w.end(why)
	}
}

// publish sends the log to the group as fast as that takes it. If writes come faster, those
// that are superseded meanwhile are never sent.
func (w *Writer) publish(ctx context.Context, group *midplane.Group) error {
	c, room := w.copy, make([]byte, 0, 2*partSize)
	for first := true; ; first = false {
		if err := c.await(ctx, func() bool { return w.noteQueued() || first || w.err != nil }); err != nil {
			return err
		}
		if w.err != nil {
			c.mu.Unlock()
			return w.err
		}
		b := newBuilder(room, w.sent)
		for !b.fill(c, partSize, nil) {
			continue
		}
		w.sent, c.store.Kept = b.To, b.To.Version
		c.mu.Unlock()
		if err := group.Send(ctx, b.finish()); err != nil {
			return err
		}
	}
}

// noteQueued follows each send, and reports whether there is more.
func (w *Writer) noteQueued() bool {
	if w.queued != w.sent.Version {
		w.queued = w.sent.Version
		w.copy.wake()
	}
	return w.sent.Version < w.copy.store.Version
}
