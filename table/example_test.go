package table_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/table"
)

var rp = midplane.MustParseAddr("1.1")

// twoCards returns a route processor and a line card in memory, and a context that ends with stop.
func twoCards() (ctx context.Context, processor, card *midplane.Node, stop func()) {
	chassis := midplanetest.New()
	open := func(addr string) *midplane.Node {
		node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(addr), ExternalArbiter: true})
		check(err)
		check(node.SetRole(midplane.Active))
		return node
	}
	ctx, cancel := context.WithCancel(context.Background())
	return ctx, open("1.1.1"), open("1.2.1"), func() { cancel(); _ = chassis.Close() }
}

func check(err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, midplane.ErrClosed) {
		log.Fatal(err)
	}
}

// serveRoutes lists two routes whenever the node becomes active.
func serveRoutes(ctx context.Context, node *midplane.Node) {
	check(table.Serve(ctx, node, "fib", func(_ context.Context, fib *table.Writer) error {
		listing := fib.List()
		return errors.Join(fib.Write(
			table.Change{Key: []byte("10.0.0.0/8"), Value: []byte("eth0")},
			table.Change{Key: []byte("10.1.0.0/16"), Value: []byte("eth1")},
		), listing.Done())
	}))
}

func printChanges(changes []table.Change) error {
	for _, c := range changes {
		if c.Deleted {
			fmt.Printf("delete %s\n", c.Key)
		} else {
			fmt.Printf("%s via %s\n", c.Key, c.Value)
		}
	}
	return nil
}

func Example() {
	ctx, processor, card, stop := twoCards()
	defer stop()
	go serveRoutes(ctx, processor)

	following, enough := context.WithCancel(ctx)
	defer enough()
	check(table.Follow(following, card, rp, "fib", func(changes []table.Change) error {
		defer enough()
		return printChanges(changes)
	}))
	// Output:
	// 10.0.0.0/8 via eth0
	// 10.1.0.0/16 via eth1
}

// After a restart, a card gets only what its hardware lacks, or should not have.
func ExampleHolding() {
	ctx, processor, card, stop := twoCards()
	defer stop()
	go serveRoutes(ctx, processor)

	inHardware := func(yield func(key, value []byte) bool) {
		_ = yield([]byte("10.0.0.0/8"), []byte("eth0")) && yield([]byte("192.0.2.0/24"), []byte("eth7"))
	}
	fib, err := table.Open(ctx, card, rp, "fib", printChanges, table.Holding(inHardware))
	check(err)
	check(fib.Wait(ctx))
	check(fib.Close())
	// Output:
	// 10.1.0.0/16 via eth1
	// delete 192.0.2.0/24
}

func ExampleSchema() {
	ctx, processor, card, stop := twoCards()
	defer stop()
	neighbours := table.Schema[netip.Addr, string]{Key: table.Binary[netip.Addr](), Value: table.Text()}
	gateway := netip.MustParseAddr("192.0.2.1")
	go func() {
		check(table.Serve(ctx, processor, "arp", func(_ context.Context, arp *table.Writer) error {
			return neighbours.Put(arp, gateway, "02:00:00:00:00:01")
		}))
	}()

	following, enough := context.WithCancel(ctx)
	defer enough()
	check(table.Follow(following, card, rp, "arp", neighbours.Apply(func(entries []table.Entry[netip.Addr, string]) error {
		defer enough()
		fmt.Println(entries[0].Key, "is at", entries[0].Value)
		return nil
	})))
	// Output: 192.0.2.1 is at 02:00:00:00:00:01
}
