package demo

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/midplanetest"
)

// A rack is where the cards run.
type rack interface {
	// start runs an agent, and gives it the sockets.
	start(addr midplane.Addr, orders, reports *os.File) (slot, error)
	close() error
}

// A slot is a card's place in a rack.
type slot struct {
	interfaces []string
	crash      func() error // stops the card with no warning
}

// A kernelRack runs each card as a process in its own network namespace.
type kernelRack struct {
	*Options
	chassis   *lab.Chassis
	processes []*exec.Cmd
}

func (r *kernelRack) start(_ midplane.Addr, orders, reports *os.File) (slot, error) {
	card, cmd := r.chassis.Cards[len(r.processes)], r.CardCommand()
	r.processes = append(r.processes, cmd)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = orders, reports, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the demo, which ends the cards
	err := errors.Join(card.Cables[0].SetLoss(r.Loss), card.Start(cmd), orders.Close(), reports.Close())
	return slot{[]string{card.Cables[0].Interface()}, cmd.Process.Kill}, err
}

func (r *kernelRack) close() error {
	err := r.chassis.Close()
	for _, cmd := range r.processes {
		_ = cmd.Wait() // each was killed
	}
	return err
}

// A memoryRack runs each card as goroutines, on the in-memory chassis.
type memoryRack struct {
	chassis *midplanetest.Chassis
	stops   []context.CancelFunc
	agents  sync.WaitGroup
}

func (r *memoryRack) start(addr midplane.Addr, orders, reports *os.File) (slot, error) {
	ctx, stop := context.WithCancel(context.Background())
	r.stops = append(r.stops, stop)
	r.agents.Go(func() { _ = serve(ctx, r.chassis.Open, orders, reports) }) // if that fails, no order is answered
	return slot{crash: func() error {
		r.chassis.Crash(addr)
		return reports.Close()
	}}, nil
}

func (r *memoryRack) close() error {
	for _, stop := range r.stops {
		stop()
	}
	r.agents.Wait()
	return r.chassis.Close()
}
