package ipc

import (
	"context"
	"sync"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
)

// A declaration is a request that is made of each daemon in turn, until it is
// withdrawn. Since a daemon may pass it on to the next, one that is withdrawn
// between two daemons is made once more, to be taken back.
type declaration struct {
	client  *Client
	request request

	mu        sync.Mutex
	proxy     *proxy
	withdrawn bool
}

func (c *Client) declare(r request) (withdraw func(), err error) {
	d := &declaration{client: c, request: r}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return d.withdraw, c.register(ctx, d, d.open)
}

func (d *declaration) open(ctx context.Context, cc *clientConn) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.proxy, err = cc.open(ctx, d.request, 0); d.withdrawn {
		d.takeBack()
		return nil
	}
	return err
}

func (d *declaration) withdraw() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.withdrawn = true
	d.takeBack()
}

func (d *declaration) takeBack() {
	if d.proxy == nil {
		return
	}
	if d.proxy.close(); d.proxy.ctx.Err() == nil {
		d.client.registrations.Delete(d)
	}
	d.proxy = nil
}

func (d *declaration) lose(error) {}

// restore would rather try the next connection than go without.
func (d *declaration) restore(cc *clientConn) {
	if d.open(context.Background(), cc) != nil {
		cc.fail()
	}
}

// Critical has the daemon hand the role over if the connection ends before
// release or Close.
func (c *Client) Critical(name string) (release func(), err error) {
	return c.declare(request{Call: "critical", Name: []byte(name)})
}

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

func (c *Client) runTask(cc *clientConn, t *task) {
	var err error
	if run, ok := c.hooks.Load(t.Hook); ok {
		ctx, cancel := context.WithTimeout(cc.ctx, t.Deadline-clock.Now())
		defer cancel()
		if err = ctx.Err(); err == nil { // a process that was stopped may be far too late
			err = run.(backend.Hook)(ctx, t.Stage)
		}
	}
	cc.tell(request{Call: "finish-task", Number: t.Number, Fault: newRemoteError(err)})
}
