package packaging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

const (
	nobody   = 65534
	patience = time.Minute
)

var capabilityByName = map[string]uintptr{
	"CAP_BPF": unix.CAP_BPF, "CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_NET_RAW": unix.CAP_NET_RAW, "CAP_IPC_LOCK": unix.CAP_IPC_LOCK,
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// setting returns the words of one of the unit's settings.
func setting(t *testing.T, name string) []string {
	t.Helper()
	for line := range strings.Lines(read(t, "midplane.service")) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.Fields(value)
		}
	}
	t.Fatalf("the unit has no %s", name)
	return nil
}

// openDir returns a directory that any user can reach.
func openDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	return dir
}

func TestUnit(t *testing.T) {
	chassis := testenv.Chassis(t, lab.Config{Cards: 2})
	binary := filepath.Join(openDir(t), "midplanectl")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../ctl/midplanectl").CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, output)
	}
	names := setting(t, "AmbientCapabilities")
	if bounds := setting(t, "CapabilityBoundingSet"); !slices.Equal(names, bounds) {
		t.Errorf("the unit grants %v, and bounds them by %v", names, bounds)
	}
	var capabilities []uintptr
	var mask uint64
	for _, name := range names {
		capability, ok := capabilityByName[name]
		if !ok {
			t.Fatalf("the unit grants %s, which the daemon is not known to need", name)
		}
		capabilities, mask = append(capabilities, capability), mask|1<<capability
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	key := midplane.NewKey()
	var nodes []*midplane.Node
	for i, card := range chassis.Cards {
		d := newDaemon(t, binary, fmt.Sprintf("1.%d.1", i+1), key, capabilities)
		nodes = append(nodes, d.start(ctx, t, card))
		status := read(t, fmt.Sprintf("/proc/%d/status", d.Process.Pid))
		for _, want := range []string{fmt.Sprintf("Uid:\t%d\t%[1]d\t", nobody), fmt.Sprintf("CapPrm:\t%016x\n", mask)} {
			if !strings.Contains(status, want) {
				t.Errorf("no %q in the daemon's status:\n%s", want, status)
			}
		}
	}

	receiver, err := nodes[1].Subscribe("news")
	must(t, err)
	group, err := nodes[0].NewGroup("news", []midplane.Addr{nodes[1].Addr()})
	must(t, err)
	must(t, group.Send(ctx, []byte("hello")))
	for m, err := range receiver.Messages(ctx) {
		if must(t, err); string(m.Data) != "hello" {
			t.Errorf("received %q", m.Data)
		}
		must(t, receiver.Ack(m))
		break
	}
	must(t, group.Flush(ctx))
}

// A daemon runs the unit's command on the sample configuration.
type daemon struct {
	*exec.Cmd
	socket string
}

func newDaemon(t *testing.T, binary, addr string, key midplane.Key, capabilities []uintptr) daemon {
	t.Helper()
	dir := openDir(t)
	keyFile, socket := filepath.Join(dir, "chassis.key"), filepath.Join(dir, "midplane.sock")
	config := strings.NewReplacer(`#iface = ["eth1"]`, `iface = ["eth0"]`, `#addr = "1.2.1"`, fmt.Sprintf("addr = %q", addr)).Replace(read(t, "midplane.toml"))
	must(t, errors.Join(os.WriteFile(filepath.Join(dir, "midplane.toml"), []byte(config), 0o644), midplane.WriteKeyFile(keyFile, key),
		os.Chown(keyFile, nobody, nobody), os.Chown(dir, nobody, nobody)))

	args := slices.Concat(setting(t, "ExecStart")[1:], []string{"--socket", socket, "--link-tolerance=5s"})
	for i := range args {
		args[i] = strings.Replace(args[i], "/etc/midplane", dir, 1)
	}
	cmd := exec.Command(binary, args...)
	cmd.Stderr = t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: capabilities}
	return daemon{cmd, socket}
}

func (d daemon) start(ctx context.Context, t *testing.T, card *lab.Card) *midplane.Node {
	t.Helper()
	must(t, card.Start(d.Cmd))
	t.Cleanup(func() { must(t, errors.Join(d.Process.Signal(syscall.SIGTERM), d.Wait())) })
	for ; ; time.Sleep(20 * time.Millisecond) {
		node, err := midplane.Dial(d.socket)
		if err == nil {
			t.Cleanup(func() { must(t, node.Close()) })
			return node
		}
		if ctx.Err() != nil {
			t.Fatal(err)
		}
	}
}
