package ipc

import (
	"context"
	"sync"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
)

// A hook is added to each daemon in turn, until it is removed.
type hook struct {
	number uint64 // the client's choice, since a task may overtake the daemon's reply

	mu      sync.Mutex
	place   *place
	removed bool
}

// AddHook implements [backend.Node].
func (c *Client) AddHook(run backend.Hook) (remove func(), err error) {
	h := &hook{number: c.lastHook.Add(1)}
	c.hooks.Store(h.number, run)
	remove = func() {
		c.forget(h)
		c.hooks.Delete(h.number)
		h.close()
	}
	if err = c.enrol(h, h.open); err != nil {
		remove()
	}
	return remove, err
}

func (h *hook) open(l *link) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.removed {
		h.place, err = l.open(request{Call: "add-hook", Number: h.number}, 0)
	}
	return err
}

func (h *hook) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.place != nil {
		h.place.close()
	}
	h.place, h.removed = nil, true
}

func (h *hook) lose(error) {}

// restore would rather try the next connection than go without the hook.
func (h *hook) restore(l *link) {
	if h.open(l) != nil {
		l.broke()
	}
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
