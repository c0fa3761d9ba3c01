package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/playground"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/table"
)

// A card is a processor, as its applications have it.
type card struct {
	*midplane.Node
	crash  func() error                  // stops it with no warning
	writer *atomic.Pointer[table.Writer] // of the routes, while it is active
}

func newCard(node *midplane.Node, crash func() error) card {
	return card{node, crash, new(atomic.Pointer[table.Writer])}
}

// runInLab runs the demo on daemons in network namespaces, as their client.
func (d *demo) runInLab(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "midplane")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(dir) }() // a lab that was built has removed it
	lab := playground.Lab(dir)
	var nodes []*midplane.Node
	d.boot = func(addr midplane.Addr) (card, error) {
		if addr == lateCard {
			if err := lab.Add(addr, false); err != nil {
				return card{}, err
			}
		}
		states, err := lab.Cards()
		if err != nil {
			return card{}, err
		}
		state := states[slices.IndexFunc(states, func(s playground.CardState) bool { return s.Addr == addr })]
		daemon, findErr := os.FindProcess(state.PID)
		lossErr := lab.Inject(playground.Fault{Card: addr, Kind: "loss", Loss: d.Loss})
		node, err := midplane.Dial(state.Socket)
		if err := errors.Join(findErr, lossErr, err); err != nil {
			return card{}, err
		}
		nodes = append(nodes, node)
		return newCard(node, daemon.Kill), nil
	}
	return playground.Hold(ctx, playground.Options{Dir: dir, Cards: firstCards, Daemon: d.Daemon}, func(ctx context.Context) error {
		err := d.run(ctx, "Each card is a daemon in its own network namespace.")
		for _, node := range nodes {
			_ = node.Close() // the demo has accounted for each message
		}
		return err
	})
}

// runInMemory runs the demo on the in-memory chassis, and says why.
func (d *demo) runInMemory(ctx context.Context, why error) (err error) {
	chassis := midplanetest.New()
	defer func() { err = errors.Join(err, chassis.Close()) }()
	chassis.SetFaults(midplanetest.Faults{Loss: d.Loss})
	d.boot = func(addr midplane.Addr) (card, error) {
		node, err := chassis.Open(midplane.Config{Addr: addr})
		return newCard(node, func() error {
			chassis.Crash(addr)
			return nil
		}), err
	}
	return d.run(ctx, fmt.Sprintf("The cards share this process, and AF_XDP is not used: %v.", why))
}
