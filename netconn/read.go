package netconn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
)

// lull is how long the stream may be left to a Read that does not come.
const lull = 2 * time.Millisecond

// A reader is the receiving half of a Conn. A Read takes messages itself, which spares
// them a change of goroutine. Between reads, drain does: the peer's grants, its Close and
// the news of its death must not wait for the application.
type reader struct {
	readDeadline *deadline
	heard        atomic.Uint64 // the id of the last message

	drainTimer *time.Timer
	drainDue   atomic.Bool
	stopDrain  atomic.Pointer[context.CancelFunc]
	waiting    atomic.Int32 // reads that want the lock

	reading  sync.Mutex // guards the rest, and is held while waiting for messages
	in       *midplane.Receiver
	batch    [128]midplane.Message
	unread   bytes.Buffer
	finished bool // no more data follows
	owed     int  // of the window, to the peer
}

func (c *Conn) initReader(in *midplane.Receiver) {
	c.in, c.readDeadline = in, newDeadline(c.life)
	c.drainTimer = time.AfterFunc(midplane.Forever, c.drain)
}

// closeReader discards, after a Close, what comes until the peer's stream ends. The peer
// may be closing too, and its node would count as lost whatever is not consumed.
func (c *Conn) closeReader(ctx context.Context) {
	c.reading.Lock()
	c.drainTimer.Stop()
	clear(c.batch[:])
	c.reading.Unlock()
	if c.endedByClose() {
		for _, err := range c.in.Messages(ctx) {
			if err != nil {
				break
			}
		}
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	_ = c.in.Close() // it never fails
}

// Read implements [net.Conn].
func (c *Conn) Read(b []byte) (int, error) {
	c.beginReading()
	defer c.endReading()
	for ctx := c.readDeadline.context(); ; c.receive(ctx) {
		var err error
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		switch {
		case c.closed.Load():
			return 0, c.failure("read", net.ErrClosed)
		case err != nil && !isReset(err):
			return 0, c.failure("read", err)
		case c.unread.Len() > 0 || len(b) == 0:
			n := copy(b, c.unread.Next(len(b)))
			c.repay(n)
			return n, nil
		case c.finished:
			return 0, io.EOF
		case err != nil:
			return 0, c.failure("read", err)
		}
	}
}

func (c *Conn) repay(n int) {
	if c.owed += n; c.owed >= window/8 {
		_ = c.signal(grant(c.owed)) // watch finds out why
		c.owed = 0
	}
}

// awaitPeer returns once the peer's stream has begun.
func (c *Conn) awaitPeer(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.life, stop)()
	c.beginReading()
	defer c.endReading()
	for ; c.heard.Load() == 0; c.receive(ctx) {
		if err := cmp.Or(context.Cause(c.life), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) beginReading() {
	if c.reading.TryLock() {
		return
	}
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	if stop := c.stopDrain.Load(); stop != nil {
		(*stop)()
	}
	c.reading.Lock()
}

func (c *Conn) endReading() {
	if c.reading.Unlock(); !c.drainDue.Load() && !c.drainDue.Swap(true) {
		c.drainTimer.Reset(lull)
	}
}

func (c *Conn) drain() {
	if c.drainDue.Store(false); !c.reading.TryLock() {
		return // whoever has the lock sets the timer again
	}
	defer c.reading.Unlock()
	ctx, stop := context.WithCancel(c.life)
	defer stop()
	for c.stopDrain.Store(&stop); c.waiting.Load() == 0 && ctx.Err() == nil; {
		c.receive(ctx)
	}
}

// receive waits for messages, until ctx or the connection ends.
func (c *Conn) receive(ctx context.Context) {
	n, err := c.in.Receive(ctx, c.batch[:])
	if n > 0 {
		err = c.take(c.batch[:n])
		err = cmp.Or(c.in.Ack(c.batch[n-1]), err) // a node that has closed meanwhile may have freed the bytes
	}
	switch end, ended := errors.AsType[*midplane.EndError](err); {
	case err == nil || errors.Is(err, ctx.Err()):
	case ended && !end.Died && c.finished:
		c.end(reset("the peer has closed"))
	case ended && !end.Died:
		c.end(reset("the peer has left its role, or given the connection up"))
	case midplane.IsNotice(err):
		c.end(reset("%v", err))
	default:
		c.end(err)
	}
}

func (c *Conn) take(batch []midplane.Message) error {
	heard := c.heard.Load()
	for i := range batch {
		switch m := &batch[i]; {
		case m.ID <= heard: // it was in hand when the daemon restarted
		case m.Priority != signal:
			c.unread.Write(m.Data)
			c.owed += overhead
		default:
			g, err := parseGrant(m.Data)
			if err != nil {
				return err
			}
			c.finished = c.finished || g == finish
			c.widen(g)
		}
	}
	if c.heard.Store(max(heard, batch[len(batch)-1].ID)); c.unread.Len() > window {
		return reset("the peer wrote more than its window")
	}
	return nil
}
