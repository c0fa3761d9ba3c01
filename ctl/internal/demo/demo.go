// Package demo shows a small chassis at work: a route processor pair and three
// line cards, on a network that loses frames.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
)

var (
	routeProcessor = midplane.MustParseAddr("1.1")
	lineCards      = []midplane.Addr{midplane.MustParseAddr("1.2.1"), midplane.MustParseAddr("1.3.1"), midplane.MustParseAddr("1.4.1")}
	lateCard       = lineCards[2]
	// The others start in this order, so that the first is the active.
	firstCards = []midplane.Addr{routeProcessor.WithSide(1), routeProcessor.WithSide(2), lineCards[0], lineCards[1]}
)

// patience bounds the whole demo, so that a fault shows as an error and not as a hang.
const patience = 5 * time.Minute

// Options say what to show, and where.
type Options struct {
	Routes int
	Loss   float64 // the probability, for each frame and receiver
	// Memory chooses the in-memory chassis even where namespaces could be made.
	Memory bool
	// Daemon returns the command that runs a daemon from a configuration file.
	Daemon func(configFile string) *exec.Cmd

	Output io.Writer
	// Progress shows a line that the next one supersedes. An empty one is the last.
	Progress func(line string)
}

type demo struct {
	Options
	boot            func(midplane.Addr) (card, error)
	fail            context.CancelCauseFunc
	active, standby card
	lineCards       []card
	applications    sync.WaitGroup
	fibs            []*fib
	alarms          alarmLog
}

// Run builds the chassis, runs the demo on it, and takes it down. It fails if
// a card's routes differ, or any alarm is lost, altered, reordered, or repeated without warning.
func Run(ctx context.Context, options Options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the demo did not finish within %v", patience))
	defer cancel()
	d := &demo{Options: options}
	if d.Memory {
		return d.runInMemory(ctx, errors.New("as asked"))
	}
	if why := lab.CheckPrivileges(); why != nil {
		return d.runInMemory(ctx, why)
	}
	return d.runInLab(ctx)
}

// run takes a note on what the cards are.
func (d *demo) run(ctx context.Context, note string) (err error) {
	ctx, d.fail = context.WithCancelCause(ctx)
	defer d.applications.Wait()
	defer d.fail(nil)
	cards := make([]card, len(firstCards))
	for i, addr := range firstCards {
		if cards[i], err = d.boot(addr); err != nil {
			return err
		}
	}
	d.active, d.standby, d.lineCards = cards[0], cards[1], cards[2:]
	status, err := d.active.Status()
	if err != nil {
		return err
	}
	d.printf("transport: %s\n%s\n", status.Transport, note)
	for _, scene := range []func(context.Context) error{d.downloadRoutes, d.raiseAlarms, d.relistRoutes} {
		if err := scene(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	d.printf("\nNothing was lost.\n")
	return nil
}

func until(ctx context.Context, ready func() bool) error {
	for ctx.Err() == nil && !ready() {
		time.Sleep(10 * time.Millisecond)
	}
	return context.Cause(ctx)
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.Output, format, args...) }
