// Package system holds the systems under test, one to a file.
//
// To add one, describe it in a [System] and list it in [All]. One in Go gives a
// [workload.Endpoint] or a [workload.Table]; one in C gives the functions that
// adapters/workload.h declares.
package system

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/ctl"
)

// All lists the systems in the order of the report.
var All = []*System{embedded, daemon, floor, tcp, tcpTSO, udp, aeron, aeron64k, norm, keepalived, redis}

var (
	throughputOnly = []workload.Kind{workload.Throughput}
	// messageKinds are the workloads that need no standby.
	messageKinds = []workload.Kind{workload.Throughput, workload.Latency, workload.RoundTrip, workload.IdleRoundTrip}
)

// A System is one way to carry messages.
type System struct {
	Name   string
	Kinds  []workload.Kind  // the workloads that it runs
	Shapes []workload.Shape // those that it runs beside the plain one
	// BothCores reports whether a job's sender does better with the receivers'
	// core as well as its own. Nil means never. Measure it with --sender-cores.
	BothCores func(workload.Job) bool

	Unreliable bool // it repairs no loss
	Fragile    bool // it all but stops on a fabric that loses frames at random
	Offload    bool // it leaves segmentation offload on, and so sends packets that no wire could
	Server     bool // a table's copy is in the worker's child, and the worker is no part of the system

	// MaxEntries, unless zero, is the largest table that it fills within a scenario's time.
	MaxEntries int

	// maxSize returns the largest message at an MTU. Nil means any.
	maxSize func(mtu int) int
	// Substitute, if set, returns the size that a throughput trial sends instead
	// of the given one, and how many messages each of those stands for.
	Substitute func(size, mtu int) (sent int, worth float64)

	// A system has either open, which runs in a worker, or an adapter.
	open    func(workload.Job) (workload.Endpoint, error)
	adapter *adapter
	// openTable takes the place of open for the kinds that are of tables.
	openTable func(workload.Job) (workload.Table, error)
	// requires names a program that either runs.
	requires string
}

// Named returns the system of that name.
func Named(name string) (*System, error) {
	i := slices.IndexFunc(All, func(s *System) bool { return s.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("no system is named %q; there are %v", name, All)
	}
	return All[i], nil
}

func (s *System) String() string { return s.Name }

// Carries reports whether the system takes messages of a size.
func (s *System) Carries(size, mtu int) bool { return s.maxSize == nil || size <= s.maxSize(mtu) }

// jobVariable holds the job of a process that is a worker.
const jobVariable = "MIDPLANE_BENCH_JOB"

// ServeIfWorker never returns in a process that was started as a worker, or by
// one. A program that runs trials calls it first, since it is its own worker.
func ServeIfWorker() {
	if os.Getenv(ctlVariable) != "" {
		os.Exit(ctl.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	encoded, ok := os.LookupEnv(jobVariable)
	if !ok {
		return
	}
	var job workload.Job
	err := json.Unmarshal([]byte(encoded), &job)
	if err == nil {
		err = serve(job)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s worker %d: %v\n", job.System, job.Self, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(job workload.Job) error {
	system, err := Named(job.System)
	if err != nil {
		return err
	}
	if job.Kind.Table() {
		table, err := system.openTable(job)
		if err != nil {
			return err
		}
		return workload.ServeTable(job, table, os.Stdin, os.Stdout)
	}
	endpoint, err := system.open(job)
	if err != nil {
		return err
	}
	return workload.Serve(job, endpoint, os.Stdin, os.Stdout)
}
