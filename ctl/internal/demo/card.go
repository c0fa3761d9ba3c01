package demo

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"os"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane"
)

// none is the argument or the result of a call that has none.
type none = struct{}

// A card is the demo's end of the conversation with an agent.
type card struct {
	slot
	addr  midplane.Addr
	agent *rpc.Client
}

func (d *demo) insert(addr midplane.Addr) (*card, error) {
	orders, ordersErr := socketPair()
	reports, reportsErr := socketPair()
	if err := errors.Join(ordersErr, reportsErr); err != nil {
		return nil, err
	}
	go func() { _ = answer(reports[0], &d.alarms) }() // if that fails, no alarm is seen
	slot, err := d.rack.start(addr, orders[1], reports[1])
	return &card{slot, addr, rpc.NewClient(orders[0])}, err
}

func socketPair() ([2]*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return [2]*os.File{}, err
	}
	return [2]*os.File{os.NewFile(uintptr(fds[0]), "demo"), os.NewFile(uintptr(fds[1]), "card")}, nil
}

// ask calls a method of the card's agent.
func (c *card) ask(ctx context.Context, method string, argument, result any) error {
	select {
	case call := <-c.agent.Go(service+"."+method, argument, result, nil).Done:
		if call.Error != nil {
			return fmt.Errorf("%v: %w", c.addr, call.Error)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
