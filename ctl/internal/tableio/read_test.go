package tableio

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/midplane-net/midplane/table"
)

func TestWatchEndsWithItsOutput(t *testing.T) {
	node := openNode(t)
	reader, output := io.Pipe()
	_ = reader.Close()
	r := Reading{Table: table.ID{Name: "fib", Owner: node.Addr().Node()}, Output: output, Notify: t.Logf, Progress: func(string) {}}
	err := table.Serve(t.Context(), node, "fib", func(ctx context.Context, w *table.Writer) error {
		return errors.Join(w.Put(nil, nil), r.Watch(ctx, node))
	})
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestProgressLastsUntilItIsSynced(t *testing.T) {
	var shown string
	d := &download{Progress: func(line string) { shown = line }, Table: table.ID{Name: "fib"}}
	d.count(3)
	if err := d.review(t.Context(), time.Hour); err != nil || shown != "table "+d.Table.String()+": 3 entries so far" {
		t.Errorf("it shows %q: %v", shown, err)
	}
	d.setSynced(t.Context(), true)
	d.count(1)
	if err := d.review(t.Context(), time.Nanosecond); err != nil || shown != "" {
		t.Errorf("once synced, it shows %q: %v", shown, err)
	}
}

func TestADumpHasEachKeysLastChange(t *testing.T) {
	a, b, c := []byte("a"), []byte("b"), []byte("c")
	var h history
	_ = h.add([]table.Change{{Key: c, Value: a}, {Key: b, Value: a}, {Key: a, Deleted: true}})
	_ = h.add([]table.Change{{Key: b, Deleted: true}, {Key: c, Value: b}, {Key: a, Value: c}})
	var got string
	for _, e := range h.latest() {
		got += e.line
	}
	if got != "put a c\nput c b\n" {
		t.Errorf("got %q", got)
	}
}
