package tableio

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
)

const (
	progressPeriod = 200 * time.Millisecond
	// quietTime is how long the first wait for a writer goes unmentioned.
	quietTime = time.Second
)

// A download tells the operator how a reader stands, whenever that is not synced.
type download struct {
	Reading
	node *midplane.Node

	mu      sync.Mutex
	synced  bool
	changes int       // since it was last synced
	heard   time.Time // the last of them
	told    bool      // of a wait or of staleness
}

func (d *download) count(changes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes, d.heard = d.changes+changes, time.Now()
}

func (d *download) setSynced(ctx context.Context, synced bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.Progress("")
	if d.synced, d.changes = synced, 0; !synced {
		d.told = true
		d.Notify("stale: %v", d.obstacle(ctx))
	}
}

// report runs until ctx ends, or until nothing has come for the timeout, if there is one.
func (d *download) report(ctx context.Context, timeout time.Duration) (err error) {
	for tick := time.Tick(progressPeriod); err == nil; {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-tick:
			err = d.review(ctx, timeout)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.Progress("")
	return err
}

func (d *download) review(ctx context.Context, timeout time.Duration) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch quiet := time.Since(d.heard); {
	case d.synced:
	case timeout > 0 && quiet >= timeout:
		return fmt.Errorf("nothing has come for %v: %w", timeout, d.obstacle(ctx))
	case d.changes > 0:
		d.Progress(fmt.Sprintf("table %v: %d entries so far", d.Table, d.changes))
	case quiet >= quietTime && !d.told:
		d.told = true
		d.Notify("waiting: %v", d.obstacle(ctx))
	}
	return nil
}

func (d *download) obstacle(ctx context.Context) error {
	tables, err := survey.Tables(ctx, d.node)
	if err != nil {
		return err
	}
	return survey.Silence(d.Table, tables)
}
