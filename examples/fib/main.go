// Command fib keeps the forwarding tables of three line cards equal to that of
// the active route processor, while one card reboots and the active crashes.
//
// It runs on an in-memory chassis. On real cards, midplane.Open or
// midplane.Dial takes the place of chassis.Open, and nothing else changes.
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func main() {
	if err := run(50_000, 100_000); err != nil {
		log.Fatal(err)
	}
}

func run(routes, updates uint64) error {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	chassis := midplanetest.New()
	defer func() { _ = chassis.Close() }()
	chassis.SetFaults(midplanetest.Faults{Loss: 0.01})
	boot := func(addr midplane.Addr) *midplane.Node {
		node, err := chassis.Open(midplane.Config{Addr: addr})
		if err != nil {
			log.Fatal(err)
		}
		return node
	}

	// This is all that a line card does.
	cards := []midplane.Addr{midplane.MustParseAddr("1.2.1"), midplane.MustParseAddr("1.3.1"), midplane.MustParseAddr("1.4.1")}
	tables := make([]*table, len(cards))
	var running sync.WaitGroup
	bootCard := func(i int) {
		node, fib := boot(cards[i]), new(table)
		tables[i] = fib
		running.Go(func() { log.Printf("%v stops: %v", cards[i], node.Mirror(ctx, "fib", fib)) })
	}
	for i := range cards {
		bootCard(i)
	}

	first := &routeProcessor{node: boot(midplane.MustParseAddr("1.1.1")), cards: cards, routes: routes, updates: updates}
	second := &routeProcessor{node: boot(midplane.MustParseAddr("1.1.2")), cards: cards, routes: routes, updates: updates, sent: func(uint64) {}}
	first.sent = func(id uint64) {
		switch id {
		case routes / 2:
			chassis.Crash(cards[0])
			bootCard(0)
		case routes * 3 / 4:
			chassis.Crash(first.node.Addr())
		}
	}
	running.Go(func() { log.Printf("%v stops: %v", first.node.Addr(), first.run(ctx)) })
	err := second.run(ctx)
	stop()
	running.Wait()
	if err != nil {
		return err
	}

	for i, fib := range tables {
		if !maps.Equal(fib.routes, second.table.routes) {
			return fmt.Errorf("%v has %d routes, and they are not the active's %d", cards[i], len(fib.routes), len(second.table.routes))
		}
		fmt.Printf("%v has the active's %d routes\n", cards[i], len(fib.routes))
	}
	return nil
}
