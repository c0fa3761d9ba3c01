package ipc

import (
	"context"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
)

// AddHook implements [backend.Node].
func (c *Client) AddHook(run backend.Hook) (remove func(), err error) {
	// The number is the client's choice, since a task may overtake the daemon's reply.
	number := c.lastHook.Add(1)
	c.hooks.Store(number, run)
	withdraw, err := c.declare(request{Call: "add-hook", Number: number})
	remove = func() {
		c.hooks.Delete(number)
		withdraw()
	}
	if err != nil {
		remove()
	}
	return remove, err
}

func (c *Client) runTask(l *link, t *task) {
	var err error
	if run, ok := c.hooks.Load(t.Hook); ok {
		ctx, cancel := context.WithTimeout(l.ctx, t.Deadline-clock.Now())
		defer cancel()
		if err = ctx.Err(); err == nil { // a process that was stopped may be far too late
			err = run.(backend.Hook)(ctx, t.Stage)
		}
	}
	l.tell(request{Call: "finish-task", Number: t.Number, Fault: newFault(err)})
}
