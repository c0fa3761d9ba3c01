package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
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
	stopFirst, firstErr := d.active.logAlarms(ctx, &d.alarms)
	stopSecond, secondErr := d.standby.logAlarms(ctx, &d.alarms)
	if err := errors.Join(firstErr, secondErr); err != nil {
		return err
	}
	defer stopFirst()
	defer stopSecond()
	planned, err := d.changeActive(ctx, "planned switchover", func() error { return d.active.Switchover(ctx) })
	if err != nil {
		return err
	}
	if planned.lost+planned.repeated+planned.outOfOrder > 0 {
		return errors.New("the planned switchover did not deliver each alarm once and in order")
	}
	crash, err := d.changeActive(ctx, "kill -9 of the active", func() error {
		stopSecond() // its service dies with it
		return d.active.crash()
	})
	if err != nil {
		return err
	}
	if crash.lost+crash.unflagged+crash.outOfOrder > 0 {
		return errors.New("the takeover lost or reordered alarms, or repeated one without flagging it")
	}
	return nil
}

// changeActive runs one round of alarms with the change in its middle, and
// prints the tally.
func (d *demo) changeActive(ctx context.Context, title string, change func() error) (tally, error) {
	counts := make([]int, len(d.lineCards))
	var enough atomic.Bool
	round, ctx := errgroup.WithContext(ctx)
	for i, c := range d.lineCards {
		round.Go(func() error { return c.sendAlarms(ctx, &enough, &counts[i]) })
	}
	round.Go(func() error {
		defer enough.Store(true)
		if err := d.awaitAlarms(ctx, d.active); err != nil {
			return err
		}
		if err := change(); err != nil {
			return err
		}
		return d.awaitAlarms(ctx, d.standby)
	})
	if err := round.Wait(); err != nil {
		return tally{}, err
	}
	d.active, d.standby = d.standby, d.active
	sent := map[midplane.Addr]int{}
	for i, c := range d.lineCards {
		sent[c.Addr()] = counts[i]
	}
	t := count(d.alarms.take(), sent)
	flagged := ""
	if t.repeated > 0 {
		flagged = fmt.Sprintf(" (%d flagged)", t.repeated-t.unflagged)
	}
	d.printf("  %s, %v to %v:\n    outage %.1f ms, %d alarms, %d lost, %d repeated%s, %d out of order\n",
		title, d.standby.Addr(), d.active.Addr(), t.outage.Seconds()*1000, t.sent, t.lost, t.repeated, flagged, t.outOfOrder)
	return t, nil
}

func (d *demo) awaitAlarms(ctx context.Context, at card) error {
	return until(ctx, func() bool { return d.alarms.fewest(at.Addr()) >= alarmsEachSide })
}

// logAlarms runs the route processor's service until stop. It logs each alarm
// before consuming it, as a real one would commit it to storage.
func (c card) logAlarms(ctx context.Context, log *alarmLog) (stop func(), err error) {
	alarms, err := c.Listen(alarmService)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var service sync.WaitGroup
	service.Go(func() {
		for m, err := range alarms.Messages(ctx) {
			if err == nil { // the tally will show a gap
				log.add(sighting{From: m.From, By: c.Addr(), Number: int(binary.BigEndian.Uint32(m.Data)), Flagged: m.Repeat})
			}
		}
	})
	return func() {
		cancel()
		service.Wait()
	}, nil
}

// sendAlarms is a line card's side. It has no code for failover. When it has sent
// enough, it waits until all are consumed.
func (c card) sendAlarms(ctx context.Context, enough *atomic.Bool, sent *int) (err error) {
	conn, err := c.Connect(routeProcessor, alarmService)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	for tick := time.Tick(alarmPeriod); !enough.Load(); *sent++ {
		<-tick
		if err := conn.Send(ctx, binary.BigEndian.AppendUint32(nil, uint32(*sent))); err != nil {
			return err
		}
	}
	return conn.Flush(ctx)
}
