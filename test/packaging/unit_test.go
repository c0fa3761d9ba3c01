// Package packaging tests the systemd unit and the sample configuration.
package packaging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var capabilityByName = map[string]uintptr{
	"CAP_BPF": unix.CAP_BPF, "CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_NET_RAW": unix.CAP_NET_RAW, "CAP_IPC_LOCK": unix.CAP_IPC_LOCK,
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

// setting returns the words of one of the unit's settings.
func setting(t *testing.T, name string) []string {
	t.Helper()
	for line := range strings.Lines(read(t, "../../packaging/midplane.service")) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.Fields(value)
		}
	}
	t.Fatalf("the unit has no %s", name)
	return nil
}

func TestUnit(t *testing.T) {
	chassis := testenv.Chassis(t, lab.Config{Cards: 2})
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

	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	key := midplane.NewKey()
	var nodes []*midplane.Node
	for i, card := range chassis.Cards {
		daemon, node := startDaemon(t, card, fmt.Sprintf("1.%d.1", i+1), key, capabilities)
		nodes = append(nodes, node)
		status := read(t, fmt.Sprintf("/proc/%d/status", daemon.PID))
		for _, want := range []string{fmt.Sprintf("Uid:\t%d\t%[1]d\t", rig.Nobody), fmt.Sprintf("CapPrm:\t%016x\n", mask)} {
			if !strings.Contains(status, want) {
				t.Errorf("no %q in the daemon's status:\n%s", want, status)
			}
		}
	}

	receiver, err := nodes[1].Subscribe("news")
	rig.Must(t, err)
	group, err := nodes[0].NewGroup("news", []midplane.Addr{nodes[1].Addr()})
	rig.Must(t, err)
	rig.Must(t, group.Send(ctx, []byte("hello")))
	for m, err := range receiver.Messages(ctx) {
		if rig.Must(t, err); string(m.Data) != "hello" {
			t.Errorf("received %q", m.Data)
		}
		rig.Must(t, receiver.Ack(m))
		break
	}
	rig.Must(t, group.Flush(ctx))
}

// startDaemon runs the unit's command on the sample configuration.
func startDaemon(t *testing.T, card *lab.Card, addr string, key midplane.Key, capabilities []uintptr) (*rig.Process, *midplane.Node) {
	t.Helper()
	dir := rig.TempDir(t)
	keyFile, socket := filepath.Join(dir, "chassis.key"), filepath.Join(dir, "midplane.sock")
	config := strings.NewReplacer(`#iface = ["eth1"]`, `iface = ["eth0"]`, `#addr = "1.2.1"`, fmt.Sprintf("addr = %q", addr)).
		Replace(read(t, "../../packaging/midplane.toml"))
	rig.Must(t, errors.Join(os.WriteFile(filepath.Join(dir, "midplane.toml"), []byte(config), 0o644), midplane.WriteKeyFile(keyFile, key),
		os.Chown(keyFile, rig.Nobody, rig.Nobody), os.Chown(dir, rig.Nobody, rig.Nobody)))

	args := slices.Concat(setting(t, "ExecStart")[1:], []string{"--socket", socket, "--link-tolerance=5s"})
	for i := range args {
		args[i] = strings.Replace(args[i], "/etc/midplane", dir, 1)
	}
	cmd := rig.Unprivileged(t, args...)
	cmd.SysProcAttr.AmbientCaps = capabilities
	daemon := rig.LaunchOn(t, card, cmd)
	t.Cleanup(func() { daemon.Signal(syscall.SIGTERM).Exits(0) })
	var node *midplane.Node
	rig.Eventually(t, "the daemon to answer", func() bool {
		var err error
		node, err = midplane.Dial(socket)
		return err == nil
	})
	t.Cleanup(func() { rig.Must(t, node.Close()) })
	return daemon, node
}
