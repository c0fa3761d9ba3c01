package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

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
		if err := c.ask(ctx, "LogAlarms", none{}, nil); err != nil {
			return err
		}
	}
	planned, err := d.changeActive(ctx, "planned switchover", func() error { return d.active.ask(ctx, "Switchover", none{}, nil) })
	if err != nil {
		return err
	}
	if planned.lost+planned.repeated+planned.outOfOrder > 0 {
		return errors.New("the planned switchover did not deliver each alarm once and in order")
	}
	crash, err := d.changeActive(ctx, "kill -9 of the active", d.active.crash)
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
	counts := make([]int, len(d.lineCards))
	round, ctx := errgroup.WithContext(ctx)
	for i, c := range d.lineCards {
		round.Go(func() error { return c.ask(ctx, "SendAlarms", none{}, &counts[i]) })
	}
	round.Go(func() error {
		err := d.awaitAlarms(ctx, d.active)
		if err == nil {
			err = change()
		}
		if err == nil {
			err = d.awaitAlarms(ctx, d.standby)
		}
		for i := 0; i < len(d.lineCards) && err == nil; i++ {
			err = d.lineCards[i].ask(ctx, "StopAlarms", none{}, nil)
		}
		return err
	})
	if err := round.Wait(); err != nil {
		return tally{}, err
	}
	d.active, d.standby = d.standby, d.active
	sent := map[midplane.Addr]int{}
	for i, c := range d.lineCards {
		sent[c.addr] = counts[i]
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
	for ctx.Err() == nil && d.alarms.fewest(at.addr) < alarmsEachSide {
		time.Sleep(10 * time.Millisecond)
	}
	return context.Cause(ctx)
}

// LogAlarms starts the route processor's service. It reports each alarm before
// consuming it, as a real one would commit it to storage.
func (a *agent) LogAlarms(none, *none) error {
	alarms, err := a.node.Listen(alarmService)
	if err != nil {
		return err
	}
	go func() {
		batch := make([]midplane.Message, 64)
		for {
			n, err := alarms.Receive(a.ctx, batch)
			if _, gap := errors.AsType[*midplane.GapError](err); gap {
				continue // the tally will show it
			} else if err != nil {
				return
			}
			seen := make([]sighting, n)
			for i, m := range batch[:n] {
				seen[i] = sighting{From: m.From, By: a.node.Addr(), Number: int(binary.BigEndian.Uint32(m.Data)), Flagged: m.Repeat, At: clock.Now()}
			}
			if a.demo.Call(service+".Add", seen, nil) != nil || alarms.Ack(batch[n-1]) != nil {
				return
			}
		}
	}()
	return nil
}

// SendAlarms is a line card's side. It has no code for failover. After StopAlarms
// it returns how many it sent, once all are consumed.
func (a *agent) SendAlarms(_ none, sent *int) (err error) {
	conn, err := a.node.Connect(routeProcessor, alarmService)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	for tick := time.Tick(alarmPeriod); !a.quiet.Swap(false); *sent++ {
		<-tick
		if err := conn.Send(a.ctx, binary.BigEndian.AppendUint32(nil, uint32(*sent))); err != nil {
			return err
		}
	}
	return conn.Flush(a.ctx)
}

func (a *agent) StopAlarms(none, *none) error {
	a.quiet.Store(true)
	return nil
}
