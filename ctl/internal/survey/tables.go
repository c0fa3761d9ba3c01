package survey

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
)

// A Table is what the directory says of one.
type Table struct {
	table.ID
	Writer midplane.Addr // zero while there is none
	Here   bool          // this card has a copy
}

// Tables lists the chassis's tables. It asks no other card.
func Tables(ctx context.Context, node *midplane.Node) (tables []Table, err error) {
	directory, err := node.Names(ctx, "")
	for _, name := range directory.Names {
		id, part, ok := table.ParseService(name.Name)
		if !ok || name.Kind != inspect.Service {
			continue
		}
		i := slices.IndexFunc(tables, func(t Table) bool { return t.ID == id })
		if i < 0 {
			i, tables = len(tables), append(tables, Table{ID: id})
		}
		if part != table.Writing {
			tables[i].Here = tables[i].Here || name.Addr == node.Addr()
		} else if name.Addr.Node() == id.Owner {
			tables[i].Writer = name.Addr
		}
	}
	return tables, err
}

// Silence says why nothing comes from a table's writer, and names those that may have been meant.
func Silence(id table.ID, tables []Table) error {
	var owners []string
	for _, t := range tables {
		switch {
		case t.Writer == 0 || t.Name != id.Name:
		case t.ID == id:
			return fmt.Errorf("table %v awaits an answer from its writer on %v", id, t.Writer)
		default:
			owners = append(owners, t.Owner.String())
		}
	}
	if owners != nil {
		return fmt.Errorf("table %v has no writer; try --owner %s", id, strings.Join(owners, " or "))
	}
	return fmt.Errorf("table %v has no writer", id)
}

// Inspect asks the copies of all those tables side by side, and waits that long for them.
func Inspect(ctx context.Context, node *midplane.Node, tables []Table, wait time.Duration) []table.Status {
	statuses := make([]table.Status, len(tables))
	var asking sync.WaitGroup
	for i, t := range tables {
		asking.Go(func() {
			statuses[i], _ = table.Inspect(ctx, node, t.ID, wait) // with no directory, it shows no copy
			statuses[i].Table = t.ID
		})
	}
	asking.Wait()
	return statuses
}
