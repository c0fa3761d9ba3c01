package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/clock"
)

const (
	alarmService = "alarms"
	alarmPeriod  = time.Millisecond
	// alarmsEachSide is how many alarms of each card are awaited before a change
	// of active, and again after it.
	alarmsEachSide = 300
)

// raiseAlarms changes the active twice while the line cards send to it.
func (d *demo) raiseAlarms(ctx context.Context) error {
	d.printf("\nEach line card sends an alarm every %v to %v, whichever of its processors is active.\n", alarmPeriod, routeProcessor)
	for _, c := range []*card{d.active, d.standby} {
		if _, err := c.ask(ctx, order{Task: logAlarms}); err != nil {
			return err
		}
	}
	planned, err := d.changeActive(ctx, "planned switchover", func() error {
		_, err := d.active.ask(ctx, order{Task: switchOver})
		return err
	})
	if err != nil {
		return err
	}
	if planned.lost+planned.repeated+planned.outOfOrder > 0 {
		return errors.New("the planned switchover did not deliver each alarm once and in order")
	}
	crash, err := d.changeActive(ctx, "kill -9 of the active", func() error { return d.rack.crash(d.active.addr) })
	if err != nil {
		return err
	}
	if crash.lost+crash.unflagged+crash.outOfOrder > 0 {
		return errors.New("the takeover lost or reordered alarms, or repeated one without flagging it")
	}
	d.printf("\nNothing was lost.\n")
	return nil
}

// changeActive runs one round of alarms with the change in its middle, and
// prints the tally.
func (d *demo) changeActive(ctx context.Context, title string, change func() error) (tally, error) {
	for _, c := range d.lineCards {
		if _, err := c.ask(ctx, order{Task: startAlarms}); err != nil {
			return tally{}, err
		}
	}
	if err := d.awaitAlarms(ctx, d.active); err != nil {
		return tally{}, err
	}
	if err := change(); err != nil {
		return tally{}, err
	}
	d.active, d.standby = d.standby, d.active
	if err := d.awaitAlarms(ctx, d.active); err != nil {
		return tally{}, err
	}
	sent := map[midplane.Addr]int{}
	for _, c := range d.lineCards {
		a, err := c.ask(ctx, order{Task: stopAlarms})
		if err != nil {
			return tally{}, err
		}
		sent[c.addr] = a.Count
	}
	// An answer, or a card's end, comes after all that it has reported.
	for _, c := range []*card{d.active, d.standby} {
		if _, err := c.ask(ctx, order{Task: describe}); err != nil && !errors.Is(err, errGone) {
			return tally{}, err
		}
	}
	t := count(d.alarms.take(), sent)
	flagged := ""
	if t.repeated > 0 {
		flagged = fmt.Sprintf(" (%d flagged)", t.repeated-t.unflagged)
	}
	d.printf("  %s, %v to %v:\n    outage %.1f ms, %d alarms, %d lost, %d repeated%s, %d out of order\n",
		title, d.standby.addr, d.active.addr, t.outage.Seconds()*1000, t.sent, t.lost, t.repeated, flagged, t.outOfOrder)
	return t, nil
}

func (d *demo) awaitAlarms(ctx context.Context, at *card) error {
	return await(ctx, 10*time.Millisecond, func() bool { return d.alarms.fewest(at.addr) >= alarmsEachSide })
}

// logAlarms starts the route processor's service. It reports each alarm before
// consuming it, as a real one would commit it to storage.
func (a *agent) logAlarms(ctx context.Context) error {
	service, err := a.node.Listen(alarmService)
	if err != nil {
		return err
	}
	a.running.Go(func() {
		batch := make([]midplane.Message, 64)
		for {
			n, err := service.Receive(ctx, batch)
			if _, gap := errors.AsType[*midplane.GapError](err); gap {
				continue // the tally will show it
			} else if err != nil {
				return
			}
			seen := make([]sighting, n)
			for i, m := range batch[:n] {
				seen[i] = sighting{From: m.From, By: a.node.Addr(), Number: int(binary.BigEndian.Uint32(m.Data)), Flagged: m.Repeat, At: clock.Now()}
			}
			if a.tell(report{Alarms: seen}) != nil || service.Ack(batch[n-1]) != nil {
				return
			}
		}
	})
	return nil
}

// An alarmSource is a line card's side. It has no code for failover.
type alarmSource struct {
	mu      sync.Mutex
	conn    *midplane.Sender
	quiet   context.CancelFunc
	sending sync.WaitGroup
	sent    int
	err     error
}

func (s *alarmSource) start(ctx context.Context, node *midplane.Node) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn, err = node.Connect(routeProcessor, alarmService); err != nil {
		return err
	}
	ctx, s.quiet = context.WithCancel(ctx)
	s.sending.Go(func() {
		tick := time.Tick(alarmPeriod)
		for s.sent = 0; ; s.sent++ {
			<-tick
			if s.err = s.conn.Send(ctx, binary.BigEndian.AppendUint32(nil, uint32(s.sent))); s.err != nil {
				return
			}
		}
	})
	return nil
}

// stop returns how many alarms were sent, once all are consumed.
func (s *alarmSource) stop(ctx context.Context) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quiet()
	s.sending.Wait()
	if !errors.Is(s.err, context.Canceled) {
		return s.sent, s.err
	}
	return s.sent, errors.Join(s.conn.Flush(ctx), s.conn.Close())
}
