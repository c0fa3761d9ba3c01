package main

import (
	"context"
	"log"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

// follow keeps this card's kernel equal to the owner's table.
func follow(ctx context.Context, node *midplane.Node, owner midplane.Addr) error {
	present, err := kernelRoutes()
	if err != nil {
		return err
	}
	ours := func(yield func(key, value []byte) bool) {
		for _, m := range present {
			key, _ := schema.Key.Encode(m.prefix) // neither can fail
			value, _ := schema.Value.Encode(m.route)
			if m.protocol == protocol && !yield(key, value) {
				return
			}
		}
	}

	changed := 0
	apply := func(changes []entry) error {
		changed += len(changes)
		return install(changes)
	}
	return table.Follow(ctx, node, owner, tableName, schema.Apply(apply), table.Holding(ours),
		table.OnSync(func(synced bool) { log.Printf("synced: %t, after %d changes", synced, changed) }))
}
