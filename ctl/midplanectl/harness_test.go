package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/lab/labtest"
)

// patience is how long any one step may take on a busy machine.
const patience = 60 * time.Second

var binary string

func TestMain(m *testing.M) {
	if err := withBinary(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withBinary(m *testing.M) error {
	dir, err := os.MkdirTemp("", "midplanectl")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "midplanectl")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, output)
	}
	if err := os.Chmod(dir, 0o755); err != nil { // for the tests that drop their privileges
		return err
	}
	m.Run()
	return nil
}

// A transcript collects a process's output while tests read it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// A process is one run of the binary. It ends with its test at the latest.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr transcript
	exited         chan struct{}
}

func start(t *testing.T, args ...string) *process {
	t.Helper()
	return launch(t, exec.Command(binary, args...))
}

// startUnprivileged runs the binary as nobody, if the test is root.
func startUnprivileged(t *testing.T, args ...string) *process {
	t.Helper()
	cmd := exec.Command(binary, args...)
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return launch(t, cmd)
}

const nobody = 65534

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	var err error
	p.stdin, err = cmd.StdinPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // exit checks the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.exited
		if t.Failed() && p.stderr.String() != "" {
			t.Logf("%v said:\n%s", cmd.Args[1:], &p.stderr)
		}
	})
	return p
}

// input gives the process all of its input.
func (p *process) input(text string) *process {
	go func() {
		_, _ = io.WriteString(p.stdin, text) // the exit status says if it was not read
		_ = p.stdin.Close()
	}()
	return p
}

func (p *process) signal(signal syscall.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
	return p
}

func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v is still running", p.cmd.Args[1:])
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits checks the exit status and what is on standard error, and returns
// standard output.
func (p *process) exits(status int, complaints ...string) string {
	p.t.Helper()
	if got := p.wait(); got != status {
		p.t.Fatalf("%v exited %d, want %d; its output begins:\n%.2000s", p.cmd.Args[1:], got, status, &p.stdout)
	}
	contains(p.t, p.stderr.String(), complaints...)
	return p.stdout.String()
}

func (p *process) awaitLines(count int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%d lines from %v", count, p.cmd.Args[1:]), func() bool { return strings.Count(p.stdout.String(), "\n") >= count })
}

func (p *process) awaitComplaint(text string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%q from %v", text, p.cmd.Args[1:]), func() bool { return strings.Contains(p.stderr.String(), text) })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.4000s", part, text)
		}
	}
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("got %d bytes, want %d; from byte %d got %.40q, want %.40q", len(got), len(want), at, got[at:], want[at:])
}

// numbers returns the lines from first to last.
func numbers(first, last int) string {
	var b strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintln(&b, n)
	}
	return b.String()
}

// shortTempDir leaves room in a socket's path, which a test's name would not.
func shortTempDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(binary), "") //nolint:usetesting // see above; it goes with the binary
	must(t, errors.Join(err, os.Chmod(dir, 0o755)))
	return dir
}

// A chassis is a lab that midplanectl holds.
type chassis struct {
	t   *testing.T
	dir string
}

// patient keeps a busy machine's pauses from breaking links.
var patient = []string{"--link-tolerance=3s", "--hang-timeout=3s", "--switchover-timeout=10s"}

func newChassis(t *testing.T, cards string, flags ...string) *chassis {
	t.Helper()
	labtest.Require(t)
	t.Parallel()
	c := &chassis{t: t, dir: shortTempDir(t)}
	if !slices.Contains(flags, "--") {
		flags = append(flags, "--")
	}
	cmd := exec.Command(binary, slices.Concat([]string{"lab", "up", "--foreground", "--dir", c.dir, "--cards", cards}, flags, patient)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	holder := launch(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			for card := range strings.SplitSeq(cards, ",") {
				t.Logf("the log of %s:\n%s", card, c.log(card))
			}
		}
		holder.signal(syscall.SIGINT).exits(0)
	})
	holder.awaitComplaint("midplanectl:")
	contains(t, holder.stderr.String(), "the lab is up")
	return c
}

// lab runs a lab command to its successful end.
func (c *chassis) lab(args ...string) string {
	c.t.Helper()
	return start(c.t, append([]string{"lab", "--dir", c.dir}, args...)...).exits(0)
}

// on starts midplanectl on a card.
func (c *chassis) on(card string, args ...string) *process {
	c.t.Helper()
	return start(c.t, append([]string{"lab", "--dir", c.dir, "exec", card, "--", "midplanectl"}, args...)...)
}

func (c *chassis) path(name string) string { return filepath.Join(c.dir, name) }

func (c *chassis) log(card string) string {
	text, _ := os.ReadFile(c.path(card + ".log")) // there is none in a bare lab
	return string(text)
}

func report[T any](c *chassis, card, command string) (value T) {
	c.t.Helper()
	must(c.t, json.Unmarshal([]byte(c.on(card, command, "--json").exits(0)), &value))
	return value
}

func (c *chassis) awaitRole(card, role string) {
	c.t.Helper()
	eventually(c.t, card+" to be "+role, func() bool { return c.on(card, "role").exits(0) == role+"\n" })
}

// receive starts sub or recv, and waits until the daemon knows of it.
func (c *chassis) receive(card string, args ...string) *process {
	c.t.Helper()
	p := c.on(card, args...)
	eventually(c.t, "a receiver on "+card, func() bool {
		return slices.ContainsFunc(report[[]inspect.Client](c, card, "clients"), func(client inspect.Client) bool {
			return client.PID == p.cmd.Process.Pid && len(client.Handles) > 0
		})
	})
	return p
}

// feed writes numbered lines to a process without end, so that a fault meets
// messages in flight. Finish ends the input, and returns the last number.
func feed(p *process) (finish func() int) {
	const burst = 50
	stop, last := make(chan struct{}), make(chan int, 1)
	go func() {
		sent := 0
		defer func() { _ = p.stdin.Close(); last <- sent }()
		for {
			if _, err := io.WriteString(p.stdin, numbers(sent+1, sent+burst)); err != nil {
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

// flows waits until more messages have come out of a process.
func (p *process) flows() {
	p.t.Helper()
	p.awaitLines(strings.Count(p.stdout.String(), "\n") + 1000)
}
