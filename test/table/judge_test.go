package table

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/midplane-net/midplane/inspect"
)

// judge returns the first promise that was broken to any reader.
func (h *history) judge() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.reigns {
		h.had(r.inherited, 1)
	}
	for _, l := range h.lives {
		t := &trial{history: h, life: l, held: maps.Clone(l.holding)}
		for _, s := range l.sights {
			if err := t.hear(&s); err != nil {
				return fmt.Errorf("at %d the reader of %q on %v %w", s.at, l.prefix, l.card, err)
			}
		}
	}
	return nil
}

// A trial goes through a reader's life.
type trial struct {
	*history
	*life
	held   entries
	latest moment // of the writes that it has had in order
}

func (t *trial) hear(s *sight) error {
	if s.claim != nil {
		return t.checkClaim(s.claim, s.at)
	}
	if since := t.states[t.held.fingerprint(t.prefix)]; s.synced && (since == 0 || since > s.at) {
		return fmt.Errorf("is synced with a table that no writer had: %v", t.held)
	}
	for _, w := range s.changes {
		if err := t.checkChange(w, s.at); err != nil {
			return err
		}
		t.held.apply(w)
	}
	if s.failed {
		return nil
	}
	for _, w := range s.changes {
		if b := t.batches[w.at]; !w.deleted && t.isAlone(b.reign, s.at) {
			if err := cmp.Or(t.checkOrder(w), t.checkBatch(b, s.at)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) checkChange(w write, now moment) error {
	b := t.batches[w.at]
	switch was, found := t.held[w.key]; {
	case !strings.HasPrefix(w.key, t.prefix):
		return fmt.Errorf("gets %s, which is outside its prefix", w.key)
	case !w.deleted && (b == nil || !slices.Contains(b.writes, w)):
		return fmt.Errorf("gets a value for %s that nobody wrote", w.key)
	case w.deleted && found && !t.wasRemoved(w.key, was, now) && !t.wasSplitOff(w.key, was, now):
		return fmt.Errorf("loses %s, written at %d, which no writer has removed", w.key, was)
	}
	return nil
}

func (t *trial) checkOrder(w write) error {
	if w.at <= t.latest {
		return fmt.Errorf("gets the write at %d out of order, after that at %d", w.at, t.latest)
	}
	t.latest = w.at
	return nil
}

func (t *trial) checkBatch(b *batch, now moment) error {
	for _, w := range b.writes {
		has, found := t.held[w.key]
		gone := (!found || !t.isFrom(b.reign, w.key, has)) && t.wasRemoved(w.key, w.at-1, now)
		if strings.HasPrefix(w.key, t.prefix) && has < w.at && !gone {
			return fmt.Errorf("has a batch without its change %v", w)
		}
	}
	return nil
}

func (t *trial) checkClaim(c *claim, now moment) error {
	if !t.isAlone(c.reign, now) {
		return nil
	}
	want, held := c.table.under(t.prefix), maps.Clone(c.held)
	maps.DeleteFunc(held, func(key string, at moment) bool { return want[key] == 0 && !c.listed && !t.isFrom(c.reign, key, at) })
	if !maps.Equal(held, want) {
		return fmt.Errorf("is behind although Applied has returned: %s", difference(held, want))
	}
	return nil
}

// isFrom reports whether the reader has an entry from that writer. Any other it may keep
// until a listing is finished.
func (t *trial) isFrom(r *reign, key string, at moment) bool {
	return t.holding[key] != at && t.batches[at].reign == r
}

// isAlone reports whether there has been no other writer since that one began. Another
// may take a reader back to older values.
func (h *history) isAlone(r *reign, now moment) bool {
	return !slices.ContainsFunc(h.reigns, func(other *reign) bool { return other != r && other.began < now && other.ended > r.began })
}

func (h *history) wasRemoved(key string, after, before moment) bool {
	between := func(at moment) bool { return after < at && at < before }
	return slices.ContainsFunc(h.deletions[key], between) ||
		slices.ContainsFunc(h.listings, func(l listing) bool { return between(l.at) && l.kept[key] == 0 })
}

// wasSplitOff reports whether an entry is from the losing side of a split: there were two
// writers at once, or one began without it while it could not know of this reader.
func (t *trial) wasSplitOff(key string, written, now moment) bool {
	b := t.batches[written]
	hidden := t.card.Node() == owner || slices.ContainsFunc(t.hidden[t.card], func(at moment) bool { return written < at && at < now })
	return b != nil && slices.ContainsFunc(t.reigns, func(r *reign) bool {
		unknown := hidden || !slices.ContainsFunc(r.knew, func(name inspect.Name) bool { return name.Addr == t.card })
		return r != b.reign && r.ended > written && (r.began < b.reign.ended || r.began < now && unknown && r.inherited[key] == 0)
	})
}

func difference(got, want entries) string {
	both := maps.Clone(want)
	maps.Copy(both, got)
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if got[key] != want[key] {
			lines = append(lines, fmt.Sprintf("%s from %d, not %d", key, got[key], want[key]))
		}
	}
	return strings.Join(lines, "; ")
}
