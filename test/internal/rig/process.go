package rig

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/lab"
)

// A Transcript collects a process's output while tests read it.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *Transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// A Process is one run of a program. It ends with its test at the latest.
type Process struct {
	PID   int
	Stdin io.WriteCloser
	// Each stays empty if the command sends that output elsewhere.
	Stdout, Stderr Transcript

	t      testing.TB
	cmd    *exec.Cmd
	killed atomic.Bool
	exited chan struct{}
}

// Start starts midplanectl.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	return Launch(t, exec.Command(Midplanectl(t), args...))
}

// Launch starts any command.
func Launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return launch(t, cmd, cmd.Start)
}

// LaunchOn starts a command in a card's network namespace.
func LaunchOn(t testing.TB, card *lab.Card, cmd *exec.Cmd) *Process {
	t.Helper()
	return launch(t, cmd, func() error { return card.Start(cmd) })
}

func launch(t testing.TB, cmd *exec.Cmd, start func() error) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	var err error
	p.Stdin, err = cmd.StdinPipe()
	Must(t, err)
	Must(t, start())
	p.PID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // the status is in cmd
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.Kill(); t.Failed() && p.Stderr.String() != "" {
			t.Logf("%v said:\n%s", p, &p.Stderr)
		}
	})
	return p
}

// String returns the command, without the folders of its paths.
func (p *Process) String() string {
	words := slices.Clone(p.cmd.Args)
	for i, word := range words {
		if filepath.IsAbs(word) {
			words[i] = filepath.Base(word)
		}
	}
	return fmt.Sprintf("%.300s", strings.Join(words, " "))
}

// Input gives the process all of its input.
func (p *Process) Input(text string) *Process {
	go func() {
		_, _ = io.WriteString(p.Stdin, text) // the exit status says if it was not read
		_ = p.Stdin.Close()
	}()
	return p
}

// Tell gives the process one line of input.
func (p *Process) Tell(line string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.Stdin, line)
	Must(p.t, err)
}

// Feed writes numbered lines to the process without end, so that a fault meets
// messages in flight. Finish ends the input, and returns the last number.
func (p *Process) Feed() (finish func() int) {
	const burst = 50
	stop, last := make(chan struct{}), make(chan int, 1)
	go func() {
		sent := 0
		defer func() { _ = p.Stdin.Close(); last <- sent }()
		for {
			if _, err := io.WriteString(p.Stdin, Numbers(sent+1, sent+burst)); err != nil {
				return
			}
			sent += burst
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	return func() int {
		close(stop)
		return <-last
	}
}

// Signal signals the process, which must be running.
func (p *Process) Signal(signal syscall.Signal) *Process {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(signal))
	return p
}

// Kill returns once the process is gone.
func (p *Process) Kill() {
	p.killed.Store(true)
	_ = p.cmd.Process.Kill() // fails only for one that has ended
	<-p.exited
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%v is still running", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Exits checks the exit status and what is on standard error, and returns
// standard output.
func (p *Process) Exits(status int, complaints ...string) string {
	p.t.Helper()
	if got := p.Wait(); got != status {
		p.t.Fatalf("%v exited %d, want %d; its output begins:\n%.2000s", p, got, status, &p.Stdout)
	}
	Contains(p.t, p.Stderr.String(), complaints...)
	return p.Stdout.String()
}

// AwaitLines waits until standard output has that many lines.
func (p *Process) AwaitLines(count int) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%d lines from %v", count, p), func() bool { return p.lines() >= count })
}

// Flows waits until many more lines have come out of the process.
func (p *Process) Flows() {
	p.t.Helper()
	p.AwaitLines(p.lines() + 1000)
}

func (p *Process) lines() int { return strings.Count(p.Stdout.String(), "\n") }

// AwaitComplaint waits until standard error has the text.
func (p *Process) AwaitComplaint(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%q from %v", text, p), func() bool { return strings.Contains(p.Stderr.String(), text) })
}
