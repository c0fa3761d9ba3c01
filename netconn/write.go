package netconn

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/midplane-net/midplane"
)

// A writer is the sending half of a Conn.
type writer struct {
	writeDeadline *deadline
	stopWrites    context.CancelCauseFunc
	granted       atomic.Int64 // in all
	widened       chan struct{}

	writing  sync.Mutex
	out      *midplane.Sender // set once, by the handshake
	spent    int64            // of what was granted
	halfShut bool
}

func (c *Conn) initWriter() {
	writable, stop := context.WithCancelCause(c.life)
	c.writeDeadline, c.stopWrites, c.widened = newDeadline(writable), stop, make(chan struct{}, 1)
}

// connect begins the stream to the peer's port.
func (c *Conn) connect(ctx context.Context, to midplane.Addr, at port, options ...midplane.Option) (err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := context.Cause(c.life); err != nil {
		return err
	}
	options = append(options, midplane.WithoutHold(), midplane.WithQueueSize(queueSize))
	if c.out, err = c.node.ConnectContext(ctx, to, at.name(), options...); err != nil {
		return err
	}
	go c.watch(to)
	return c.signal(window)
}

// closeWriter leaves its errors to the peer, where they are a reset.
func (c *Conn) closeWriter() {
	c.writing.Lock()
	if c.endedByClose() {
		_ = c.sendFinish()
	}
	c.writing.Unlock()
	if c.out != nil {
		_ = c.out.Close()
	}
}

// Write implements [net.Conn]. It waits only while the peer has most of a megabyte unread.
// After a timeout the count is exact, and writing may go on.
func (c *Conn) Write(b []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	ctx := c.writeDeadline.context()
	for err = ctx.Err(); n < len(b) && err == nil; {
		size := min(len(b)-n, maxData, int(c.granted.Load()-c.spent)-overhead)
		if size <= 0 {
			err = c.awaitGrant(ctx)
		} else if err = c.out.Send(ctx, b[n:][:size]); err == nil {
			n, c.spent = n+size, c.spent+int64(size+overhead)
		}
	}
	switch {
	case err == nil:
		return n, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return n, c.failure("write", explain(err))
}

func (c *Conn) awaitGrant(ctx context.Context) error {
	select {
	case <-c.widened:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (c *Conn) widen(g grant) {
	c.granted.Add(int64(g))
	select {
	case c.widened <- struct{}{}:
	default:
	}
}

// CloseWrite has the peer read [io.EOF] after what was written. Reading goes on.
func (c *Conn) CloseWrite() error {
	c.stopWrites(syscall.EPIPE)
	c.writing.Lock()
	defer c.writing.Unlock()
	err := context.Cause(c.life)
	if err == nil {
		err = c.sendFinish()
	}
	if err != nil {
		return c.failure("close", err)
	}
	return nil
}

func (c *Conn) sendFinish() error {
	if c.halfShut {
		return nil
	}
	c.halfShut = true
	return c.signal(finish)
}

func (c *Conn) signal(g grant) error {
	return explain(c.out.SendPriority(context.Background(), g.bytes(), signal))
}

// explain turns the loss of a stream's receiver into a reset.
func explain(err error) error {
	if errors.Is(err, midplane.ErrLost) {
		return reset("the peer has closed, died or left its role")
	}
	return err
}
