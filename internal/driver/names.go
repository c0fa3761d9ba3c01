package driver

import (
	"context"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/engine"
)

// revisions count the changes to the directory.
type revisions struct {
	latest uint64
	bell   backend.Bell
}

func (h *host) NamesChanged() {
	h.names.latest++
	h.pace.ring(&h.names.bell)
}

// Names implements [backend.Node].
func (d *Driver) Names(ctx context.Context, prefix string, not uint64) (inspect.Directory, error) {
	changed := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.names.latest != not
	}
	if err := d.names.bell.Wait(ctx, d.life, changed); err != nil {
		return inspect.Directory{}, err
	}
	return query(d, func(e *engine.Engine) inspect.Directory {
		directory := e.Slow.DescribeNames(prefix)
		directory.Revision = d.names.latest
		return directory
	})
}
