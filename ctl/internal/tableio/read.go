package tableio

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/table"
)

// A Reading says which table to print, and where.
type Reading struct {
	Table  table.ID
	Prefix string
	Output io.Writer
	Notify pipe.Notifier
	// Progress shows a line that the next one supersedes. An empty one clears it.
	Progress func(line string)
}

// Watch prints each change, and a line whenever it has caught up, until ctx ends.
func (r Reading) Watch(ctx context.Context, node *midplane.Node) error {
	var text []byte
	return r.follow(ctx, node, 0, func(changes []table.Change) error {
		text = text[:0]
		for _, change := range changes {
			text = appendChange(text, change)
		}
		_, err := r.Output.Write(text)
		return err
	}, func() error {
		_, err := fmt.Fprintln(r.Output, synced)
		return err
	})
}

// Dump prints one version in key order. It fails once nothing has come for that long.
func (r Reading) Dump(ctx context.Context, node *midplane.Node, timeout time.Duration) error {
	var changes history
	whole := errors.New("it is whole")
	if err := r.follow(ctx, node, timeout, changes.add, func() error { return whole }); !errors.Is(err, whole) {
		return err
	}
	out := bufio.NewWriterSize(r.Output, 64<<10)
	for _, e := range changes.latest() {
		_, _ = out.WriteString(e.line) // Flush has any error
	}
	return out.Flush()
}

// A history is changes in order. Sorting it once costs far less than keeping a map.
type history []entry

type entry struct {
	key, line string // a deletion has no line
	order     int
}

func (h *history) add(changes []table.Change) error {
	var text []byte
	for _, c := range changes {
		if text = append(text[:0], c.Key...); !c.Deleted {
			text = appendChange(text, c)
		}
		both := string(text)
		*h = append(*h, entry{both[:len(c.Key)], both[len(c.Key):], len(*h)})
	}
	return nil
}

// latest returns each key's last change, in key order.
func (h history) latest() history {
	slices.SortFunc(h, func(a, b entry) int { return cmp.Or(strings.Compare(a.key, b.key), b.order-a.order) })
	return slices.CompactFunc(h, func(a, b entry) bool { return a.key == b.key })
}

// follow ends at the first error of either function, and calls neither again. Meanwhile it
// tells the operator how things stand.
func (r Reading) follow(ctx context.Context, node *midplane.Node, timeout time.Duration, apply func([]table.Change) error, caughtUp func() error) error {
	ctx, stop := context.WithCancelCause(ctx)
	d := &download{Reading: r, node: node, heard: time.Now()}
	var reporting sync.WaitGroup
	defer reporting.Wait()
	defer stop(nil)
	reporting.Go(func() { stop(d.report(ctx, timeout)) })
	unlessStopped := func(do func() error) {
		if ctx.Err() == nil {
			if err := do(); err != nil {
				stop(err)
			}
		}
	}
	return table.Follow(ctx, node, r.Table.Owner, r.Table.Name, func(changes []table.Change) error {
		d.count(len(changes))
		unlessStopped(func() error { return apply(changes) })
		return nil
	}, table.Prefix(r.Prefix), table.OnSync(func(synced bool) {
		if d.setSynced(ctx, synced); synced {
			unlessStopped(caughtUp)
		}
	}))
}
