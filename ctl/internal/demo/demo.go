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
	"github.com/midplane-net/midplane/midplanetest"
)

var (
	routeProcessor = midplane.MustParseAddr("1.1")
	lineCards      = []midplane.Addr{midplane.MustParseAddr("1.2.1"), midplane.MustParseAddr("1.3.1"), midplane.MustParseAddr("1.4.1")}
)

// patience bounds the whole demo, so that a fault shows as an error and not as a hang.
const patience = 5 * time.Minute

// Options say what to show, and where.
type Options struct {
	Routes int
	Loss   float64 // the probability, for each frame and receiver
	// Memory chooses the in-memory chassis even where namespaces could be made.
	Memory bool
	// CardCommand returns a command that calls [ServeCard].
	CardCommand func() *exec.Cmd

	Output io.Writer
	// Progress shows a line that the next one supersedes. An empty one is the last.
	Progress func(line string)
}

type demo struct {
	Options
	rack            rack
	active, standby *card
	lineCards       []*card
	alarms          alarmLog
}

// Run builds the chassis, runs the demo on it, and takes it down. It fails if
// any message is lost, altered, reordered, or repeated without warning.
func Run(ctx context.Context, options Options) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the demo did not finish within %v", patience))
	defer cancel()
	d := &demo{Options: options}
	note, err := d.build()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.rack.close()) }()
	transport, err := d.powerUp(ctx)
	if err != nil {
		return err
	}
	d.printf("transport: %s\n%s\n", transport, note)
	if err := d.downloadRoutes(ctx); err != nil {
		return err
	}
	return d.raiseAlarms(ctx)
}

// build chooses the rack, and says what it is.
func (d *demo) build() (note string, err error) {
	why := errors.New("as asked")
	if !d.Memory {
		why = lab.CheckPrivileges()
	}
	if why != nil {
		chassis := midplanetest.New()
		chassis.SetFaults(midplanetest.Faults{Loss: d.Loss})
		d.rack = &memoryRack{chassis: chassis}
		return fmt.Sprintf("The cards share this process, and AF_XDP is not used: %v.", why), nil
	}
	chassis, err := lab.New(lab.Config{Cards: 2 + len(lineCards)})
	d.rack = &kernelRack{Options: &d.Options, chassis: chassis}
	return "Each card is a process in its own network namespace.", err
}

// powerUp starts the cards one at a time, so that the first is the active.
func (d *demo) powerUp(ctx context.Context) (transport string, err error) {
	var cards []*card
	keys := []midplane.Key{midplane.NewKey()}
	for _, addr := range append([]midplane.Addr{routeProcessor.WithSide(1), routeProcessor.WithSide(2)}, lineCards...) {
		c, err := d.insert(addr)
		if err == nil {
			err = c.ask(ctx, "PowerUp", midplane.Config{Addr: addr, Interfaces: c.interfaces, Keys: keys}, &transport)
		}
		if err != nil {
			return "", err
		}
		cards = append(cards, c)
	}
	d.active, d.standby, d.lineCards = cards[0], cards[1], cards[2:]
	return transport, nil
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.Output, format, args...) }
