// Command fib keeps the kernel FIB of every line card equal to that of FRR's
// zebra on the active route processor. README.md has zebra's side.
//
//	fib serve       on both route processors
//	fib follow 1.1  on each line card
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

const tableName = "fib"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	if err := run(ctx, os.Args[1:]); ctx.Err() == nil {
		log.Fatal(err)
	}
	stop()
}

func run(ctx context.Context, args []string) error {
	serves, follows := len(args) == 1 && args[0] == "serve", len(args) == 2 && args[0] == "follow"
	if !serves && !follows {
		return errors.New("usage: fib serve, or fib follow OWNER")
	}
	node, err := midplane.Dial(cmp.Or(os.Getenv("MIDPLANE_SOCKET"), midplane.DefaultSocket))
	if err != nil {
		return err
	}
	defer func() { _ = node.Close() }()
	if serves {
		return table.Serve(ctx, node, tableName, serve)
	}
	owner, err := midplane.ParseAddr(args[1])
	if err != nil {
		return err
	}
	return follow(ctx, node, owner)
}
