package store

import "iter"

// A Cursor reads the log. It skips what has been superseded, so whoever follows it has
// a state that the store once had only when it has also passed what superseded that.
type Cursor struct {
	// Version is how far it has come.
	Version uint64
	// Exact is the version from which it has skipped nothing that is still to be made
	// good, and Whole the same for the records of batches.
	Exact, Whole uint64
	// InBatch is set if it has stopped in the middle of one.
	InBatch bool
}

// IsExact reports whether what has been read makes the store as it was at the cursor.
func (c Cursor) IsExact() bool { return c.Version >= c.Exact && c.IsWhole() }

// IsWhole reports whether what has been read has no part of a batch without the rest.
func (c Cursor) IsWhole() bool { return c.Version >= c.Whole && !c.InBatch }

// Read yields the records after the cursor, up to version end, and moves the cursor
// past each before it is yielded.
func (s *Store) Read(c *Cursor, end uint64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		c.Exact, c.Whole = max(c.Exact, s.holes), max(c.Whole, s.torn)
		// What was to mend a batch may itself have been superseded since.
		if c.Version < c.Whole {
			c.Whole = max(c.Whole, s.holes)
		}
		for r := range s.records(c.Version) {
			if r.Version() > end {
				break
			}
			switch c.Version, c.InBatch = r.Version(), r.Is(More) && r.Version() < end; {
			case r.Is(dead) && (r.Is(Batched) || r.Version() <= c.Whole):
				c.Whole = s.Version
			case r.Is(dead):
				c.Exact = s.Version
			case !yield(r):
				return
			}
		}
		c.Version, c.InBatch = max(c.Version, end), false
	}
}

// Entries yields those whose last write is after one version, and up to another.
func (s *Store) Entries(after, end uint64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for r := range s.records(after) {
			if r.Version() > end || !r.Is(dead|Deleted) && !yield(r) {
				return
			}
		}
	}
}
