package ipc

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A history numbers the events of successive daemons as one series, with
// notices between them.
type history struct {
	last    uint64          // the highest number that the application was shown
	notices []inspect.Event // of the last loss of the daemon, and its return
}

func (h *history) noteLink(l *link, addr wire.Addr) {
	h.last++
	notice := inspect.Event{Seq: h.last, Time: time.Now(), Addr: addr}
	if l == nil {
		notice.Kind, notice.Reason = inspect.DaemonLost, "this process's senders have ended, and its receivers wait"
		h.notices = nil
	} else {
		notice.Kind, notice.Reason = inspect.DaemonBack, "this process's receivers may see gaps and repeats"
		l.eventBase = h.last
	}
	h.notices = append(h.notices, notice)
}

// show notes that an event's number is about to be shown. It fails if the link
// has been lost since, for then a notice may have that number.
func (c *Client) show(l *link, number uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return context.Cause(l.ctx)
	}
	c.history.last = max(c.history.last, number)
	return nil
}

// Status implements [backend.Node].
func (c *Client) Status() (status inspect.Status, err error) {
	l, err := c.current()
	if err == nil {
		err = l.call(context.Background(), request{Call: "status"}, &status)
	}
	if err != nil {
		return status, err
	}
	status.LastEvent += l.eventBase
	return status, c.show(l, status.LastEvent)
}

// Events implements [backend.Node]. A wait lasts across restarts.
func (c *Client) Events(ctx context.Context, after uint64, wait bool) ([]inspect.Event, error) {
	for {
		l, notices := c.noticesAfter(after)
		if wait && len(notices) > 0 {
			return notices, nil
		}
		events, err := c.daemonEvents(ctx, l, after, wait)
		if err == nil {
			return append(notices, events...), nil
		} else if !wait || !errors.Is(err, control.ErrDaemonRestarted) {
			return nil, err
		}
		changed := func() bool {
			now, notices := c.noticesAfter(after)
			return now != l || len(notices) > 0
		}
		if !c.changed.Wait(ctx, c.ctx.Done(), changed) && ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func (c *Client) noticesAfter(after uint64) (*link, []inspect.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link, slices.DeleteFunc(slices.Clone(c.history.notices), func(e inspect.Event) bool { return e.Seq <= after })
}

func (c *Client) daemonEvents(ctx context.Context, l *link, after uint64, wait bool) (events []inspect.Event, err error) {
	switch {
	case c.ctx.Err() != nil:
		return nil, context.Cause(c.ctx)
	case l == nil:
		return nil, control.ErrDaemonRestarted
	}
	r := request{Call: "events", Number: after - min(after, l.eventBase)}
	if wait {
		r.Call = "await-events"
	}
	if err := l.call(ctx, r, &events); err != nil || len(events) == 0 {
		return nil, err
	}
	for i := range events {
		events[i].Seq += l.eventBase
	}
	return events, c.show(l, events[len(events)-1].Seq)
}
