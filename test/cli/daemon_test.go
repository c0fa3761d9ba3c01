package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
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

	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// examine runs the doctor where there is no daemon, knowing how seldom the others say hello.
func examine(c *rig.Lab, card string, flags ...string) *rig.Process {
	c.T.Helper()
	return c.On(card, slices.Concat([]string{"doctor", "--config", c.Path(card + ".toml")}, rig.Patient[:2], flags)...)
}

// inFirstCard calls f in that card's network namespace.
func inFirstCard(c *rig.Lab, f func() error) {
	c.T.Helper()
	var cards []struct{ Namespace string }
	rig.Must(c.T, json.Unmarshal([]byte(c.Do("status", "--json")), &cards))
	card, err := netns.GetFromPath(cards[0].Namespace)
	rig.Must(c.T, err)
	runtime.LockOSThread()
	home, err := netns.Get()
	rig.Must(c.T, err)
	rig.Must(c.T, netns.Set(card))
	rig.Must(c.T, errors.Join(f(), netns.Set(home), home.Close(), card.Close()))
	runtime.UnlockOSThread()
}

func TestDaemonUnderAServiceManager(t *testing.T) {
	c := newLab(t, "1.1.1", "--bare")
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: c.Path("notify")})
	rig.Must(t, err)
	defer func() { _ = manager.Close() }()
	expect := func(state string) {
		t.Helper()
		rig.Must(t, manager.SetReadDeadline(time.Now().Add(rig.Patience)))
		for buffer, n := make([]byte, 100), 0; string(buffer[:n]) != state; {
			n, err = manager.Read(buffer)
			rig.Must(t, err)
		}
	}
	socket := filepath.Join(rig.TempDir(t), "midplane.sock")
	cmd := c.Command("exec", "1.1.1", rig.Midplanectl(t), "run", "--iface", "eth0", "--addr", "1.1.1",
		"--key", c.Path("chassis.key"), "--socket", socket, "--socket-group", strconv.Itoa(rig.Nobody), "--log-format", "json")
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+c.Path("notify"), "WATCHDOG_USEC=300000")
	daemon := rig.Launch(t, cmd)
	expect("READY=1")
	expect("WATCHDOG=1")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	rig.Must(t, err)
	if resident, _ := strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s*(\d+) kB`).FindSubmatch(status)[1])); resident > 64<<10 {
		t.Errorf("an idle daemon has %d KiB resident, over 64 MiB", resident)
	}

	// The socket's group may use the daemon, but not change its role or capture.
	rig.Same(t, rig.Launch(t, rig.Unprivileged(t, "role", "--socket", socket)).Exits(0), "active\n")
	rig.Launch(t, rig.Unprivileged(t, "role", "standby", "--socket", socket)).Exits(1, "root")
	rig.Launch(t, rig.Unprivileged(t, "capture", "--socket", socket)).Exits(1, "root")
	c.Daemon("1.1.1", "--socket", socket).Exits(1, "already listens")
	c.Daemon("1.1.1", "--socket", c.Path("chassis.key")).Exits(1, "not a socket")

	daemon.Signal(syscall.SIGTERM)
	expect("STOPPING=1")
	rig.Same(t, daemon.Exits(0, `"msg":"ready"`), "")
	rig.Start(t, "status", "--socket", socket).Exits(1, socket)
}

func scrape(c *rig.Lab, card string) string {
	c.T.Helper()
	return c.Do("exec", card, "bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/9477; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`)
}

func TestMetrics(t *testing.T) {
	c := newLab(t, "1.1.1", "--", "--metrics", "127.0.0.1:9477")
	for range 2 { // streams with the same labels must add up, not collide
		c.On("1.1.1", "send", "1.9", "bad\n\xff").Input("held\n").AwaitComplaint("waiting:")
	}
	rig.Contains(t, scrape(c, "1.1.1"),
		`midplane_role{role="active"} 1`, `midplane_plane_carrier{interface="eth0"} 1`, "midplane_frames_sent_total",
		`midplane_streams_blocked{direction="out",kind="connection",name="bad\\n\\xff"} 2`)
}

func TestDoctor(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1", "--bare")
	c.Daemon("1.1.1").AwaitComplaint("ready")
	rig.Contains(t, c.On("1.1.1", "doctor").Exits(0), "driver mode", "1.1.1 is active")

	rig.Contains(t, examine(c, "1.2.1", "--addr", "1.1.1").Exits(1), "already has 1.1.1", "every card heard uses it", "cure:")
	rig.Contains(t, examine(c, "1.2.1", "--iface", "eth9").Exits(1), "eth9", "ip link")
	c.Daemon("1.2.1", "--addr", "1.1.1").Exits(1, "address")
	rig.Contains(t, c.On("1.1.1", "doctor").Exits(1), "has this address too")
}

func TestDoctorPassesNoCardThatCannotStart(t *testing.T) {
	c := newLab(t, "1.1.1", "--bare")
	rig.Contains(t, c.On("1.1.1", "doctor", "--iface", "eth0", "--addr", "1.1.1", "--hang-timeout", "100ms").Exits(1), "no chassis key")

	hung, err := net.Listen("unix", c.Path("hung.sock"))
	rig.Must(t, err)
	defer func() { _ = hung.Close() }()
	go func() {
		if conn, err := hung.Accept(); err == nil {
			_ = conn.Close() // which spares the wait for a greeting
		}
	}()
	rig.Contains(t, examine(c, "1.1.1", "--socket", c.Path("hung.sock")).Exits(1), "no greeting")
}

func TestAPlaneThatCannotAttachAgainSaysWhy(t *testing.T) {
	c := newLab(t, "1.1.1", "--planes", "2")
	firewall, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "firewall", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()},
	})
	rig.Must(t, err)
	defer func() { _ = firewall.Close() }()

	// The interface gets its name only once it has the other program.
	named := func(name string) netlink.Link { return &netlink.Veth{Name: name} }
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName = "new", "peer"
	inFirstCard(c, func() error {
		return errors.Join(netlink.LinkDel(named("eth1")), netlink.LinkAdd(veth), netlink.LinkSetXdpFd(veth, firewall.FD()),
			netlink.LinkSetName(veth, "eth1"), netlink.LinkSetUp(veth), netlink.LinkSetUp(named("peer")))
	})

	rig.Eventually(t, "the log to name the program", func() bool { return strings.Contains(c.Log("1.1.1"), "(firewall)") })
	rig.Contains(t, c.On("1.1.1", "doctor").Exits(1), "the daemon cannot use it", "(firewall)")
}

func TestLoadOutlastsTheDaemon(t *testing.T) {
	c := newLab(t, "1.1.1", "--bare")
	// The pins go to a file system that only this shell sees.
	script := strings.NewReplacer("ctl", rig.Midplanectl(t), "FILE", c.Path("1.1.1.toml")).Replace(`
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
	cmd := c.Command("exec", "1.1.1", "sh", "-ec", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	rig.Contains(t, rig.Launch(t, cmd).Exits(0, "stop it first"), "midplane's is on eth0", "the key and the address are unchecked", "none on eth0")
}

func TestLabInTheBackground(t *testing.T) {
	testenv.RequireRoot(t)
	t.Parallel()
	c := &rig.Lab{T: t, Dir: rig.TempDir(t)}
	t.Cleanup(func() { rig.Start(t, "lab", "down", "--dir", c.Dir).Wait() })
	rig.Start(t, "lab", "up", "--dir", c.Dir, "--", "--vlan", "9999").Exits(1, "VLAN")
	rig.Contains(t, c.Do("up", "--cards", "1.1.1"), "1.1.1.sock")
	rig.Start(t, "lab", "up", "--dir", c.Dir).Exits(1, "already up")
	c.Exec("1.1.1", "sh", "-c", "exit 7").Exits(7)
	rig.Start(t, "lab", "--dir", c.Dir, "kill", "1.9.1").Exits(1, "no card 1.9.1")
	guest := c.Receive("1.1.1", "sub", "fib")
	shell := c.Exec("1.1.1", "sh", "-c", "sleep 100 & echo begun; wait")
	shell.AwaitLines(1)
	c.Do("down")
	guest.Wait()
	shell.Wait() // and so for its child, which shares its output
	if _, err := os.Stat(c.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the lab's directory is left behind: %v", err)
	}

	precious := filepath.Join(rig.TempDir(t), "precious")
	rig.Must(t, os.WriteFile(precious, nil, 0o600))
	rig.Start(t, "lab", "up", "--dir", filepath.Dir(precious)).Exits(1, "new or empty")
	rig.Must(t, os.Remove(precious))
}
