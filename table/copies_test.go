package table

import (
	"context"
	"fmt"
	"math"
	"testing"
)

// These tests join copies by plain calls, to have each part come at a chosen moment.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCopy(t testing.TB) *replica {
	c := newReplica(nil, ID{})
	t.Cleanup(c.free)
	return c
}

// newWriter has no group, so it keeps no deletion for one.
func newWriter(t testing.TB) *Writer {
	w := &Writer{view: view{newCopy(t)}}
	w.life, w.end = context.WithCancelCause(t.Context())
	w.begin(reign{Lineage: 1, Listed: 1, Generation: 1, Term: 1})
	w.copy.store.Kept = math.MaxUint64
	return w
}

func newFollower(t testing.TB) *follower { return &follower{replica: newCopy(t)} }

func (f *follower) catchUp(ctx context.Context, call caller) error {
	f.resyncing = true
	doubts := f.doubts
	err := (&resync{copy: f.replica, call: call, join: f.join}).run(ctx)
	f.finish(err == nil, doubts)
	return err
}

// nextPart is what the writer would send to its group.
func (w *Writer) nextPart() []byte {
	b := newBuilder(nil, w.sent)
	b.fill(w.copy, partSize, nil)
	w.sent = b.To
	return b.finish()
}

// fill writes entries that take several fetches.
func fill(t testing.TB, w *Writer, prefix string) {
	for n := range 4 {
		must(t, w.Put(fmt.Append(nil, prefix, n), make([]byte, fetchSize/2)))
	}
}

// forgetDeletions changes what fill has written, until the log has been compacted.
func forgetDeletions(t testing.TB, w *Writer) {
	for round := 0; w.copy.store.Floor == 0; round++ {
		if round == 100 {
			t.Fatal("the log keeps its deletions")
		}
		for key, value := range w.All() {
			if len(value) > 0 {
				value[0]++
				must(t, w.Put(key, value))
			}
		}
	}
}

func (c *replica) call(ctx context.Context, room, request []byte) ([]byte, error) {
	return c.answer(ctx, request, func() []byte { return room })
}

func (c *replica) has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := c.store.Get([]byte(key))
	return found
}

func (c *replica) equals(w *Writer) bool {
	return c.store.Digest == w.copy.store.Digest && c.store.Len == w.Len() && c.exact()
}
