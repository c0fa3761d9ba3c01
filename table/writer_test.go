package table

import (
	"errors"
	"testing"

	"github.com/midplane-net/midplane"
)

func TestFullTableTakesOnlyWhatAddsNothing(t *testing.T) {
	a, b, value := []byte("a"), []byte("b"), []byte("value")
	for limit, pretend := range map[string]func(*replica){ // to really fill one takes too long
		"entries": func(c *replica) { c.store.Len = MaxEntries },
		"bytes":   func(c *replica) { c.store.Bytes = MaxBytes },
	} {
		w := newWriter(t)
		must(t, w.Put(a, value))
		pretend(w.copy)
		if err := w.Write(Change{Key: a, Value: []byte("other")}, Change{Key: b}); !errors.Is(err, midplane.ErrLimit) {
			t.Errorf("past the limit of %s, got %v", limit, err)
		}
		if got, _ := w.Get(a); string(got) != "value" || w.copy.has("b") {
			t.Errorf("a batch past the limit of %s has changed the table", limit)
		}
		must(t, w.Put(a, []byte("other")))
		must(t, w.Write(Change{Key: b, Value: value}, Change{Key: a, Deleted: true}))
	}
}
