package main

import (
	"cmp"
	"context"
	"log"
	"net"
	"net/netip"

	"github.com/midplane-net/midplane/table"
)

// converged is the route by which zebra says that it has all the others. It is the
// highest prefix, so it comes last when zebra repeats its routes.
var converged = netip.MustParsePrefix("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128")

// serve writes zebra's routes to the table.
func serve(ctx context.Context, fib *table.Writer) error {
	listener, err := net.Listen("tcp", fpmAddress)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	go report(ctx, fib)

	for ctx.Err() == nil {
		log.Printf("waiting for zebra, with %d routes", fib.Len())
		zebra, err := listener.Accept()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		log.Print("zebra is gone: ", relay(ctx, zebra, fib))
	}
	return ctx.Err()
}

// relay serves one connection, on which zebra first repeats all that it has.
func relay(ctx context.Context, zebra net.Conn, fib *table.Writer) error {
	defer func() { _ = zebra.Close() }()
	defer context.AfterFunc(ctx, func() { _ = zebra.Close() })()

	listing := fib.List()
	for change, err := range fpmChanges(zebra) {
		switch {
		case err != nil:
		case change.Key != converged:
			err = schema.Write(fib, change)
		case listing != nil && !change.Deleted:
			err, listing = finish(listing, fib), nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finish deletes the routes that zebra has not repeated. If converged has only just
// been added it may have overtaken some, so those that zebra has in this processor's
// kernel are spared.
func finish(listing *table.Listing, fib *table.Writer) error {
	inKernel, err := kernelPrefixes()
	if err != nil {
		return err
	}
	for e, err := range schema.All(fib) {
		if err == nil && inKernel(e.Key) {
			err = schema.Write(fib, e)
		}
		if err != nil {
			return err
		}
	}
	if err := listing.Done(); err != nil {
		return err
	}
	log.Printf("zebra has converged, with %d routes", fib.Len())
	return nil
}
