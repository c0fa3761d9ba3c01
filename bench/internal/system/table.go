package system

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/table"
)

// pollTime is how often a table's worker looks for what it cannot wait for.
const pollTime = 2 * time.Millisecond

// A midplaneTable is served if its worker sends, and read otherwise.
type midplaneTable struct {
	ctx   context.Context // never ends: the harness bounds a trial
	node  *midplane.Node
	owner midplane.Addr

	writer func() (*table.Writer, error) // waits until this processor is active

	reader  *table.Reader
	changes atomic.Int64
}

func openMidplaneTable(job workload.Job) (workload.Table, error) {
	node, err := startDaemon(job)
	if err != nil {
		return nil, err
	}
	t := &midplaneTable{ctx: context.Background(), node: node, owner: midplaneAddr(job, 0).Node()}
	if job.Sends() {
		t.serve()
	}
	return t, nil
}

func (t *midplaneTable) serve() {
	writers, failed := make(chan *table.Writer, 1), make(chan error, 1)
	go func() {
		failed <- table.Serve(t.ctx, t.node, midplaneName, func(_ context.Context, w *table.Writer) error {
			writers <- w
			return nil
		})
	}()
	t.writer = sync.OnceValues(func() (*table.Writer, error) {
		select {
		case w := <-writers:
			return w, nil
		case err := <-failed:
			return nil, err
		}
	})
}

func (t *midplaneTable) List(batches iter.Seq[[]workload.Entry]) error {
	w, err := t.writer()
	if err != nil {
		return err
	}
	listing := w.List()
	var changes []table.Change
	for batch := range batches {
		changes = changes[:0]
		for _, entry := range batch {
			changes = append(changes, table.Change{Key: entry.Key, Value: entry.Value})
		}
		if err := w.Write(changes...); err != nil {
			return err
		}
	}
	return listing.Done()
}

func (t *midplaneTable) Flush(copies int) error {
	w, err := t.writer()
	if err != nil {
		return err
	}
	for ; ; time.Sleep(pollTime) { // until the directory lists them all
		if status, err := w.Applied(t.ctx); err != nil || len(status.Readers) >= copies {
			return err
		}
	}
}

func (t *midplaneTable) Follow(held iter.Seq2[[]byte, []byte]) (err error) {
	if t.reader != nil {
		if err := t.reader.Close(); err != nil {
			return err
		}
	}
	if t.reader, err = table.Open(t.ctx, t.node, t.owner, midplaneName, t.count, table.Holding(held)); err != nil {
		return err
	}
	return t.reader.Wait(t.ctx)
}

func (t *midplaneTable) count(changes []table.Change) error {
	t.changes.Add(int64(len(changes)))
	return nil
}

func (t *midplaneTable) Changes() int { return int(t.changes.Swap(0)) }

func (t *midplaneTable) Len() (int, error) { return t.reader.Len(), nil }

func (t *midplaneTable) Lookup(entries []workload.Entry) ([][]byte, error) {
	values := make([][]byte, len(entries))
	for i, entry := range entries {
		values[i], _ = t.reader.Get(entry.Key)
	}
	return values, nil
}
