package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestDemoOverAFXDP(t *testing.T) {
	testenv.RequireRoot(t)
	rig.Contains(t, rig.Start(t, "demo", "--routes", "200000").Exits(0), "transport: AF_XDP (", "1.4.1  got  200000 changes", "planned switchover", "kill -9",
		"1.4.1  got     100 changes  has 200000 routes", "Nothing was lost")
}

func TestDemoWithoutPrivileges(t *testing.T) {
	rig.Contains(t, rig.Launch(t, rig.Unprivileged(t, "demo", "--routes", "10000")).Exits(0), "transport: memory", "run as root", "Nothing was lost")
}

func TestInterruptedDemoLeavesNoProcess(t *testing.T) {
	testenv.RequireRoot(t)
	dir := rig.TempDir(t)
	cmd := exec.Command(rig.Midplanectl(t), "demo", "--routes", "10000000")
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	daemons := func() (count int) { // each names its file on its command line
		paths, _ := filepath.Glob("/proc/*/cmdline")
		for _, path := range paths {
			if line, _ := os.ReadFile(path); strings.Contains(string(line), dir+"/") {
				count++
			}
		}
		return count
	}
	demo := rig.Launch(t, cmd)
	demo.AwaitComplaint("%")
	during := daemons()
	demo.Signal(syscall.SIGINT).Exits(1, "interrupt")
	if files, err := os.ReadDir(dir); during != 4 || daemons() != 0 || len(files) != 0 || err != nil {
		t.Errorf("%d of %d daemons are left, and the files %v (%v)", daemons(), during, files, err)
	}
}

func TestWrongUseExitsTwo(t *testing.T) {
	t.Parallel()
	nowhere := filepath.Join(t.TempDir(), "none")
	for line, complaint := range map[string]string{
		"":                                 "name a command",
		"statsu":                           "did you mean status",
		"status extra":                     "unexpected argument",
		"status --verbose":                 "unknown flag",
		"status --card 1.2.1 --all":        "not both",
		"events --card any":                "only for send and call",
		"doctor --card x":                  `"x"`,
		"streams --all --timeout 0":        "more than 0",
		"lab add 1.4":                      "its own address",
		"keygen":                           "too few arguments",
		"config chekc":                     "did you mean check",
		"run":                              "--iface, --addr and --key",
		"run --addr 1.1":                   "1.1.1",
		"run --link-tolerance 5":           "with its unit",
		"run --vlan 5000":                  "4094",
		"pub fib --members=":               "--members",
		"pub fib --members any":            "only for send and call",
		"ping any":                         "only for send and call",
		"lab kill any":                     "only for send and call",
		"lab up --cards any":               "only for send and call",
		"run --addr any":                   "1.2.1",
		"send any a --datagram":            "datagrams cannot go",
		"sub fib --instance":               "unknown flag",
		"answer --group --instance a true": "instance",
		"table watch fib":                  "--owner 1.1",
		"table dump fib --owner 1.1.2":     "logical node, such as 1.1",
		"table status fib --owner any":     "only for send and call",
		"table status fib --timeout 0":     "more than 0",
		"demo --routes 10000001":           "from 1 to 10000000",
		"names a b":                        "unexpected argument",
		"pub fib --members 1.2.1,x":        `"x"`,
		"sub fib --count -1":               "--count",
		"sub fib --format xml":             "lines, length or raw",
		"send one alarms":                  `"one"`,
		"ask health --members=":            "--members",
		"call 1.1 a --timeout 0":           "more than 0",
		"send 1.1 a --timeout -1s":         "--timeout cannot be negative",
		"capture --duration -1s":           "--duration cannot be negative",
		"send 1.1 a --hold-time 0":         "more than 0",
		"pub a --stall-time 0":             "more than 0",
		"answer a /no/such/program":        "no such file",
		"role suspended":                   "active or standby",
		"evict me":                         "no process id",
		"lab fault 1.1.1 loss 5":           "percent sign",
		"lab up --cards 1.1.1,1.1.1":       "its own address",
	} {
		cmd := exec.Command(rig.Midplanectl(t), strings.Fields(line)...)
		cmd.Env = append(os.Environ(), "MIDPLANE_SOCKET="+nowhere, "MIDPLANE_LAB="+nowhere)
		rig.Same(t, rig.Launch(t, cmd).Exits(2, complaint, "--help"), "")
	}
}

func TestKeygenAndConfigCheck(t *testing.T) {
	t.Parallel()
	dir := rig.TempDir(t)
	key, file := filepath.Join(dir, "chassis.key"), filepath.Join(dir, "midplane.toml")
	rig.Start(t, "keygen", key).Exits(0)
	rig.Start(t, "keygen", key).Exits(1, "never overwritten")
	rig.Must(t, os.WriteFile(file, []byte("iface = 'eth0'\naddr = '1.2.1'\nkey = 'chassis.key'\n"), 0o600))
	rig.Contains(t, rig.Start(t, "config", "check", file).Exits(0), "ok: 1.2.1")
	rig.Must(t, os.Chmod(key, 0o640))
	rig.Start(t, "config", "check", file).Exits(1, "line 3", "chmod 600")
	rig.Contains(t, rig.Start(t, "version").Exits(0), "wire format 1")
}
