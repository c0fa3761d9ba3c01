package demo

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/playground"
	"github.com/midplane-net/midplane/midplanetest"
)

// A card is a processor, as its applications have it.
type card struct {
	*midplane.Node
	crash func() error // stops it with no warning
}

// runInLab runs the demo on daemons in network namespaces, as their client.
func (d *demo) runInLab(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "midplane")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(dir) }() // a lab that was built has removed it
	lab := playground.Lab(dir)
	return playground.Hold(ctx, playground.Options{Dir: dir, Cards: processors, Daemon: d.Daemon}, func(ctx context.Context) error {
		states, err := lab.Cards()
		if err != nil {
			return err
		}
		var cards []card
		for _, state := range states {
			daemon, findErr := os.FindProcess(state.PID)
			lossErr := lab.Inject(playground.Fault{Card: state.Addr, Kind: "loss", Loss: d.Loss})
			node, err := midplane.Dial(state.Socket)
			if err := errors.Join(findErr, lossErr, err); err != nil {
				return err
			}
			defer func() { _ = node.Close() }() // the demo has accounted for each message
			cards = append(cards, card{node, daemon.Kill})
		}
		return d.run(ctx, cards, "Each card is a daemon in its own network namespace.")
	})
}

// runInMemory runs the demo on the in-memory chassis, and says why.
func (d *demo) runInMemory(ctx context.Context, why error) (err error) {
	chassis := midplanetest.New()
	defer func() { err = errors.Join(err, chassis.Close()) }()
	chassis.SetFaults(midplanetest.Faults{Loss: d.Loss})
	var cards []card
	for _, addr := range processors {
		node, err := chassis.Open(midplane.Config{Addr: addr})
		if err != nil {
			return err
		}
		cards = append(cards, card{node, func() error {
			chassis.Crash(addr)
			return nil
		}})
	}
	return d.run(ctx, cards, fmt.Sprintf("The cards share this process, and AF_XDP is not used: %v.", why))
}
