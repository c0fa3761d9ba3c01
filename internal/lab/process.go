package lab

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts cmd inside the card's namespace, confined to the given CPUs if
// there are any. The caller waits for it as usual. It is killed when the
// chassis closes or this process dies.
func (c *Card) Start(cmd *exec.Cmd, cpus ...int) error {
	if err := c.chassis.launcher.launch(c.namespace, cmd, cpus); err != nil {
		return fmt.Errorf("lab: start %s on card %d: %w", cmd.Path, c.index, err)
	}
	return nil
}

// A launcher starts every child from one thread that it keeps alive: the
// kernel sends the death signal when the parent thread ends, not the process.
type launcher struct {
	jobs     chan func()
	finished chan struct{}
	children []*os.Process // used on the launcher's thread only
}

func newLauncher() *launcher {
	l := &launcher{jobs: make(chan func()), finished: make(chan struct{})}
	go l.run()
	return l
}

func (l *launcher) run() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(l.finished)
	for job := range l.jobs {
		job()
	}
	for _, child := range l.children {
		_ = child.Kill() // fails only for one that has ended
	}
}

func (l *launcher) close() {
	close(l.jobs)
	<-l.finished
}

func (l *launcher) launch(ns *namespace, cmd *exec.Cmd, cpus []int) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	result := make(chan error)
	l.jobs <- func() {
		err := ns.do(func() error { return onCPUs(cpus, cmd.Start) })
		if cmd.Process != nil {
			l.children = append(l.children, cmd.Process)
		}
		result <- err
	}
	return <-result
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
