package store

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

type plain = map[string]string

func newStore(t *testing.T) *Store {
	s := New()
	t.Cleanup(s.Free)
	return s
}

func key(n int) []byte { return fmt.Append(nil, "key", n) }

func paged(s *Store, between func()) (records []string) {
	for next, more := Tag(0), true; more; more = next != 0 {
		next = s.Page(next, func(r Record) { records = append(records, string(r.Key())) })
		between()
	}
	return records
}

func (s *Store) logged() (bytes int) {
	for _, c := range s.chunks {
		bytes += c.used
	}
	return bytes
}

func same(t *testing.T, s *Store, want plain) {
	t.Helper()
	size, rebuilt := 0, newStore(t)
	for key, value := range want {
		if got, found := s.Get([]byte(key)); !found || string(got) != value {
			t.Fatalf("%s is %.20q (found: %t), want %.20q", key, got, found, value)
		}
		size += len(key) + len(value)
		rebuilt.Write([]byte(key), []byte(value), 0)
	}
	if s.Len != len(want) || s.Bytes != size || s.Digest != rebuilt.Digest {
		t.Fatalf("%d entries, %d bytes, digest %x; want %d, %d, %x", s.Len, s.Bytes, s.Digest, len(want), size, rebuilt.Digest)
	}
	if got := slices.Sorted(slices.Values(paged(s, func() {}))); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("the pages have %d keys, which are not the %d of the table", len(got), len(want))
	}
}

func TestStoreAndItsCursorAgreeWithAMap(t *testing.T) {
	for seed, shape := range []struct{ keys, size, writes int }{{8, 100 << 10, 400}, {300, 8 << 10, 4000}, {2000, 2 << 10, 10000}} {
		t.Run(fmt.Sprint(shape.keys, " keys"), func(t *testing.T) {
			s, random := newStore(t), rand.New(rand.NewPCG(uint64(seed), 0))
			s.Tracks = true
			want, read, sizes := plain{}, plain{}, map[uint64]int{0: 0}
			filler := make([]byte, shape.size)
			var cursor Cursor
			follow := func(most int) {
				last := cursor.Version
				for r := range s.Read(&cursor, s.Version) {
					if r.Version() <= last {
						t.Fatalf("version %d comes after %d", r.Version(), last)
					}
					if last = r.Version(); !r.Is(Deleted) {
						read[string(r.Key())] = string(r.Value())
					} else if !r.Is(Fresh) {
						delete(read, string(r.Key()))
					}
					if most--; most == 0 {
						break
					}
				}
				if s.Kept, s.Shown = cursor.Version, cursor.Version; cursor.IsExact() && len(read) != sizes[cursor.Version] {
					t.Fatalf("an exact cursor at %d has %d entries, want %d", cursor.Version, len(read), sizes[cursor.Version])
				}
			}
			for range shape.writes {
				k := key(random.IntN(shape.keys))
				_, present := want[string(k)]
				if random.IntN(3) == 0 {
					if delete(want, string(k)); s.Write(k, nil, Deleted) != present {
						t.Fatalf("a deletion misjudges whether %s was there", k)
					}
				} else {
					value := append(fmt.Append(nil, s.Version+1), filler[:random.IntN(shape.size)]...)
					if want[string(k)] = string(value); !s.Write(k, value, 0) || s.Write(k, value, 0) {
						t.Fatalf("a put misjudges whether %s has changed", k)
					}
				}
				if sizes[s.Version] = len(want); random.IntN(100) == 0 {
					follow(1 + random.IntN(min(shape.keys, 150)))
				}
			}
			same(t, s, want)
			if follow(math.MaxInt); !cursor.IsExact() || !maps.Equal(read, want) {
				t.Fatalf("the cursor %+v has read %d entries, which are not the %d of the table", cursor, len(read), len(want))
			}
			if s.holes == 0 {
				t.Fatal("the log was never compacted")
			}
		})
	}
}

// churn changes a key often enough for the log to be compacted several times.
func churn(s *Store, key []byte) {
	value := make([]byte, 32<<10)
	for n := range 6 * chunkSize / len(value) {
		s.Write(key, fmt.Append(value[:0], n)[:len(value)], 0)
	}
}

func TestStuckCursorTakesBoundedMemory(t *testing.T) {
	s := newStore(t)
	s.Write(key(-1), nil, 0)
	s.Tracks, s.Kept, s.Shown = true, s.Version, s.Version
	cursor := Cursor{Version: s.Version}
	s.Write(key(-1), nil, Deleted)
	long := bytes.Repeat([]byte("k"), MaxKey-8)
	for n := range 3 * chunkSize / MaxKey {
		s.Write(fmt.Append(long, n), nil, 0)
		s.Write(fmt.Append(long, n), nil, Deleted)
	}
	churn(s, key(0))
	if s.logged() > 3*chunkSize || len(s.byID) > 4 || s.index.bits > 13 {
		t.Errorf("one entry takes %d bytes in %d chunks, and 2^%d slots", s.logged(), len(s.byID), s.index.bits)
	}
	var read []string
	for r := range s.Read(&cursor, s.Version) {
		read = append(read, fmt.Sprintf("%.8s %t", r.Key(), r.Is(Deleted)))
	}
	if want := []string{"key-1 true", "key0 false"}; !slices.Equal(read, want) {
		t.Errorf("the cursor reads %.80q, want %q", read, want)
	}
}

func TestFloorPassesDeletionsThatAreDropped(t *testing.T) {
	s := newStore(t)
	s.Write(key(1), nil, 0)
	s.Write(key(1), nil, Deleted)
	s.Kept = math.MaxUint64
	if churn(s, key(0)); s.Floor != 2 || s.index.used != 1 {
		t.Errorf("the floor is %d, with %d keys in the index; want 2 and 1", s.Floor, s.index.used)
	}
}

func TestCursorIsWholeOnlyPastWhatMendsABatch(t *testing.T) {
	for _, compacted := range []bool{false, true} {
		s := newStore(t)
		for n := range 3 {
			s.Write(key(n), nil, Batched|More)
		}
		s.EndBatch()
		if s.Write(key(3), nil, 0); compacted {
			churn(s, key(1))
		}
		s.Write(key(4), nil, 0)
		s.Write(key(1), []byte("mended"), 0)
		var cursor Cursor
		for r := range s.Read(&cursor, s.Version) {
			if cursor.IsWhole() && r.Version() < s.Version {
				t.Errorf("compacted %t: the cursor is whole at %s", compacted, r.Key())
			}
		}
		if !cursor.IsExact() {
			t.Errorf("compacted %t: at the end the cursor is %+v", compacted, cursor)
		}
	}
}

func TestIndexFindsEachKeyThroughGrowthAndRemoval(t *testing.T) {
	const keys = 10_000
	s, want := newStore(t), plain{}
	s.Kept = math.MaxUint64
	for n := range keys {
		s.Write(key(n), key(n), 0)
	}
	for n := range keys {
		if n%3 == 0 {
			want[string(key(n))] = string(key(n))
		} else {
			s.Write(key(n), nil, Deleted)
		}
	}
	s.squeeze(0)
	if same(t, s, want); s.index.used != len(want) {
		t.Errorf("the index has %d keys, want %d", s.index.used, len(want))
	}
}

func TestIndexFindsAndRemovesKeysHalfwayThroughGrowth(t *testing.T) {
	s, count := newStore(t), 0
	for ; s.index.old == nil || s.index.moved < 2000; count++ {
		s.Write(key(count), nil, 0)
	}
	for n := 0; n < count; n += 3 {
		slot, _ := s.find(s.index.tagOf(key(n)), key(n))
		s.index.remove(slot)
	}
	for n := range count {
		if _, found := s.Get(key(n)); found != (n%3 != 0) {
			t.Fatalf("key %d: found is %v", n, found)
		}
	}
}

func TestIndexGrowsRatherThanWraps(t *testing.T) {
	s := newStore(t)
	const lastTag = 1<<tagBits - 1
	for n := range 2 * spareSlots {
		s.WriteTagged(Tag(lastTag-n<<12), key(n), nil, 0)
	}
	if got := len(paged(s, func() {})); got != 2*spareSlots {
		t.Errorf("the pages have %d keys, want %d", got, 2*spareSlots)
	}
}

func TestPagesHaveAKeyOnceWhileTheIndexGrows(t *testing.T) {
	const staying = 1000
	s, added := newStore(t), staying
	for n := range staying {
		s.Write(key(n), nil, 0)
	}
	bits, seen := s.index.bits, map[string]int{}
	for _, k := range paged(s, func() {
		for end := min(added+1000, 10*staying); added < end; added++ {
			s.Write(key(added), nil, 0)
			s.Write(key(added%staying), key(added), 0)
		}
	}) {
		seen[k]++
	}
	for n := range added {
		if times := seen[string(key(n))]; times > 1 || times == 0 && n < staying {
			t.Fatalf("%s comes %d times", key(n), times)
		}
	}
	if s.index.bits == bits {
		t.Fatal("the index has not grown")
	}
}

func TestSweepDeletesWhatIsStillDoubted(t *testing.T) {
	s := newStore(t)
	for name, flags := range map[string]Flags{"sure": 0, "doubted": Doubted, "foreign": Doubted | Foreign, "repeated": Doubted | Foreign, "changed": Doubted} {
		s.Write([]byte(name), nil, flags)
	}
	s.Write([]byte("repeated"), nil, 0)
	s.Write([]byte("changed"), []byte("new"), 0)
	s.Sweep(Foreign, 0)
	same(t, s, plain{"sure": "", "foreign": "", "repeated": "", "changed": "new"})
	foreign := s.Foreign
	s.Sweep(0, 0)
	if same(t, s, plain{"sure": "", "repeated": "", "changed": "new"}); foreign != 1 || s.Foreign != 0 {
		t.Errorf("%d were foreign and %d are, want 1 and 0", foreign, s.Foreign)
	}
}

func TestOnlyABlindDeletionOfAnUnknownKeyIsLogged(t *testing.T) {
	s := newStore(t)
	if s.Write(key(0), nil, Deleted) || !s.Write(key(0), nil, Deleted|Blind) || s.Write(key(0), nil, Deleted|Blind) {
		t.Errorf("the log has %d records, want that of the first blind deletion", s.Version)
	}
	same(t, s, plain{})
}

func TestLargestAndSmallestRecords(t *testing.T) {
	s, want := newStore(t), plain{"": ""}
	s.Write(nil, nil, 0)
	for n := range 8 {
		k, value := bytes.Repeat([]byte{byte(n % 2)}, MaxKey), bytes.Repeat([]byte{byte(n)}, MaxValue)
		s.Write(k, value, 0)
		want[string(k)] = string(value)
	}
	same(t, s, want)
}
