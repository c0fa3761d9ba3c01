package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/midplane-net/midplane/ctl/internal/playground"
	"github.com/midplane-net/midplane/internal/lab/labtest"
)

func (c *chassis) run(card string, flags ...string) *process {
	c.t.Helper()
	return c.on(card, slices.Concat([]string{"run", "--config", c.path(card + ".toml")}, patient, flags)...)
}

// examine runs the doctor where there is no daemon, knowing how seldom the others say hello.
func (c *chassis) examine(card string, flags ...string) *process {
	c.t.Helper()
	return c.on(card, slices.Concat([]string{"doctor", "--config", c.path(card + ".toml")}, patient[:2], flags)...)
}

// inFirstCard calls f in that card's network namespace.
func (c *chassis) inFirstCard(f func() error) {
	c.t.Helper()
	var cards []playground.CardState
	must(c.t, json.Unmarshal([]byte(c.lab("status", "--json")), &cards))
	card, err := netns.GetFromPath(cards[0].Namespace)
	must(c.t, err)
	runtime.LockOSThread()
	home, err := netns.Get()
	must(c.t, err)
	must(c.t, netns.Set(card))
	must(c.t, errors.Join(f(), netns.Set(home), home.Close(), card.Close()))
	runtime.UnlockOSThread()
}

func TestDaemonUnderAServiceManager(t *testing.T) {
	c := newChassis(t, "1.1.1", "--bare")
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: c.path("notify")})
	must(t, err)
	defer func() { _ = manager.Close() }()
	expect := func(state string) {
		t.Helper()
		must(t, manager.SetReadDeadline(time.Now().Add(patience)))
		for buffer, n := make([]byte, 100), 0; string(buffer[:n]) != state; {
			n, err = manager.Read(buffer)
			must(t, err)
		}
	}
	socket := filepath.Join(shortTempDir(t), "midplane.sock")
	cmd := exec.Command(binary, "lab", "--dir", c.dir, "exec", "1.1.1", binary, "run", "--iface", "eth0", "--addr", "1.1.1",
		"--key", c.path("chassis.key"), "--socket", socket, "--socket-group", strconv.Itoa(nobody), "--log-format", "json")
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+c.path("notify"), "WATCHDOG_USEC=300000")
	daemon := launch(t, cmd)
	expect("READY=1")
	expect("WATCHDOG=1")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	must(t, err)
	if resident, _ := strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s*(\d+) kB`).FindSubmatch(status)[1])); resident > 64<<10 {
		t.Errorf("an idle daemon has %d KiB resident, over 64 MiB", resident)
	}

	// The socket's group may use the daemon, but not change its role or capture.
	same(t, startUnprivileged(t, "role", "--socket", socket).exits(0), "active\n")
	startUnprivileged(t, "role", "standby", "--socket", socket).exits(1, "root")
	startUnprivileged(t, "capture", "--socket", socket).exits(1, "root")
	c.run("1.1.1", "--socket", socket).exits(1, "already listens")
	c.run("1.1.1", "--socket", c.path("chassis.key")).exits(1, "not a socket")

	daemon.signal(syscall.SIGTERM)
	expect("STOPPING=1")
	same(t, daemon.exits(0, `"msg":"ready"`), "")
	start(t, "status", "--socket", socket).exits(1, socket)
}

func TestMetrics(t *testing.T) {
	c := newChassis(t, "1.1.1", "--", "--metrics", "127.0.0.1:9477")
	for range 2 { // streams with the same labels must add up, not collide
		c.on("1.1.1", "send", "1.9", "bad\n\xff").input("held\n").awaitComplaint("waiting:")
	}
	const scrape = `exec 3<>/dev/tcp/127.0.0.1/9477; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`
	contains(t, c.lab("exec", "1.1.1", "bash", "-c", scrape),
		`midplane_role{role="active"} 1`, `midplane_plane_carrier{interface="eth0"} 1`, "midplane_frames_sent_total",
		`midplane_streams_blocked{direction="out",kind="connection",name="bad\\n\\xff"} 2`)
}

func TestDoctor(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1", "--bare")
	c.run("1.1.1").awaitComplaint("ready")
	contains(t, c.on("1.1.1", "doctor").exits(0), "driver mode", "1.1.1 is active")

	contains(t, c.examine("1.2.1", "--addr", "1.1.1").exits(1), "already has 1.1.1", "every card heard uses it", "cure:")
	contains(t, c.examine("1.2.1", "--iface", "eth9").exits(1), "eth9", "ip link")
	c.run("1.2.1", "--addr", "1.1.1").exits(1, "address")
	contains(t, c.on("1.1.1", "doctor").exits(1), "has this address too")
}

func TestDoctorPassesNoCardThatCannotStart(t *testing.T) {
	c := newChassis(t, "1.1.1", "--bare")
	contains(t, c.on("1.1.1", "doctor", "--iface", "eth0", "--addr", "1.1.1", "--hang-timeout", "100ms").exits(1), "no chassis key")

	hung, err := net.Listen("unix", c.path("hung.sock"))
	must(t, err)
	defer func() { _ = hung.Close() }()
	go func() {
		if conn, err := hung.Accept(); err == nil {
			_ = conn.Close() // which spares the wait for a greeting
		}
	}()
	contains(t, c.examine("1.1.1", "--socket", c.path("hung.sock")).exits(1), "no greeting")
}

func TestAPlaneThatCannotAttachAgainSaysWhy(t *testing.T) {
	c := newChassis(t, "1.1.1", "--planes", "2")
	firewall, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "firewall", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()},
	})
	must(t, err)
	defer func() { _ = firewall.Close() }()

	// The interface gets its name only once it has the other program.
	named := func(name string) netlink.Link { return &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}} }
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName = "new", "peer"
	c.inFirstCard(func() error {
		return errors.Join(netlink.LinkDel(named("eth1")), netlink.LinkAdd(veth), netlink.LinkSetXdpFd(veth, firewall.FD()),
			netlink.LinkSetName(veth, "eth1"), netlink.LinkSetUp(veth), netlink.LinkSetUp(named("peer")))
	})

	eventually(t, "the log to name the program", func() bool { return strings.Contains(c.log("1.1.1"), "(firewall)") })
	contains(t, c.on("1.1.1", "doctor").exits(1), "the daemon cannot use it", "(firewall)")
}

func TestLoadOutlastsTheDaemon(t *testing.T) {
	c := newChassis(t, "1.1.1", "--bare")
	// The pins go to a file system that only this shell sees.
	script := strings.NewReplacer("ctl", binary, "FILE", c.path("1.1.1.toml")).Replace(`
		mount -t bpf bpf /sys/fs/bpf
		ctl load --config FILE
		ctl run --config FILE &
		trap 'kill $!' EXIT
		until ctl role; do sleep 0.05; done
		if ctl unload --iface eth0; then exit 1; fi
		trap - EXIT; kill $!; wait $!
		ctl doctor --config FILE
		ctl unload --iface eth0
		ctl doctor --config FILE --hang-timeout 100ms`)
	cmd := exec.Command(binary, "lab", "--dir", c.dir, "exec", "1.1.1", "sh", "-ec", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	contains(t, launch(t, cmd).exits(0, "stop it first"), "midplane's is on eth0", "the key and the address are unchecked", "none on eth0")
}

func TestLabInTheBackground(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	c := &chassis{t: t, dir: shortTempDir(t)}
	t.Cleanup(func() { start(t, "lab", "down", "--dir", c.dir).wait() })
	start(t, "lab", "up", "--dir", c.dir, "--", "--vlan", "9999").exits(1, "VLAN")
	contains(t, c.lab("up", "--cards", "1.1.1"), "1.1.1.sock")
	start(t, "lab", "up", "--dir", c.dir).exits(1, "already up")
	start(t, "lab", "--dir", c.dir, "exec", "1.1.1", "sh", "-c", "exit 7").exits(7)
	start(t, "lab", "--dir", c.dir, "kill", "1.9.1").exits(1, "no card 1.9.1")
	guest := c.receive("1.1.1", "sub", "fib")
	shell := start(t, "lab", "--dir", c.dir, "exec", "1.1.1", "sh", "-c", "sleep 100 & echo begun; wait")
	shell.awaitLines(1)
	c.lab("down")
	guest.wait()
	shell.wait() // and so for its child, which shares its output
	if _, err := os.Stat(c.dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the lab's directory is left behind: %v", err)
	}

	precious := filepath.Join(shortTempDir(t), "precious")
	must(t, os.WriteFile(precious, nil, 0o600))
	start(t, "lab", "up", "--dir", filepath.Dir(precious)).exits(1, "new or empty")
	must(t, os.Remove(precious))
}
