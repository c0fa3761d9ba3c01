package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	routeGroup = "fib"
	routeSize  = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A download is a card's part in the multicast of the routes.
type download struct {
	count    atomic.Int64
	checksum uint32
	elapsed  time.Duration
	repairs  uint64
}

// add takes note of a route, and returns how many there have been.
func (t *download) add(route []byte) int {
	t.checksum = crc32.Update(t.checksum, castagnoli, route)
	return int(t.count.Add(1))
}

// downloadRoutes has the active multicast a table to the line cards, and
// compares their checksums with its own.
func (d *demo) downloadRoutes(ctx context.Context) error {
	d.printf("\nRoute processor %v multicasts %d routes to %d line cards, through %g%% frame loss.\n",
		d.active.Addr(), d.Routes, len(d.lineCards), 100*d.Loss)
	var sent download
	installed := make([]download, len(d.lineCards))
	cards, busy := errgroup.WithContext(ctx)
	cards.Go(func() error { return d.active.publishRoutes(busy, d.Routes, &sent) })
	for i, c := range d.lineCards {
		cards.Go(func() error { return c.installRoutes(busy, d.Routes, &installed[i]) })
	}
	go func() { _ = cards.Wait() }() // which ends busy
	d.showProgress(busy, installed)
	err := cards.Wait()
	if err != nil {
		return err
	}

	d.printf("  %v  sent       %d routes  checksum %08x\n", d.active.Addr(), sent.count.Load(), sent.checksum)
	for i, addr := range lineCards {
		got, verdict := &installed[i], "ok"
		if got.count.Load() != sent.count.Load() || got.checksum != sent.checksum {
			verdict, err = "MISMATCH", errors.New("a line card's routes differ from those sent")
		}
		d.printf("  %v  installed  %d routes  checksum %08x  %s\n", addr, got.count.Load(), got.checksum, verdict)
	}
	d.printf("  rate: %.0f routes/s to each card, in %v\n  repairs: %d frames\n",
		float64(d.Routes)/sent.elapsed.Seconds(), sent.elapsed.Round(time.Millisecond), sent.repairs)
	return err
}

func (d *demo) showProgress(ctx context.Context, installed []download) {
	const width = 10
	defer d.Progress("")
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
		var line strings.Builder
		for i, addr := range lineCards {
			percent := int(100 * installed[i].count.Load() / int64(d.Routes))
			fmt.Fprintf(&line, "  %v [%-*s] %3d%%", addr, width, strings.Repeat("#", percent*width/100), percent)
		}
		d.Progress(line.String())
	}
}

func (c card) publishRoutes(ctx context.Context, count int, sent *download) (err error) {
	fib, err := c.NewGroup(routeGroup, lineCards)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	var start time.Time
	route := make([]byte, routeSize)
	for prefix := range uint64(count) {
		binary.BigEndian.PutUint64(route, prefix)
		binary.BigEndian.PutUint64(route[8:], rand.Uint64()) // its next hop
		if err := fib.Send(ctx, route); err != nil {
			return err
		}
		if sent.add(route) == 1 { // the first send waits for the members
			start = time.Now()
		}
	}
	err = fib.Flush(ctx)
	sent.elapsed = time.Since(start)
	for _, member := range fib.Stream().Members {
		sent.repairs += member.Repairs
	}
	return err
}

func (c card) installRoutes(ctx context.Context, count int, installed *download) (err error) {
	fib, err := c.Subscribe(routeGroup)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	for route, err := range fib.Messages(ctx) {
		if err != nil {
			return err
		}
		if installed.add(route.Data) == count {
			return fib.Ack(route)
		}
	}
	return nil
}
