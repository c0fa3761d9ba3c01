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

// downloadRoutes has the active multicast a table to the line cards, and
// compares their checksums with its own.
func (d *demo) downloadRoutes(ctx context.Context) error {
	d.printf("\nRoute processor %v multicasts %d routes to %d line cards, through %g%% frame loss.\n",
		d.active.addr, d.Routes, len(d.lineCards), 100*d.Loss)
	var sent answer
	installed := make([]answer, len(d.lineCards))
	cards, busy := errgroup.WithContext(ctx)
	cards.Go(func() (err error) {
		sent, err = d.active.ask(busy, order{Task: publishRoutes, Routes: d.Routes})
		return err
	})
	for i, c := range d.lineCards {
		cards.Go(func() (err error) {
			installed[i], err = c.ask(busy, order{Task: installRoutes, Routes: d.Routes})
			return err
		})
	}
	var err error
	finished := make(chan struct{})
	go func() { err = cards.Wait(); close(finished) }()
	d.showProgress(finished)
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

func (d *demo) showProgress(finished <-chan struct{}) {
	const width = 10
	defer d.Progress("")
	for {
		select {
		case <-finished:
			return
		case <-time.After(50 * time.Millisecond):
		}
		var line strings.Builder
		for _, c := range d.lineCards {
			percent := int(100 * c.installed.Load() / int64(d.Routes))
			fmt.Fprintf(&line, "  %v [%-*s] %3d%%", c.addr, width, strings.Repeat("#", percent*width/100), percent)
		}
		d.Progress(line.String())
	}
}

func (a *agent) publishRoutes(ctx context.Context, count int) (result answer, err error) {
	fib, err := a.node.NewGroup(routeGroup, lineCards)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	var start time.Time
	route := make([]byte, routeSize)
	for ; result.Count < count; result.Count++ {
		binary.BigEndian.PutUint64(route, uint64(result.Count)) // the prefix
		binary.BigEndian.PutUint64(route[8:], rand.Uint64())    // its next hop
		if err := fib.Send(ctx, route); err != nil {
			return result, err
		}
		if result.Count == 0 { // the first send waits for the members
			start = time.Now()
		}
		result.Checksum = crc32.Update(result.Checksum, castagnoli, route)
	}
	err = fib.Flush(ctx)
	result.Elapsed = time.Since(start)
	for _, member := range fib.Stream().Members {
		result.Repairs += member.Repairs
	}
	return result, err
}

func (a *agent) installRoutes(ctx context.Context, count int) (result answer, err error) {
	fib, err := a.node.Subscribe(routeGroup)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, fib.Close()) }()
	step := max(count/100, 1)
	for route, err := range fib.Messages(ctx) {
		if err != nil {
			return result, err
		}
		result.Checksum = crc32.Update(result.Checksum, castagnoli, route.Data)
		if result.Count++; result.Count == count {
			return result, fib.Ack(route)
		}
		if result.Count%step == 0 {
			if err := a.tell(report{Installed: result.Count}); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}
