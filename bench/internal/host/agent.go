// Package host runs workers, on a card of the lab or on another machine. Both
// are reached through the same calls to an agent, so a trial need not know which.
package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// An Agent runs one worker at a time on one station. Its exported methods are
// what a [Host] calls through net/rpc.
type Agent struct {
	station  workload.Station
	programs *system.Programs
	launch   func(cmd *exec.Cmd, cpus ...int) error
	worker   atomic.Pointer[worker] // between Start and Stop
}

// None stands for no argument or no reply.
type None struct{}

// An Order is a job, and the CPUs to confine it to.
type Order struct {
	Job  workload.Job
	CPUs []int
}

// An Outcome is a worker's report, and what it used after "go".
type Outcome struct {
	workload.Report
	CPU time.Duration // with its children's
	// These are of the children alone.
	DaemonCPU      time.Duration
	DaemonResident uint64 // bytes, at the end
	// The most that has been resident, of the worker and of its children.
	Peak, DaemonPeak uint64
}

// Station describes the agent's interface.
func (a *Agent) Station(_ None, station *workload.Station) error {
	*station = a.station
	return nil
}

// Prepare makes a system ready to run.
func (a *Agent) Prepare(name string, _ *None) error {
	s, err := system.Named(name)
	if err != nil {
		return err
	}
	return a.programs.Prepare(s)
}

// Start starts a worker. The calls below need one.
func (a *Agent) Start(order Order, _ *None) (err error) {
	// Aeron's files are shared memory, which must not be backed by a disk.
	if order.Job.Directory, err = os.MkdirTemp("/dev/shm", "midplane-bench"); err != nil {
		return err
	}
	w, err := a.start(order)
	if err != nil {
		return errors.Join(err, os.Remove(order.Job.Directory))
	}
	a.worker.Store(w)
	return nil
}

var errNoWorker = errors.New("no worker is running")

// Await returns once the worker has said a word.
func (a *Agent) Await(word string, _ *None) error {
	w := a.worker.Load()
	if w == nil {
		return errNoWorker
	}
	said, err := w.readUntil(word)
	switch {
	case err == nil && !said:
		return fmt.Errorf("the worker ended before it was %s", word)
	case err == nil && word == workload.Ready: // the search would delay the start
		m := *w.meter.Load()
		m.children, err = childrenOf(w.cmd.Process.Pid)
		w.meter.Store(&m)
	}
	return err
}

// Tell says a word to the worker.
func (a *Agent) Tell(word string, _ *None) error {
	w := a.worker.Load()
	if w == nil {
		return errNoWorker
	}
	if word == workload.Go {
		w.meter.Store(w.meter.Load().started())
	}
	_, err := fmt.Fprintln(w.commands, word)
	return err
}

// Kill ends the worker and its children without warning.
func (a *Agent) Kill(None, *None) error {
	w := a.worker.Load()
	if w == nil {
		return errNoWorker
	}
	return w.kill()
}

// Peek returns the outcome so far.
func (a *Agent) Peek(_ None, outcome *Outcome) error {
	w := a.worker.Load()
	if w == nil {
		return errNoWorker
	}
	w.meter.Load().read(outcome)
	w.mu.Lock()
	defer w.mu.Unlock()
	outcome.Report = w.report
	return nil
}

// Stop kills the worker, and returns all that it had reported.
func (a *Agent) Stop(_ None, outcome *Outcome) error {
	w := a.worker.Swap(nil)
	if w == nil {
		return errNoWorker
	}
	w.meter.Load().read(outcome)
	killErr := w.kill()
	_, readErr := w.readUntil("")
	_ = w.cmd.Wait() // says only that it was killed
	outcome.Report = w.report
	return errors.Join(killErr, readErr, w.output.Close(), os.RemoveAll(w.directory))
}

type worker struct {
	cmd       *exec.Cmd
	directory string
	commands  io.Writer
	output    *os.File
	meter     atomic.Pointer[meter]

	mu     sync.Mutex // Stop may overtake Await
	lines  *bufio.Scanner
	report workload.Report
}

func (a *Agent) start(order Order) (*worker, error) {
	cmd, err := a.programs.Command(order.Job)
	if err != nil {
		return nil, err
	}
	commands, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, workerEnd, err := quietPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = workerEnd, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := errors.Join(a.launch(cmd, order.CPUs...), workerEnd.Close()); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	w := &worker{cmd: cmd, directory: order.Job.Directory, commands: commands, output: output, lines: bufio.NewScanner(output)}
	w.meter.Store(&meter{worker: processes{cmd.Process.Pid}})
	return w, nil
}

// quietPipe returns a pipe that holds a whole trial's output and is unknown to
// Go's poller, so that writing to it wakes nobody.
func quietPipe() (r, w *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	r, w = os.NewFile(uintptr(ends[0]), "worker output"), os.NewFile(uintptr(ends[1]), "worker output")
	if _, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1<<20); err != nil {
		return nil, nil, errors.Join(err, r.Close(), w.Close())
	}
	return r, w, nil
}

// readUntil adds lines to the report, until the word or the end of the output.
func (w *worker) readUntil(word string) (said bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.lines.Scan() {
		switch line := w.lines.Text(); line {
		case word:
			return true, nil
		case workload.Ready, workload.Done:
		default:
			if err := w.report.Add(line); err != nil {
				return false, err
			}
		}
	}
	return false, w.lines.Err()
}

func (w *worker) kill() error { return unix.Kill(-w.cmd.Process.Pid, unix.SIGKILL) }
