package ipc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	firstRedial = 5 * time.Millisecond
	// The next daemon's peers wait only so long for its clients, so those try often at first.
	quickRedial, quickRedials = 20 * time.Millisecond, 150
	lastRedial                = 200 * time.Millisecond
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

	registrations sync.Map // a set of registration
	// opening is read-locked from when a registration is opened until it is in the
	// set, so that none misses the loss of its connection.
	opening sync.RWMutex

	mu          sync.Mutex
	conn        *clientConn  // nil while the daemon is away
	changed     backend.Bell // conn has
	eventSeries eventSeries
}

// A registration is something that the daemon holds for the client.
type registration interface {
	lose(cause error)
	restore(*clientConn)
}

// Dial connects to the daemon at socket.
func Dial(socket string) (*Client, error) {
	c := &Client{socket: socket}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	cc, err := connect(c.ctx, socket, c.runTask)
	if err != nil {
		c.end(err)
		return nil, err
	}
	c.conn, c.addr = cc, cc.Addr
	c.running.Go(func() { c.supervise(cc) })
	return c, nil
}

// Addr returns the address of the daemon's processor.
func (c *Client) Addr() wire.Addr { return c.addr }

// Close implements [backend.Node].
func (c *Client) Close() error {
	for reg := range c.registrations.Range {
		if d, ok := reg.(*declaration); ok { // or the daemon would take this for a death
			d.withdraw()
		}
	}
	c.end(control.ErrClosed)
	c.running.Wait()
	return nil
}

func (c *Client) supervise(cc *clientConn) {
	for ; cc != nil; cc = c.redial() {
		cause := cc.wait()
		if !errors.Is(cause, control.ErrDaemonRestarted) {
			c.end(cause)
		}
		c.opening.Lock()
		c.setConn(nil)
		c.opening.Unlock()
		for reg := range c.registrations.Range {
			reg.(registration).lose(cause)
		}
	}
	for reg := range c.registrations.Range {
		reg.(registration).lose(context.Cause(c.ctx))
	}
}

func (c *Client) setConn(cc *clientConn) {
	c.mu.Lock()
	if c.ctx.Err() == nil {
		c.eventSeries.noteConn(cc, c.addr)
	}
	c.conn = cc
	c.mu.Unlock()
	c.changed.Ring()
}

// redial moves the client to a new connection, and returns that, or nil once the client has ended.
func (c *Client) redial() *clientConn {
	for tries := 0; clock.Sleep(c.ctx, redialWait(tries)); tries++ {
		switch cc, err := connect(c.ctx, c.socket, c.runTask); {
		case errors.Is(err, errVersion):
			c.end(err)
		case err != nil:
		case cc.Addr == c.addr:
			for _, senders := range []bool{false, true} { // which may be for this client's own receivers
				for reg := range c.registrations.Range {
					if _, isSender := reg.(*sender); isSender == senders {
						reg.(registration).restore(cc)
					}
				}
			}
			c.setConn(cc)
			return cc
		default:
			c.end(fmt.Errorf("midplane: the daemon has restarted as %v, and this node is %v: dial again", cc.Addr, c.addr))
			_ = cc.wait() // which is that error
		}
	}
	return nil
}

func redialWait(tries int) time.Duration {
	if tries > quickRedials {
		return lastRedial
	}
	return control.Backoff(firstRedial, tries, quickRedial)
}

// current returns the connection, if there is one.
func (c *Client) current() (*clientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return nil, context.Cause(c.ctx)
	case c.conn == nil:
		return nil, fmt.Errorf("%w, and is not back yet", control.ErrDaemonRestarted)
	}
	return c.conn, nil
}

func (c *Client) connected() bool {
	cc, err := c.current()
	return err == nil && cc.ctx.Err() == nil
}

// Patience is how long a call with no context waits for a daemon that is away.
const Patience = patienceSeconds * time.Second

// AwaitDaemon waits for a daemon that is away.
func (c *Client) AwaitDaemon(ctx context.Context) error {
	if c.connected() {
		return nil
	}
	err := c.changed.Wait(ctx, c.ctx, c.connected)
	if err != nil && c.ctx.Err() == nil {
		return fmt.Errorf("%w, and is not back yet: %w", control.ErrDaemonRestarted, err)
	}
	return err
}

// register opens a registration, once a daemon is there for long enough.
func (c *Client) register(ctx context.Context, reg registration, open func(context.Context, *clientConn) error) error {
	for {
		if err := c.AwaitDaemon(ctx); err != nil {
			return err
		}
		if err := c.tryRegister(ctx, reg, open); !errors.Is(err, control.ErrDaemonRestarted) {
			return err
		}
	}
}

func (c *Client) tryRegister(ctx context.Context, reg registration, open func(context.Context, *clientConn) error) error {
	c.opening.RLock()
	defer c.opening.RUnlock()
	cc, err := c.current()
	if err != nil {
		return err
	}
	if err := open(ctx, cc); err != nil {
		return err
	}
	c.registrations.Store(reg, nil)
	return nil
}

func (c *Client) call(ctx context.Context, r request, value any) error {
	cc, err := c.current()
	if err != nil {
		return err
	}
	return cc.call(ctx, r, value)
}

func query[T any](c *Client, call string) (value T, err error) {
	err = c.call(context.Background(), request{Call: call}, &value)
	return value, err
}

// Peers implements [backend.Node].
func (c *Client) Peers() ([]inspect.Peer, error) { return query[[]inspect.Peer](c, "peers") }

// Streams implements [backend.Node].
func (c *Client) Streams() ([]inspect.Stream, error) { return query[[]inspect.Stream](c, "streams") }

// Names implements [backend.Node]. A wait lasts across restarts.
func (c *Client) Names(ctx context.Context, prefix string, not uint64) (directory inspect.Directory, err error) {
	for {
		err = c.call(ctx, request{Call: "names", Name: []byte(prefix), Number: not}, &directory)
		if not == 0 || !errors.Is(err, control.ErrDaemonRestarted) {
			return directory, err
		}
		if err := c.AwaitDaemon(ctx); err != nil {
			return directory, err
		}
	}
}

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
	cc, err := c.current()
	if err != nil {
		return nil, err
	}
	p, err := cc.open(context.Background(), request{Call: "open-capture"}, 0)
	return capture{p}, err
}

type capture struct{ proxy *proxy }

func (c capture) Next(ctx context.Context) (frames []inspect.Frame, err error) {
	err = c.proxy.call(ctx, request{Call: "await-frames", Handle: c.proxy.number}, &frames)
	return frames, err
}

func (c capture) Close() { c.proxy.close() }

// reason returns an error as the reason in a report.
func reason(err error) string { return strings.TrimPrefix(err.Error(), "midplane: ") }
