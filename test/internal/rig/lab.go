package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/testenv"
)

// Patient are the daemon's flags that keep a busy machine's pauses from breaking links.
var Patient = []string{"--link-tolerance=3s", "--hang-timeout=3s", "--switchover-timeout=10s"}

// A Lab is a chassis that midplanectl holds. Its cards go by their addresses.
type Lab struct {
	T   testing.TB
	Dir string
	// Programs has the midplanectl of each card that does not use the checkout's.
	Programs map[string]string
}

// NewLab runs lab up with these flags, and takes the lab down when the test ends.
func NewLab(t testing.TB, cards string, flags ...string) *Lab {
	t.Helper()
	testenv.RequireRoot(t)
	l := &Lab{T: t, Dir: TempDir(t), Programs: map[string]string{}}
	if !slices.Contains(flags, "--") {
		flags = append(flags, "--")
	}
	flags = slices.Insert(flags, slices.Index(flags, "--")+1, Patient...) // so that the test's own override them
	cmd := l.Command(slices.Concat([]string{"up", "--foreground", "--cards", cards}, flags)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	holder := Launch(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			for card := range strings.SplitSeq(cards, ",") {
				t.Logf("the log of %s:\n%s", card, l.Log(card))
			}
		}
		holder.Signal(syscall.SIGINT).Exits(0)
	})
	holder.AwaitComplaint("midplanectl:")
	if !strings.Contains(holder.Stderr.String(), "the lab is up") {
		t.Fatal("the lab did not come up")
	}
	return l
}

// Within returns the lab for a subtest, which ends the processes that it starts.
func (l *Lab) Within(t testing.TB) *Lab { return &Lab{T: t, Dir: l.Dir, Programs: l.Programs} }

// Command returns midplanectl lab with these arguments.
func (l *Lab) Command(args ...string) *exec.Cmd {
	l.T.Helper()
	return exec.Command(Midplanectl(l.T), append([]string{"lab", "--dir", l.Dir}, args...)...)
}

// Do runs midplanectl lab to its successful end.
func (l *Lab) Do(args ...string) string {
	l.T.Helper()
	return Launch(l.T, l.Command(args...)).Exits(0)
}

// Exec starts any command on a card.
func (l *Lab) Exec(card string, command ...string) *Process {
	l.T.Helper()
	return Launch(l.T, l.Command(append([]string{"exec", card, "--"}, command...)...))
}

// On starts a card's midplanectl on it.
func (l *Lab) On(card string, args ...string) *Process {
	l.T.Helper()
	program, ok := l.Programs[card]
	if !ok {
		program = "midplanectl"
	}
	return l.Exec(card, append([]string{program}, args...)...)
}

// Daemon starts a daemon on a card that has none.
func (l *Lab) Daemon(card string, flags ...string) *Process {
	l.T.Helper()
	return l.On(card, slices.Concat([]string{"run", "--config", l.Path(card + ".toml")}, Patient, flags)...)
}

// Receive starts sub, recv or answer, and waits until the daemon knows of it.
func (l *Lab) Receive(card string, args ...string) *Process {
	l.T.Helper()
	p := l.On(card, args...)
	Eventually(l.T, "a receiver on "+card, func() bool {
		return slices.ContainsFunc(Report[[]inspect.Client](l, card, "clients"), func(client inspect.Client) bool {
			return client.PID == p.PID && len(client.Handles) > 0
		})
	})
	return p
}

// Report returns what a command on a card prints with --json.
func Report[T any](l *Lab, card, command string) (value T) {
	l.T.Helper()
	Must(l.T, json.Unmarshal([]byte(l.On(card, command, "--json").Exits(0)), &value))
	return value
}

// AwaitRole waits until a card has the role.
func (l *Lab) AwaitRole(card, role string) {
	l.T.Helper()
	Eventually(l.T, card+" to be "+role, func() bool { return l.On(card, "role").Exits(0) == role+"\n" })
}

// AwaitName waits until a card's directory has the name that many times.
func (l *Lab) AwaitName(card, name string, count int) {
	l.T.Helper()
	Eventually(l.T, fmt.Sprintf("%s to list %q %d times", card, name, count), func() bool {
		return len(slices.DeleteFunc(Report[[]inspect.Name](l, card, "names"), func(n inspect.Name) bool { return n.Name != name })) == count
	})
}

// Path returns the path of a file in the lab's directory.
func (l *Lab) Path(name string) string { return filepath.Join(l.Dir, name) }

// Socket returns the path of a card's socket.
func (l *Lab) Socket(card string) string { return l.Path(card + ".sock") }

// Log returns the log of the daemons that the lab has started on a card.
func (l *Lab) Log(card string) string {
	text, _ := os.ReadFile(l.Path(card + ".log")) // there is none in a bare lab
	return string(text)
}
