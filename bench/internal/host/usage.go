package host

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// processes are ids. One that has ended uses nothing.
type processes []int

// childrenOf returns the other processes in a worker's group, such as its daemon.
func childrenOf(worker int) (children processes, err error) {
	all, err := procfs.AllProcs()
	for _, p := range all {
		if group, err := unix.Getpgid(p.PID); err == nil && group == worker && p.PID != worker {
			children = append(children, p.PID)
		}
	}
	return children, err
}

// cpuTime reads the clocks that clock_getcpuclockid(3) would name.
func (ps processes) cpuTime() (total time.Duration) {
	const schedulerClock = 2
	for _, pid := range ps {
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

func (ps processes) resident() (now, peak uint64) {
	for _, pid := range ps {
		if p, err := procfs.NewProc(pid); err == nil {
			status, _ := p.NewStatus()
			now, peak = now+status.VmRSS, peak+status.VmHWM
		}
	}
	return now, peak
}

// A meter counts what a worker and its children use.
type meter struct {
	worker, children  processes
	ownCPU, othersCPU time.Duration // at the start
}

func (m meter) started() *meter {
	m.ownCPU, m.othersCPU = m.worker.cpuTime(), m.children.cpuTime()
	return &m
}

func (m *meter) read(into *Outcome) {
	into.DaemonResident, into.DaemonPeak = m.children.resident()
	_, into.Peak = m.worker.resident()
	into.DaemonCPU = m.children.cpuTime() - m.othersCPU
	into.CPU = m.worker.cpuTime() - m.ownCPU + into.DaemonCPU
}
