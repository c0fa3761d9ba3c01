package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/midplane-net/midplane"
)

// A routeProcessor publishes the feed whenever it is active.
type routeProcessor struct {
	node            *midplane.Node
	cards           []midplane.Addr
	routes, updates uint64
	table           table
	// sent is told of each update's id.
	sent func(id uint64)
}

// run returns once every card has the whole feed from this processor.
func (rp *routeProcessor) run(ctx context.Context) error {
	for state, err := range rp.node.WatchRole(ctx) {
		if err != nil {
			return err
		}
		if state.Role == midplane.Active {
			if err := rp.publish(ctx); !errors.Is(err, midplane.ErrNotActive) {
				return err
			}
		}
	}
	return nil
}

func (rp *routeProcessor) publish(ctx context.Context) error {
	fib, err := rp.node.NewGroup("fib", rp.cards, midplane.WithResume(),
		midplane.WithSnapshots(midplane.SnapshotSource{Lock: &rp.table, Capture: rp.table.capture}))
	if err != nil {
		return err
	}
	defer func() { _ = fib.Close() }()

	// The cards agree on how far the last active got, so there is no new download.
	next, err := rp.resume(ctx, fib)
	for ; err == nil && next <= rp.updates; next++ {
		err = rp.send(ctx, fib, feed(next, rp.routes))
		rp.sent(next)
	}
	// A card that missed updates counts as having lost them until it has had a snapshot.
	for err == nil {
		if err = fib.Flush(ctx); !errors.Is(err, midplane.ErrLost) || errors.Is(err, midplane.ErrNotActive) {
			break
		}
		time.Sleep(10 * time.Millisecond)
		err = ctx.Err()
	}
	return err
}

// resume brings the table to where the cards are, and returns the next id.
func (rp *routeProcessor) resume(ctx context.Context, fib *midplane.Group) (uint64, error) {
	rp.table.Lock()
	defer rp.table.Unlock()
	ending, err := fib.Resumed(ctx)
	rp.table.Reset()
	for id := uint64(1); err == nil && id <= ending.Last; id++ {
		err = rp.table.Apply(feed(id, rp.routes))
	}
	log.Printf("%v is active, and goes on after update %d", rp.node.Addr(), ending.Last)
	return ending.Last + 1, err
}

func (rp *routeProcessor) send(ctx context.Context, fib *midplane.Group, update []byte) error {
	rp.table.Lock()
	defer rp.table.Unlock()
	if err := fib.Send(ctx, update); err != nil {
		return err
	}
	return rp.table.Apply(update)
}
