package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	firstRedial = 5 * time.Millisecond
	lastRedial  = 200 * time.Millisecond
)

// A Client is a node in another process, the card's daemon. It implements
// [backend.Node], and reconnects when the daemon restarts.
type Client struct {
	socket   string
	addr     wire.Addr
	ctx      context.Context // its cause is why the client is of no more use
	end      context.CancelCauseFunc
	running  sync.WaitGroup
	hooks    sync.Map // of backend.Hook, by number
	lastHook atomic.Uint64

	mu      sync.Mutex
	link    *link        // nil while the daemon is away
	changed backend.Bell // link has
	tenants map[tenant]struct{}
	history history
}

// A tenant is something that the daemon holds for the client.
type tenant interface {
	lose(cause error)
	restore(*link)
}

// Dial connects to the daemon at socket.
func Dial(socket string) (*Client, error) {
	c := &Client{socket: socket, tenants: map[tenant]struct{}{}}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	l, err := connect(c.ctx, socket, c.runTask)
	if err != nil {
		c.end(err)
		return nil, err
	}
	c.link, c.addr = l, l.Addr
	c.running.Go(func() { c.supervise(l) })
	return c, nil
}

// Addr returns the address of the daemon's processor.
func (c *Client) Addr() wire.Addr { return c.addr }

// Close implements [backend.Node].
func (c *Client) Close() error {
	for _, t := range c.listTenants(nil) {
		if d, ok := t.(*declaration); ok { // or the daemon would take this for a death
			d.withdraw()
		}
	}
	c.end(control.ErrClosed)
	c.running.Wait()
	return nil
}

func (c *Client) supervise(l *link) {
	for ; l != nil; l = c.redial() {
		for _, t := range c.listTenants(l) {
			t.restore(l)
		}
		c.setLink(l)
		cause := l.wait()
		if !errors.Is(cause, control.ErrDaemonRestarted) {
			c.end(cause)
		}
		c.setLink(nil)
		for _, t := range c.listTenants(nil) {
			t.lose(cause)
		}
	}
	for _, t := range c.listTenants(nil) {
		t.lose(context.Cause(c.ctx))
	}
}

// listTenants returns the tenants, or none if they are on that link already.
func (c *Client) listTenants(unlessOn *link) []tenant {
	c.mu.Lock()
	defer c.mu.Unlock()
	if unlessOn != nil && unlessOn == c.link {
		return nil
	}
	return slices.Collect(maps.Keys(c.tenants))
}

func (c *Client) setLink(l *link) {
	c.mu.Lock()
	if l != c.link && c.ctx.Err() == nil {
		c.history.noteLink(l, c.addr)
	}
	c.link = l
	c.mu.Unlock()
	c.changed.Ring()
}

// redial returns a new link, or nil once the client has ended.
func (c *Client) redial() *link {
	for pause := firstRedial; ; pause = min(2*pause, lastRedial) {
		select {
		case <-c.ctx.Done():
			return nil
		case <-time.After(pause):
		}
		switch l, err := connect(c.ctx, c.socket, c.runTask); {
		case errors.Is(err, errVersion):
			c.end(err)
		case err != nil:
		case l.Addr == c.addr:
			return l
		default:
			c.end(fmt.Errorf("midplane: the daemon has restarted as %v, and this node is %v: dial again", l.Addr, c.addr))
			_ = l.wait() // which is that error
		}
	}
}

// current returns the link, if there is one.
func (c *Client) current() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return nil, context.Cause(c.ctx)
	case c.link == nil:
		return nil, fmt.Errorf("%w, and is not back yet", control.ErrDaemonRestarted)
	}
	return c.link, nil
}

func (c *Client) connected() bool {
	l, err := c.current()
	return err == nil && l.ctx.Err() == nil
}

// AwaitDaemon waits a while for a daemon that is away.
func (c *Client) AwaitDaemon(ctx context.Context) error {
	if c.connected() {
		return nil
	}
	awhile, cancel := context.WithTimeout(ctx, patience*time.Second)
	defer cancel()
	if c.changed.Wait(awhile, c.ctx.Done(), c.connected) {
		return nil
	}
	_, err := c.current()
	return cmp.Or(ctx.Err(), err)
}

// enrol opens a tenant, once the daemon is there.
func (c *Client) enrol(t tenant, open func(*link) error) error {
	if err := c.AwaitDaemon(context.Background()); err != nil {
		return err
	}
	l, err := c.current()
	if err == nil {
		err = open(l)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	missed := c.link != l
	if !missed {
		c.tenants[t] = struct{}{}
	}
	c.mu.Unlock()
	if !missed {
		return nil
	}
	// The link ended in between, and only those enrolled by then are restored.
	t.lose(context.Cause(l.ctx))
	if handle, ok := t.(interface{ Close() }); ok {
		handle.Close()
	}
	return context.Cause(l.ctx)
}

func (c *Client) forget(t tenant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tenants, t)
}

func (c *Client) call(ctx context.Context, r request, value any) error {
	l, err := c.current()
	if err != nil {
		return err
	}
	return l.call(ctx, r, value)
}

func query[T any](c *Client, call string) (value T, err error) {
	err = c.call(context.Background(), request{Call: call}, &value)
	return value, err
}

// Peers implements [backend.Node].
func (c *Client) Peers() ([]inspect.Peer, error) { return query[[]inspect.Peer](c, "peers") }

// Streams implements [backend.Node].
func (c *Client) Streams() ([]inspect.Stream, error) { return query[[]inspect.Stream](c, "streams") }

// Clients lists the daemon's clients.
func (c *Client) Clients() ([]inspect.Client, error) { return query[[]inspect.Client](c, "clients") }

// Evict has the daemon disconnect a process.
func (c *Client) Evict(pid int) error {
	return c.call(context.Background(), request{Call: "evict", Number: uint64(pid)}, nil)
}

// Switchover implements [backend.Node].
func (c *Client) Switchover(ctx context.Context) error {
	return c.call(ctx, request{Call: "switchover"}, nil)
}

// SetRole implements [backend.Node].
func (c *Client) SetRole(role wire.Role) error {
	return c.call(context.Background(), request{Call: "set-role", Number: uint64(role)}, nil)
}

// SetKeys implements [backend.Node].
func (c *Client) SetKeys(keys []wire.Key) error {
	return c.call(context.Background(), request{Call: "set-keys", Keys: keys}, nil)
}

// Capture implements [backend.Node]. A capture ends with its daemon.
func (c *Client) Capture() (backend.Capture, error) {
	l, err := c.current()
	if err != nil {
		return nil, err
	}
	p, err := l.open(request{Call: "open-capture"}, 0)
	if err != nil {
		return nil, err
	}
	return capture{p}, nil
}

type capture struct{ place *place }

func (c capture) Next(ctx context.Context) (frames []inspect.Frame, err error) {
	err = c.place.call(ctx, request{Call: "await-frames", Handle: c.place.number}, &frames)
	return frames, err
}

func (c capture) Close() { c.place.close() }

// reason returns an error as the reason in a report.
func reason(err error) string { return strings.TrimPrefix(err.Error(), "midplane: ") }
