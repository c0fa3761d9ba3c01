package table

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/midplane-net/midplane/table"
)

// A source writes at random to whoever reigns. What fails for the end of a reign is left out.
type source struct {
	*history
	random *rand.Rand
	keys   int
	large  int // the size of a few values, which fill parts and calls
}

func keyOf(n int) string { return fmt.Sprint([]string{"red/", "blue/"}[n%2], n/2) }

func (s *source) step(r *reign) {
	switch n := s.random.IntN(100); {
	case n < 45:
		s.write(r, 1, s.random.IntN(300))
	case n < 75:
		s.write(r, 2+s.random.IntN(8), s.random.IntN(4000))
	case n < 80:
		s.write(r, 1+s.random.IntN(4), s.large)
	case n < 86:
		s.flap(r, s.random.IntN(100))
	case n < 88:
		s.flap(r, 256<<10) // enough to have the log compacted
	case n < 92:
		s.list(r) // which abandons any other
	case r.listing != nil:
		if s.repeat(r, 0.9); n < 97 {
			s.finish(r)
		}
	}
}

// write makes a batch of puts and deletions.
func (s *source) write(r *reign, count, padding int) {
	writes := make([]write, count)
	for i, n := range s.random.Perm(s.keys)[:count] {
		writes[i] = write{keyOf(n), s.next(), s.random.IntN(4) == 0}
	}
	s.commit(r, padding, writes...)
}

func (s *source) flap(r *reign, padding int) {
	key := keyOf(s.random.IntN(s.keys))
	for range 16 {
		s.commit(r, padding, write{key, s.next(), s.random.IntN(4) == 0})
	}
	s.commit(r, 0, write{key, s.next(), s.random.IntN(2) == 0})
}

func (s *source) commit(r *reign, padding int, writes ...write) {
	changes := make([]table.Change, len(writes))
	for i, w := range writes {
		changes[i] = table.Change{Key: []byte(w.key), Value: valueOf(w.at, padding), Deleted: w.deleted}
	}
	if r.writer.Write(changes...) == nil {
		s.wrote(r, writes)
		for _, w := range writes {
			delete(r.relist, w.key)
		}
	}
}

func (s *source) list(r *reign) {
	r.listing, r.relist = r.writer.List(), map[string]bool{}
	for key := range r.table {
		r.relist[key] = true
	}
}

// repeat puts that share of the entries again, unchanged.
func (s *source) repeat(r *reign, share float64) {
	for _, key := range slices.Sorted(maps.Keys(r.relist)) {
		if value, _ := r.writer.Get([]byte(key)); s.random.Float64() < share && r.writer.Put([]byte(key), value) == nil {
			delete(r.relist, key)
		}
	}
}

func (s *source) finish(r *reign) {
	if at := s.next(); r.listing.Done() == nil {
		s.finished(r, at)
	}
}

// vouch has a writer list its table as it stands, unless it has finished a listing.
func (s *source) vouch(r *reign) {
	if !r.listed {
		s.list(r)
		s.repeat(r, 1)
		s.finish(r)
	}
}
