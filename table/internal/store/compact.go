package store

import "slices"

// compact squeezes up to that many chunks, the emptiest first, while over a third of
// the log is garbage.
func (s *Store) compact(chunks int) {
	for range chunks {
		worst, garbage, used := 0, 0, 0
		for i, c := range s.chunks {
			if garbage, used = garbage+s.garbage(c), used+c.used; s.garbage(c) > s.garbage(s.chunks[worst]) {
				worst = i
			}
		}
		if garbage < chunkSize || garbage < used/3 {
			return
		}
		s.squeeze(worst)
	}
}

func (s *Store) garbage(c *chunk) int {
	if c.last <= s.Kept {
		return c.dead + c.deletions
	}
	return c.dead
}

// squeeze moves a chunk's records to the end of the one before if they fit there, and
// otherwise to its own start.
func (s *Store) squeeze(i int) {
	from, to := s.chunks[i], s.chunks[i]
	if i > 0 && s.chunks[i-1].used+from.used-s.garbage(from) <= chunkSize {
		to = s.chunks[i-1]
	}
	records := from.memory[:from.used]
	*from = chunk{id: from.id, memory: from.memory, last: from.last, marks: from.marks[:0]}
	for offset := 0; offset < len(records); {
		r, was := recordAt(records[offset:]), place(from.id<<offsetBits|offset)
		if offset += len(r); r.Is(dead) {
			s.drop(r)
			continue
		}
		tag := s.index.tagOf(r.Key())
		if slot := s.index.slotOf(tag, was); r.Is(Deleted) && (r.Is(Fresh) || r.Version() <= s.Kept) {
			s.drop(r)
			s.Floor = max(s.Floor, r.Version())
			s.index.remove(slot)
		} else {
			moved := to.memory[to.used:][:len(r)]
			copy(moved, r)
			s.index.set(slot, tag, to.add(moved))
		}
	}
	if release(from.memory, from.used); from.used == 0 {
		free(from.memory)
		s.chunks, s.byID[from.id] = slices.Delete(s.chunks, i, i+1), nil
	}
}

func (s *Store) drop(r Record) {
	if s.holes = s.Version; r.Is(Batched) {
		s.torn = s.Version
	}
}
