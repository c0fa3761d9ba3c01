package main

import (
	"context"
	"log"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

// report logs each route that a card refuses, once, and the cards that lag.
func report(ctx context.Context, fib *table.Writer) {
	type refusal struct {
		card           midplane.Addr
		prefix, reason string
	}
	var logged map[refusal]bool
	for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		patience, cancel := context.WithTimeout(ctx, 10*time.Second)
		status, err := fib.Applied(patience)
		cancel()
		if err != nil && ctx.Err() == nil {
			log.Print(err)
		}
		standing := map[refusal]bool{}
		for _, card := range status.Readers {
			for _, refused := range card.Refusals {
				r := refusal{card.Addr, string(refused.Key), refused.Reason}
				if standing[r] = true; !logged[r] {
					log.Printf("%v refuses %s: %s", r.card, r.prefix, r.reason)
				}
			}
		}
		logged = standing
	}
}
