package system

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

// keepalived moves an address between the mates, and the client sends UDP to it.
var keepalived = &System{
	Name:       "keepalived",
	Kinds:      []workload.Kind{workload.Failover, workload.Idle},
	Unreliable: true,
	open:       openKeepalived,
	requires:   "keepalived",
}

// The shortest interval that VRRP allows, and the priorities with the least skew.
const keepalivedConfig = `
global_defs {
	vrrp_version 3
}
vrrp_instance bench {
	state BACKUP
	interface %s
	virtual_router_id 77
	priority %d
	advert_int 0.01
	virtual_ipaddress {
		%s
	}
}
`

func openKeepalived(job workload.Job) (workload.Endpoint, error) {
	subnet := job.Station().IP.As4()
	virtual := netip.AddrFrom4([4]byte{subnet[0], subnet[1], subnet[2], 254})
	if !job.Sends() {
		if err := startKeepalived(job, virtual); err != nil {
			return nil, err
		}
	}
	return openUDP(job, virtual)
}

// startKeepalived returns once this mate has its role. Both of keepalived's
// processes stay in the worker's process group, so they are killed with it and
// get no chance to say goodbye.
func startKeepalived(job workload.Job, virtual netip.Addr) error {
	rank := job.Self - job.Senders
	file := func(name string) string { return filepath.Join(job.Directory, name) }
	config := fmt.Appendf(nil, keepalivedConfig, job.Station().Interface, 254-rank, virtual)
	if err := os.WriteFile(file("conf"), config, 0o600); err != nil {
		return err
	}
	cmd := exec.Command("keepalived", "--dont-fork", "--dont-respawn", "--vrrp", "--no-syslog",
		"--use-file", file("conf"), "--pid", file("pid"), "--vrrp_pid", file("vrrp-pid"))
	if err := startChild(cmd); err != nil {
		return err
	}

	// Whichever starts first holds the address for a while, so the roles are
	// trusted only once they have lasted.
	const step, settled = 10 * time.Millisecond, 200 * time.Millisecond
	for steady := time.Duration(0); steady < settled; steady += step {
		time.Sleep(step)
		addresses, err := net.InterfaceAddrs()
		if err != nil {
			return err
		}
		holds := slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.String() == virtual.String()+"/32" })
		if _, err := os.Stat(file("vrrp-pid")); err != nil || holds != (rank == 0) {
			steady = 0
		}
	}
	return nil
}
