// Package demo shows a small chassis at work: a route processor pair and three
// line cards, on a network that loses frames.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
)

var (
	routeProcessor = midplane.MustParseAddr("1.1")
	lineCards      = []midplane.Addr{midplane.MustParseAddr("1.2.1"), midplane.MustParseAddr("1.3.1"), midplane.MustParseAddr("1.4.1")}
	// The processors start in this order, so that the first is the active.
	processors = append([]midplane.Addr{routeProcessor.WithSide(1), routeProcessor.WithSide(2)}, lineCards...)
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
	active, standby card
	lineCards       []card
	alarms          alarmLog
}

// Run builds the chassis, runs the demo on it, and takes it down. It fails if
// any message is lost, altered, reordered, or repeated without warning.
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

// run takes a card for each of the processors, and a note on what they are.
func (d *demo) run(ctx context.Context, cards []card, note string) error {
	d.active, d.standby, d.lineCards = cards[0], cards[1], cards[2:]
	status, err := d.active.Status()
	if err != nil {
		return err
	}
	d.printf("transport: %s\n%s\n", status.Transport, note)
	if err = d.downloadRoutes(ctx); err == nil {
		err = d.raiseAlarms(ctx)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.Output, format, args...) }
