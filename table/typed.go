package table

import (
	"encoding"
	"encoding/json"
	"iter"
)

// A Codec turns a type into bytes and back. Equal values must give equal bytes, or they count
// as changes. Decode must not keep the bytes.
type Codec[T any] struct {
	Encode func(T) ([]byte, error)
	Decode func([]byte) (T, error)
}

// Text is the codec of strings.
func Text() Codec[string] {
	return Codec[string]{
		func(s string) ([]byte, error) { return []byte(s), nil },
		func(b []byte) (string, error) { return string(b), nil },
	}
}

// JSON is the codec of any type that package json can write.
func JSON[T any]() Codec[T] {
	return Codec[T]{
		func(v T) ([]byte, error) { return json.Marshal(v) },
		func(b []byte) (v T, err error) { err = json.Unmarshal(b, &v); return v, err },
	}
}

// Binary is the codec of a type that has its own binary form, such as netip.Prefix.
func Binary[T encoding.BinaryMarshaler, P interface {
	*T
	encoding.BinaryUnmarshaler
}]() Codec[T] {
	return Codec[T]{T.MarshalBinary, func(b []byte) (v T, err error) { err = P(&v).UnmarshalBinary(b); return v, err }}
}

// A Schema gives a table typed keys and values, on both sides.
type Schema[K, V any] struct {
	Key   Codec[K]
	Value Codec[V]
}

// A Source is a [Writer] or a [Reader].
type Source interface {
	Get(key []byte) ([]byte, bool)
	All() iter.Seq2[[]byte, []byte]
}

// An Entry is a typed [Change].
type Entry[K, V any] struct {
	Key     K
	Value   V // zero if it is deleted
	Deleted bool
	Refused error // set it in the slice, not in a loop's copy
}

// Put is like [Writer.Put].
func (s Schema[K, V]) Put(w *Writer, key K, value V) error {
	return s.Write(w, Entry[K, V]{Key: key, Value: value})
}

// Delete is like [Writer.Delete].
func (s Schema[K, V]) Delete(w *Writer, key K) error {
	return s.Write(w, Entry[K, V]{Key: key, Deleted: true})
}

// Write is like [Writer.Write].
func (s Schema[K, V]) Write(w *Writer, batch ...Entry[K, V]) (err error) {
	changes := make([]Change, len(batch))
	for i, e := range batch {
		c := &changes[i]
		if c.Key, err = s.Key.Encode(e.Key); err == nil && !e.Deleted {
			c.Value, err = s.Value.Encode(e.Value)
		}
		if c.Deleted = e.Deleted; err != nil {
			return err
		}
	}
	return w.Write(changes...)
}

// Get looks a key up.
func (s Schema[K, V]) Get(from Source, key K) (value V, found bool, err error) {
	b, err := s.Key.Encode(key)
	if err != nil {
		return value, false, err
	}
	if b, found = from.Get(b); found {
		value, err = s.Value.Decode(b)
	}
	return value, found, err
}

// All yields each entry, or why it cannot be decoded.
func (s Schema[K, V]) All(from Source) iter.Seq2[Entry[K, V], error] {
	return func(yield func(Entry[K, V], error) bool) {
		for key, value := range from.All() {
			if !yield(s.decode(&Change{Key: key, Value: value})) {
				return
			}
		}
	}
}

// Apply returns a reader's function that calls apply. It refuses what it cannot decode.
func (s Schema[K, V]) Apply(apply func([]Entry[K, V]) error) func([]Change) error {
	return func(changes []Change) error {
		entries := make([]Entry[K, V], 0, len(changes))
		for i := range changes {
			if e, err := s.decode(&changes[i]); err == nil {
				entries = append(entries, e)
			} else if !changes[i].Deleted { // which ends the refusal of a key that apply never had
				changes[i].Refused = err
			}
		}
		err := apply(entries)
		s.refuse(changes, entries)
		return err
	}
}

// refuse passes the entries' refusals on. It goes by key, since they may have been sorted.
func (s Schema[K, V]) refuse(changes []Change, entries []Entry[K, V]) {
	encode := func(key K) string {
		b, _ := s.Key.Encode(key) // it came from bytes
		return string(b)
	}
	refusals := map[string]error{}
	for i := range entries {
		if e := &entries[i]; e.Refused != nil {
			refusals[encode(e.Key)] = e.Refused
		}
	}
	for i := 0; i < len(changes) && len(refusals) > 0; i++ {
		if key, err := s.Key.Decode(changes[i].Key); err == nil && changes[i].Refused == nil {
			changes[i].Refused = refusals[encode(key)]
		}
	}
}

func (s Schema[K, V]) decode(c *Change) (e Entry[K, V], err error) {
	e.Deleted = c.Deleted
	if e.Key, err = s.Key.Decode(c.Key); err == nil && !c.Deleted {
		e.Value, err = s.Value.Decode(c.Value)
	}
	return e, err
}
