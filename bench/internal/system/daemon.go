package system

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// daemon is midplane as a client of midplanectl run, with default settings. The
// daemon shares its worker's CPUs, and its time counts as the worker's.
var daemon = &System{
	Name:      "midplane-daemon",
	Kinds:     slices.Concat([]workload.Kind{workload.Idle}, embedded.Kinds, workload.TableKinds),
	Shapes:    append([]workload.Shape{workload.Pipes}, embedded.Shapes...),
	BothCores: embedded.BothCores,
	open: func(job workload.Job) (workload.Endpoint, error) {
		node, err := startDaemon(job)
		if err != nil {
			return nil, err
		}
		if job.Shape == workload.Pipes {
			return openPipes(job)
		}
		return openMidplane(job, node)
	},
	openTable: openMidplaneTable,
}

// ctlVariable makes this program act as midplanectl, so that what is measured
// is always of the same build as the harness.
const ctlVariable = "MIDPLANE_BENCH_CTL"

func socketOf(job workload.Job) string { return filepath.Join(job.Directory, "socket") }

func midplanectl(job workload.Job, arguments ...string) *exec.Cmd {
	cmd := command("/proc/self/exe", map[string]any{ctlVariable: 1, "MIDPLANE_SOCKET": socketOf(job)})
	cmd.Args, cmd.Stderr = append(cmd.Args, arguments...), os.Stderr
	return cmd
}

// startChild starts a process that stays in the worker's group, and dies with it.
// The signal follows the starting thread, which Go ends only if it is locked.
func startChild(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}

func startDaemon(job workload.Job) (*midplane.Node, error) {
	keyFile := filepath.Join(job.Directory, "key")
	if err := midplane.WriteKeyFile(keyFile, midplaneKey); err != nil {
		return nil, err
	}
	cmd := midplanectl(job, "run", "--iface", job.Station().Interface, "--addr", midplaneAddr(job, job.Self).String(), "--key", keyFile, "--log-level", "error")
	return startServer(cmd, func() (*midplane.Node, error) { return midplane.Dial(socketOf(job)) })
}

// startServer starts a child, and dials it until it answers.
func startServer[Conn any](cmd *exec.Cmd, dial func() (Conn, error)) (conn Conn, err error) {
	if err := startChild(cmd); err != nil {
		return conn, err
	}
	const patience = 5 * time.Second
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if conn, err = dial(); err == nil {
			return conn, nil
		}
		if time.Now().After(end) {
			return conn, fmt.Errorf("the daemon has not started: %w", err)
		}
	}
}
