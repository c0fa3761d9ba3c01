// Command midplanectl runs a card's midplane daemon, and talks to it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/midplane-net/midplane/ctl"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(ctl.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
