package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/xdp"
)

// largestSingleBuffer is the largest MTU whose frames fit in one AF_XDP buffer.
const largestSingleBuffer = 3822

func kernelAtLeast(major, minor int) (release string, ok bool) {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	release = unix.ByteSliceToString(name.Release[:])
	var has [2]int
	_, _ = fmt.Sscanf(release, "%d.%d", &has[0], &has[1]) // what cannot be read counts as old
	return release, slices.Compare(has[:], []int{major, minor}) >= 0
}

func (e *exam) checkKernel() {
	release, recent := kernelAtLeast(5, 15)
	socket, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(socket)
	}
	switch {
	case !recent:
		e.add(Problem, "kernel", "use Linux 5.15 or later", "Linux %s is too old", release)
	case errors.Is(err, unix.EAFNOSUPPORT):
		e.add(Problem, "kernel", "use a kernel built with CONFIG_XDP_SOCKETS", "Linux %s has no AF_XDP", release)
	default:
		e.ok("kernel", "Linux %s", release)
	}
}

type capabilities uint64

func (c capabilities) has(bit int) bool { return c&(1<<bit) != 0 }

func (e *exam) checkPrivileges() capabilities {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // on failure none shows
	held := capabilities(sets[1].Effective)<<32 | capabilities(sets[0].Effective)
	var missing []string
	for name, has := range map[string]bool{
		"CAP_BPF":       held.has(unix.CAP_BPF) || held.has(unix.CAP_SYS_ADMIN),
		"CAP_NET_ADMIN": held.has(unix.CAP_NET_ADMIN),
		"CAP_NET_RAW":   held.has(unix.CAP_NET_RAW),
	} {
		if !has {
			missing = append(missing, name)
		}
	}
	if slices.Sort(missing); missing != nil {
		e.add(Problem, "privileges", "run the daemon as root, or grant it these", "missing %s", strings.Join(missing, ", "))
	} else {
		e.ok("privileges", "CAP_BPF, CAP_NET_ADMIN and CAP_NET_RAW")
	}
	return held
}

// checkMemlock compares the limit with the least that the frames will take.
func (e *exam) checkMemlock(held capabilities, iface xdp.Interface) {
	const smallestFrame = 2048
	settings := control.Settings{SharedFrames: e.settings.SharedFramesAt(iface.MTU)}.WithDefaults()
	needed := uint64(settings.Frames() * max(iface.MTU, smallestFrame))
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // on failure it shows as zero
	switch {
	case held.has(unix.CAP_IPC_LOCK) || limit.Cur == unix.RLIM_INFINITY:
		e.ok("memlock", "no limit applies")
	case limit.Cur < needed:
		e.add(Problem, "memlock", "grant CAP_IPC_LOCK, or set LimitMEMLOCK=infinity (ulimit -l unlimited)",
			"the limit is %d KiB, and the frames of %s need over %d KiB", limit.Cur>>10, iface.Name, needed>>10)
	default:
		e.ok("memlock", "the limit is %d KiB, and the frames of %s need over %d KiB", limit.Cur>>10, iface.Name, needed>>10)
	}
}

// checkInterface checks one plane, which is served if the daemon has it open.
func (e *exam) checkInterface(name string, served bool) (xdp.Interface, bool) {
	iface, err := xdp.Inspect(name)
	if err != nil {
		e.add(Problem, "interface", "name one that `ip link` lists in this network namespace", "%s: %v", name, err)
		return iface, false
	}
	switch {
	case !iface.Up:
		e.add(Problem, "interface", "ip link set "+name+" up", "%s is down", name)
	case !iface.Carrier:
		e.add(Problem, "interface", carrierCure, "%s has no carrier", name)
	default:
		e.ok("interface", "%s is up, with driver %s", name, cmp.Or(iface.Driver, "unknown"))
	}
	e.checkMTU(iface)
	e.checkQueues(iface)
	e.checkProgram(iface, served)
	return iface, true
}

const carrierCure = "check the cable and the switch's port"

func (e *exam) checkMTU(iface xdp.Interface) {
	release, multiBuffer := kernelAtLeast(6, 6)
	setTo := func(mtu int) string { return fmt.Sprintf("ip link set %s mtu %d", iface.Name, mtu) }
	switch {
	case iface.MTU < wire.MinMTU:
		e.add(Problem, "mtu", setTo(1500), "%s has MTU %d, and the least is %d", iface.Name, iface.MTU, wire.MinMTU)
	case iface.MTU > largestSingleBuffer && !multiBuffer:
		e.add(Problem, "mtu", "use Linux 6.6 or later, or "+setTo(largestSingleBuffer), "MTU %d on %s needs multi-buffer AF_XDP, which Linux %s lacks", iface.MTU, iface.Name, release)
	default:
		e.ok("mtu", "%s carries frames of %d bytes", iface.Name, min(iface.MTU, wire.MaxMTU))
	}
}

func (e *exam) checkQueues(iface xdp.Interface) {
	const plenty = 8
	if iface.Queues > plenty {
		e.add(Warning, "queues", "ethtool -L "+iface.Name+" combined 2, unless other traffic needs them",
			"%s has %d receive queues, and each takes a socket and frames", iface.Name, iface.Queues)
	} else {
		e.ok("queues", "%s has %d for receiving", iface.Name, iface.Queues)
	}
}

func (e *exam) checkProgram(iface xdp.Interface, served bool) {
	switch p := iface.Program; {
	case p.ID == 0:
		e.ok("xdp program", "none on %s; the daemon will try the driver's modes, fastest first", iface.Name)
	case p.Ours || served && p.Name == "":
		e.ok("xdp program", "midplane's is on %s, in %v mode", iface.Name, p.Hook)
	default:
		e.add(Problem, "xdp program", "stop its owner, or use another interface; midplane never replaces a program",
			"%s has XDP program %d (%s)", iface.Name, p.ID, cmp.Or(p.Name, "run as root for its name"))
	}
}
