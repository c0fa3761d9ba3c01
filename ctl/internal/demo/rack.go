package demo

import (
	"errors"
	"io"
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
	// start runs an agent, whose reports end when it does.
	start(addr midplane.Addr) (orders io.Writer, reports io.Reader, err error)
	// crash stops a card with no warning.
	crash(addr midplane.Addr) error
	close() error
}

// A kernelRack runs each card as a process in its own network namespace.
type kernelRack struct {
	chassis   *lab.Chassis
	key       midplane.Key
	loss      float64
	command   func() *exec.Cmd
	processes map[midplane.Addr]*exec.Cmd
}

func newKernelRack(cards int, loss float64, command func() *exec.Cmd) (rack, error) {
	chassis, err := lab.New(lab.Config{Cards: cards})
	if err != nil {
		return nil, err
	}
	return &kernelRack{chassis: chassis, key: midplane.NewKey(), loss: loss, command: command, processes: map[midplane.Addr]*exec.Cmd{}}, nil
}

func (r *kernelRack) start(addr midplane.Addr) (io.Writer, io.Reader, error) {
	slot := r.chassis.Cards[len(r.processes)]
	cmd := r.command()
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the demo, which ends the cards
	orders, ordersErr := cmd.StdinPipe()
	reports, reportsErr := cmd.StdoutPipe()
	if err := errors.Join(ordersErr, reportsErr, slot.Cables[0].SetLoss(r.loss)); err != nil {
		return nil, nil, err
	}
	if err := slot.Start(cmd); err != nil {
		return nil, nil, err
	}
	r.processes[addr] = cmd
	return orders, reports, writeIdentity(orders, identity{Addr: addr, Interface: slot.Cables[0].Interface(), Key: r.key})
}

func (r *kernelRack) crash(addr midplane.Addr) error { return r.processes[addr].Process.Kill() }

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
	unplug  map[midplane.Addr]func()
	agents  sync.WaitGroup
}

func newMemoryRack(loss float64) rack {
	chassis := midplanetest.New()
	chassis.SetFaults(midplanetest.Faults{Loss: loss})
	return &memoryRack{chassis: chassis, unplug: map[midplane.Addr]func(){}}
}

func (r *memoryRack) start(addr midplane.Addr) (io.Writer, io.Reader, error) {
	node, err := r.chassis.Open(midplane.Config{Addr: addr})
	if err != nil {
		return nil, nil, err
	}
	fromDemo, orders := io.Pipe()
	reports, toDemo := io.Pipe()
	r.unplug[addr] = func() { _, _ = orders.Close(), toDemo.Close() }
	r.agents.Go(func() { toDemo.CloseWithError(serve(node, fromDemo, toDemo)) })
	return orders, reports, nil
}

func (r *memoryRack) crash(addr midplane.Addr) error {
	r.chassis.Crash(addr)
	r.unplug[addr]()
	return nil
}

func (r *memoryRack) close() error {
	for _, unplug := range r.unplug {
		unplug()
	}
	r.agents.Wait()
	return r.chassis.Close()
}
