package lab

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// ErrPrivileges means that this process may not build a chassis.
var ErrPrivileges = errors.New("lab: not privileged")

var neededCapabilities = []struct {
	bit     int
	purpose string
}{
	{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN (for namespaces and BPF)"},
	{unix.CAP_NET_ADMIN, "CAP_NET_ADMIN (for interfaces)"},
	{unix.CAP_NET_RAW, "CAP_NET_RAW (for raw sockets)"},
}

// CheckPrivileges returns nil if this process may build a chassis, and
// otherwise an [ErrPrivileges] that says what is missing.
func CheckPrivileges() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("lab: read capabilities: %w", err)
	}
	var missing []string
	for _, capability := range neededCapabilities {
		if sets[0].Effective&(1<<capability.bit) == 0 {
			missing = append(missing, capability.purpose)
		}
	}
	if missing != nil {
		return fmt.Errorf("%w: missing %s; run as root", ErrPrivileges, strings.Join(missing, ", "))
	}

	// Root in a user namespace, or under a sandbox's policy, has every
	// capability and is refused all the same.
	const cure = "run as root outside any container, or in a privileged one"
	ns, err := newNamespace()
	if err != nil {
		return fmt.Errorf("%w: %w; %s", ErrPrivileges, err, cure)
	}
	var program *ebpf.Program
	if program, err = loadFilter(nil); err != nil {
		return errors.Join(fmt.Errorf("%w: %w; %s", ErrPrivileges, err, cure), ns.close())
	}
	return errors.Join(program.Close(), ns.close())
}
