package lab

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts cmd inside the card's namespace, confined to the given CPUs if
// there are any. The caller waits for it as usual. It is killed when the
// chassis closes or this process dies.
func (c *Card) Start(cmd *exec.Cmd, cpus ...int) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	result := make(chan error)
	c.chassis.launches <- func() {
		err := c.Do(func() error { return onCPUs(cpus, cmd.Start) })
		if cmd.Process != nil {
			c.chassis.children = append(c.chassis.children, cmd.Process)
		}
		result <- err
	}
	if err := <-result; err != nil {
		return fmt.Errorf("lab: start %s on card %d: %w", cmd.Path, c.index, err)
	}
	return nil
}

// launch starts every child from one thread that it keeps alive: the kernel
// sends the death signal when the parent thread ends, not the process.
func (c *Chassis) launch() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for start := range c.launches {
		start()
	}
}

// onCPUs calls f with the thread, which must be locked, confined to cpus.
func onCPUs(cpus []int, f func() error) error {
	if len(cpus) == 0 {
		return f()
	}
	var before, during unix.CPUSet
	for _, cpu := range cpus {
		during.Set(cpu)
	}
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return err
	}
	if err := unix.SchedSetaffinity(0, &during); err != nil {
		return fmt.Errorf("pin to CPUs %v: %w", cpus, err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &before) }() // it was valid a moment ago
	return f()
}
