package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/lab"
)

// A Journal is one pipe that many processes write to, and a checker that follows
// it. Each write is atomic, so the journal has one order, and a process that is
// killed takes nothing back. An entry that the checker refuses, or the end of a
// process that was not killed, fails the test at its next wait.
type Journal[Checker any] struct {
	// Patience bounds each wait.
	Patience time.Duration

	t      testing.TB
	writer *os.File
	broken context.Context
	fail   context.CancelCauseFunc

	mu      sync.Mutex
	checker Checker
}

// NewJournal has the checker take every entry that read finds, until the test ends.
func NewJournal[Checker, Entry any](t testing.TB, checker Checker, take func(Checker, Entry) error, read func(*bufio.Reader) (Entry, error)) *Journal[Checker] {
	t.Helper()
	reader, writer, err := os.Pipe()
	Must(t, err)
	j := &Journal[Checker]{Patience: Patience, t: t, writer: writer, checker: checker}
	j.broken, j.fail = context.WithCancelCause(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		for entries := bufio.NewReader(reader); ; {
			entry, err := read(entries)
			if errors.Is(err, io.EOF) {
				return
			} else if err == nil {
				j.With(func(k Checker) { err = take(k, entry) })
			}
			if err != nil {
				j.fail(fmt.Errorf("%s: %+v: %w", time.Now().Format(time.StampMilli), entry, err))
			}
		}
	})
	t.Cleanup(func() {
		Must(t, writer.Close())
		following.Wait()
		Must(t, reader.Close())
	})
	return j
}

// JSONLine reads an entry that is a line of JSON.
func JSONLine[Entry any](r *bufio.Reader) (entry Entry, err error) {
	line, err := r.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &entry)
	}
	return entry, err
}

// Self returns a command that runs the test's own program again.
func Self(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1")
	return cmd
}

// Launch starts a command on a card, to write to the journal until it is killed.
func (j *Journal[Checker]) Launch(card *lab.Card, cmd *exec.Cmd) *Process {
	j.t.Helper()
	cmd.Stdout = j.writer
	return j.watch(LaunchOn(j.t, card, cmd))
}

// Start is Launch for a command that needs no card's interfaces.
func (j *Journal[Checker]) Start(cmd *exec.Cmd) *Process {
	j.t.Helper()
	cmd.Stdout = j.writer
	return j.watch(Launch(j.t, cmd))
}

func (j *Journal[Checker]) watch(p *Process) *Process {
	go func() {
		if <-p.exited; !p.killed.Load() {
			j.fail(fmt.Errorf("%v ended: %v", p, p.cmd.ProcessState))
		}
	}()
	return p
}

// With calls f between two entries.
func (j *Journal[Checker]) With(f func(Checker)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f(j.checker)
}

// Until waits for a condition, which says what is still wrong.
func (j *Journal[Checker]) Until(condition func() error) {
	j.t.Helper()
	var wrong error
	poll(j.Patience, func() bool {
		wrong = condition()
		return wrong == nil || j.broken.Err() != nil
	})
	if Must(j.t, context.Cause(j.broken)); wrong != nil {
		j.t.Fatalf("after %v: %v", j.Patience, wrong)
	}
}

// Await is Until for a condition of the checker.
func (j *Journal[Checker]) Await(condition func(Checker) error) {
	j.t.Helper()
	j.Until(func() (wrong error) {
		j.With(func(k Checker) { wrong = condition(k) })
		return wrong
	})
}
