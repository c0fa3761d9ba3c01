package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

const (
	routeTable = "fib"
	// moved is how many routes get another next hop while the active dies.
	moved = 100
)

// A fib is a line card's hardware, which only counts what it is given.
type fib struct {
	addr    midplane.Addr
	changes atomic.Int64 // since the last report
}

func (f *fib) apply(changes []table.Change) error {
	f.changes.Add(int64(len(changes)))
	return nil
}

// serveRoutes is a route processor's side. It hands the demo a writer whenever it is active.
func (d *demo) serveRoutes(ctx context.Context, c card) {
	d.applications.Go(func() {
		_ = table.Serve(ctx, c.Node, routeTable, func(ctx context.Context, w *table.Writer) error { // it fails as its card crashes
			c.writer.Store(w)
			<-ctx.Done()
			c.writer.Store(nil)
			return nil
		})
	})
}

// followRoutes is a line card's side. Like the other, it has no code for failover.
func (d *demo) followRoutes(ctx context.Context, c card) {
	f := &fib{addr: c.Addr()}
	d.fibs = append(d.fibs, f)
	d.applications.Go(func() { d.fail(table.Follow(ctx, c.Node, routeProcessor, routeTable, f.apply)) })
}

// downloadRoutes fills the table, and then boots the last line card.
func (d *demo) downloadRoutes(ctx context.Context) error {
	d.printf("\nRoute processor %v puts %d routes in a table, through %g%% frame loss.\n", d.active.Addr(), d.Routes, 100*d.Loss)
	d.serveRoutes(ctx, d.active)
	d.serveRoutes(ctx, d.standby)
	for _, c := range d.lineCards {
		d.followRoutes(ctx, c)
	}
	if err := d.settle(ctx, d.listRoutes(0), d.Routes, d.Routes); err != nil {
		return err
	}

	d.printf("\nLine card %v boots late.\n", lateCard)
	late, err := d.boot(lateCard)
	if err != nil {
		return err
	}
	d.lineCards = append(d.lineCards, late)
	d.followRoutes(ctx, late)
	return d.settle(ctx, func(*table.Writer) error { return nil }, 0, 0, d.Routes)
}

// relistRoutes follows the takeover. The new active's source knows nothing of what the cards have.
func (d *demo) relistRoutes(ctx context.Context) error {
	n := min(moved, d.Routes)
	d.printf("\nThe new active, %v, lists all %d routes again. %d have another next hop.\n", d.active.Addr(), d.Routes, n)
	return d.settle(ctx, d.listRoutes(n), n, n, n)
}

func (d *demo) listRoutes(moved int) func(*table.Writer) error {
	return func(w *table.Writer) error {
		listing, prefix, nextHop := w.List(), make([]byte, 4), make([]byte, 16)
		for route := range d.Routes {
			binary.BigEndian.PutUint32(prefix, uint32(route))
			if nextHop[0] = 0; route < moved {
				nextHop[0] = 1
			}
			if err := w.Put(prefix, nextHop); err != nil {
				return err
			}
		}
		return listing.Done()
	}
}

// settle has the active write, waits until every line card has applied it, and checks
// how many changes each has got.
func (d *demo) settle(ctx context.Context, write func(*table.Writer) error, due ...int) error {
	var w *table.Writer
	if err := until(ctx, func() bool { w = d.active.writer.Load(); return w != nil }); err != nil {
		return err
	}
	start, stopProgress := time.Now(), d.showProgress(due)
	status, err := table.Status{}, write(w)
	for err == nil && !d.hasAll(status) {
		// Applied alone would pass over a card that is not listed yet, and wait for a mate that has died.
		moment, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		if status, err = w.Applied(moment); errors.Is(err, context.DeadlineExceeded) {
			err = ctx.Err()
		}
		cancel()
	}
	if stopProgress(); err != nil {
		return err
	}
	elapsed := time.Since(start).Round(time.Millisecond)
	for i, f := range d.fibs {
		held, changes, verdict := copyOn(f.addr, status), f.changes.Swap(0), "ok"
		if held.Digest != status.Writer.Digest || changes != int64(due[i]) {
			verdict, err = "MISMATCH", errors.New("a line card has other routes than the active, or has got other changes than were due")
		}
		d.printf("  %v  got %7d changes  has %d routes  digest %016x  %s\n", f.addr, changes, held.Entries, held.Digest, verdict)
	}
	d.printf("  in %v\n", elapsed)
	return err
}

func (d *demo) hasAll(status table.Status) bool {
	for _, f := range d.fibs {
		if c := copyOn(f.addr, status); c.Addr == 0 || c.Lag > 0 {
			return false
		}
	}
	return true
}

func copyOn(card midplane.Addr, status table.Status) table.CopyStatus {
	for _, c := range status.Readers {
		if c.Addr == card {
			return c
		}
	}
	return table.CopyStatus{}
}

func (d *demo) showProgress(due []int) (stop func()) {
	const width = 10
	ctx, cancel := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		defer d.Progress("")
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			var line strings.Builder
			for i, f := range d.fibs {
				if due[i] > 0 {
					percent := min(100, 100*int(f.changes.Load())/due[i])
					fmt.Fprintf(&line, "  %v [%-*s] %3d%%", f.addr, width, strings.Repeat("#", percent*width/100), percent)
				}
			}
			d.Progress(line.String())
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}
