// Command midplane-bench measures midplane and its peers side by side.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/midplane-net/midplane/bench"
	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/report"
	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/internal/lab"
)

func main() {
	system.ServeIfWorker()
	o, err := parseOptions(os.Args[1:])
	exitOn(err, 2)
	exitOn(run(o), 1)
}

func exitOn(err error, status int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "midplane-bench:", err)
		os.Exit(status)
	}
}

func run(o *options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	programs, err := system.NewPrograms()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, programs.Close()) }()

	runner := &o.runner
	runner.Programs, runner.Progress = programs, os.Stderr
	switch {
	case o.join != "":
		return host.Join(ctx, o.iface, o.join, programs)
	case o.listen != "":
		fmt.Fprintf(os.Stderr, "waiting at %s for %d more hosts\n", o.listen, o.hosts-1)
		runner.Hosts, err = host.Gather(ctx, o.iface, o.listen, o.hosts, programs)
	default:
		err = lab.CheckPrivileges()
	}
	if err != nil {
		return err
	}
	results, failures := measure(ctx, o)
	return errors.Join(failures, host.CloseAll(runner.Hosts), present(results, o))
}

// measure goes on after a failure, so that it costs only its own rows.
func measure(ctx context.Context, o *options) (results report.Results, failures error) {
	results = report.Results{}
	for _, scenario := range o.scenarios {
		some, err := o.runner.Run(ctx, scenario)
		if ctx.Err() != nil {
			return results, errors.Join(failures, context.Cause(ctx))
		}
		if errors.Is(err, bench.ErrUnfit) && len(o.scenarios) > 1 {
			fmt.Fprintln(os.Stderr, err)
			continue
		}
		results, failures = append(results, some...), errors.Join(failures, err)
	}
	return results, failures
}

func present(results report.Results, o *options) error {
	var err error
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(results)
	} else {
		err = results.WriteTables(os.Stdout)
	}
	if o.charts == "" {
		return err
	}
	return errors.Join(err, results.WriteCharts(o.charts))
}
