package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	routeGroup = "fib"
	routeSize  = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Download is a card's part in the multicast of the routes.
type Download struct {
	Count    int
	Checksum uint32
	Elapsed  time.Duration
	Repairs  uint64
}

// downloadRoutes has the active multicast a table to the line cards, and
// compares their checksums with its own.
func (d *demo) downloadRoutes(ctx context.Context) error {
	d.printf("\nRoute processor %v multicasts %d routes to %d line cards, through %g%% frame loss.\n",
		d.active.addr, d.Routes, len(d.lineCards), 100*d.Loss)
	var sent Download
	installed := make([]Download, len(d.lineCards))
	cards, busy := errgroup.WithContext(ctx)
	cards.Go(func() error { return d.active.ask(busy, "PublishRoutes", d.Routes, &sent) })
	for i, c := range d.lineCards {
		cards.Go(func() error { return c.ask(busy, "InstallRoutes", d.Routes, &installed[i]) })
	}
	go func() { _ = cards.Wait() }() // which ends busy
	d.showProgress(busy)
	err := cards.Wait()
	if err != nil {
		return err
	}

	d.printf("  %v  sent       %d routes  checksum %08x\n", d.active.addr, sent.Count, sent.Checksum)
	for i, got := range installed {
		verdict := "ok"
		if got.Count != sent.Count || got.Checksum != sent.Checksum {
			verdict, err = "MISMATCH", errors.New("a line card's routes differ from those sent")
		}
		d.printf("  %v  installed  %d routes  checksum %08x  %s\n", d.lineCards[i].addr, got.Count, got.Checksum, verdict)
	}
	d.printf("  rate: %.0f routes/s to each card, in %v\n  repairs: %d frames\n",
		float64(sent.Count)/sent.Elapsed.Seconds(), sent.Elapsed.Round(time.Millisecond), sent.Repairs)
	return err
}

func (d *demo) showProgress(ctx context.Context) {
	const width = 10
	defer d.Progress("")
	for range time.Tick(50 * time.Millisecond) {
		var line strings.Builder
		for _, c := range d.lineCards {
			var installed int64
			if ctx.Err() != nil || c.ask(ctx, "Installed", none{}, &installed) != nil {
				return
			}
			percent := int(100 * installed / int64(d.Routes))
			fmt.Fprintf(&line, "  %v [%-*s] %3d%%", c.addr, width, strings.Repeat("#", percent*width/100), percent)
		}
		d.Progress(line.String())
	}
}

func (a *agent) PublishRoutes(count int, result *Download) (err error) {
	fib, err := a.node.NewGroup(routeGroup, lineCards)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	var start time.Time
	route := make([]byte, routeSize)
	for ; result.Count < count; result.Count++ {
		binary.BigEndian.PutUint64(route, uint64(result.Count)) // the prefix
		binary.BigEndian.PutUint64(route[8:], rand.Uint64())    // its next hop
		if err := fib.Send(a.ctx, route); err != nil {
			return err
		}
		if result.Count == 0 { // the first send waits for the members
			start = time.Now()
		}
		result.Checksum = crc32.Update(result.Checksum, castagnoli, route)
	}
	err = fib.Flush(a.ctx)
	result.Elapsed = time.Since(start)
	for _, member := range fib.Stream().Members {
		result.Repairs += member.Repairs
	}
	return err
}

func (a *agent) InstallRoutes(count int, result *Download) (err error) {
	fib, err := a.node.Subscribe(routeGroup)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	for route, err := range fib.Messages(a.ctx) {
		if err != nil {
			return err
		}
		result.Checksum = crc32.Update(result.Checksum, castagnoli, route.Data)
		if result.Count = int(a.installed.Add(1)); result.Count == count {
			return fib.Ack(route)
		}
	}
	return nil
}

func (a *agent) Installed(_ none, count *int64) error {
	*count = a.installed.Load()
	return nil
}
