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

// An eventSeries numbers the events of successive daemons as one series, with
// notices between them.
type eventSeries struct {
	last    uint64          // the highest number that the application was shown
	notices []inspect.Event // of the last loss of the daemon, and its return
}

func (s *eventSeries) noteConn(cc *clientConn, addr wire.Addr) {
	s.last++
	notice := inspect.Event{Seq: s.last, Time: time.Now(), Addr: addr}
	if cc == nil {
		notice.Kind, notice.Reason = inspect.DaemonLost, "this process's senders and receivers wait for the next"
		s.notices = nil
	} else {
		notice.Kind, notice.Reason = inspect.DaemonBack, "this process's receivers may see gaps and repeats"
		cc.eventBase = s.last
	}
	s.notices = append(s.notices, notice)
}

// show notes that an event's number is about to be shown. It fails if the connection
// has been lost since, for then a notice may have that number.
func (c *Client) show(cc *clientConn, number uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != cc {
		return context.Cause(cc.ctx)
	}
	c.eventSeries.last = max(c.eventSeries.last, number)
	return nil
}

// Status implements [backend.Node].
func (c *Client) Status() (status inspect.Status, err error) {
	cc, err := c.current()
	if err == nil {
		err = cc.call(context.Background(), request{Call: "status"}, &status)
	}
	if err != nil {
		return status, err
	}
	status.LastEvent += cc.eventBase
	return status, c.show(cc, status.LastEvent)
}

// Events implements [backend.Node]. A wait lasts across restarts.
func (c *Client) Events(ctx context.Context, after uint64, wait bool) ([]inspect.Event, error) {
	for {
		cc, notices := c.noticesAfter(after)
		if wait && len(notices) > 0 {
			return notices, nil
		}
		events, err := c.daemonEvents(ctx, cc, after, wait)
		if err == nil {
			return append(notices, events...), nil
		} else if !wait || !errors.Is(err, control.ErrDaemonRestarted) {
			return nil, err
		}
		changed := func() bool {
			now, notices := c.noticesAfter(after)
			return now != cc || len(notices) > 0
		}
		if err := c.changed.Wait(ctx, c.ctx, changed); err != nil {
			return nil, err
		}
	}
}

func (c *Client) noticesAfter(after uint64) (*clientConn, []inspect.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conn, slices.DeleteFunc(slices.Clone(c.eventSeries.notices), func(e inspect.Event) bool { return e.Seq <= after })
}

func (c *Client) daemonEvents(ctx context.Context, cc *clientConn, after uint64, wait bool) (events []inspect.Event, err error) {
	switch {
	case c.ctx.Err() != nil:
		return nil, context.Cause(c.ctx)
	case cc == nil:
		return nil, control.ErrDaemonRestarted
	}
	r := request{Call: "events", Number: after - min(after, cc.eventBase)}
	if wait {
		r.Call = "await-events"
	}
	if err := cc.call(ctx, r, &events); err != nil || len(events) == 0 {
		return nil, err
	}
	for i := range events {
		events[i].Seq += cc.eventBase
	}
	return events, c.show(cc, events[len(events)-1].Seq)
}
