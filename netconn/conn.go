package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
)

// linger is the longest that Close waits, and that the peer then has to close its stream.
const linger = time.Second

// errClosed tells the connection's own Close from its listener's.
var errClosed = fmt.Errorf("%w", net.ErrClosed)

// A Conn is one end of a connection. It is safe for concurrent use.
//
// Read returns [io.EOF] only if the peer has called Close or CloseWrite. If the peer has
// died, left the role or been out of reach for the link tolerance, Read returns what had
// come and then an error that is [syscall.ECONNRESET].
type Conn struct {
	node          *midplane.Node
	local, remote Addr

	life    context.Context // its cause is why the connection is over
	end     context.CancelCauseFunc
	closed  atomic.Bool
	flushed chan struct{} // closed after its outgoing stream

	reader
	writer
}

// newConn returns a connection that receives at a port. It frees that when it ends.
func newConn(ctx context.Context, node *midplane.Node, at port) (*Conn, error) {
	in, err := node.ListenContext(ctx, at.name(), midplane.WithEnds())
	if err != nil {
		return nil, err
	}
	c := &Conn{node: node, flushed: make(chan struct{})}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.initReader(in)
	c.initWriter()
	context.AfterFunc(c.life, c.release)
	return c, nil
}

// release lets go of all but what the application has yet to read.
func (c *Conn) release() {
	_ = c.SetDeadline(time.Time{}) // which stops the timers
	lingering, stop := context.WithCancel(context.Background())
	go c.closeReader(lingering)
	c.closeWriter()
	close(c.flushed)
	time.AfterFunc(linger, stop)
}

// Close waits until the peer's process has what was written, whether or not it is
// reading: normally a round trip, or a few milliseconds. If that takes over a second, Close
// returns and the node goes on delivering.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return c.failure("close", net.ErrClosed)
	}
	if c.end(errClosed); c.endedByClose() {
		select {
		case <-c.flushed:
		case <-time.After(linger):
		}
	}
	return nil
}

func (c *Conn) endedByClose() bool { return errors.Is(context.Cause(c.life), errClosed) }

// LocalAddr returns an [Addr]. A dialer's has a private name as its service.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns an [Addr] that names the peer's processor, whatever was dialed.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t) // both fail alike
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(c.readDeadline, t) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(c.writeDeadline, t) }

func (c *Conn) setDeadline(d *deadline, t time.Time) error {
	if d.set(t); c.closed.Load() {
		return c.failure("set", net.ErrClosed)
	}
	return nil
}

func (c *Conn) failure(op string, err error) error {
	if c.closed.Load() {
		err = net.ErrClosed
	}
	return &net.OpError{Op: op, Net: network, Source: c.local, Addr: c.remote, Err: err}
}

func reset(format string, arguments ...any) error {
	return fmt.Errorf("%w: %s", syscall.ECONNRESET, fmt.Sprintf(format, arguments...))
}

func isReset(err error) bool { return errors.Is(err, syscall.ECONNRESET) }
