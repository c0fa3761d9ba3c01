package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/midplane-net/midplane/bench"
	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

const usage = `Measures midplane and its peers side by side. Run it as root.

In network namespaces on this machine:
  midplane-bench [--scenario NAME] [--json] [--charts DIR]

On real hosts of one Ethernet segment. The first sends, and the others receive:
  midplane-bench --iface IF --listen ADDR:PORT --hosts N [--scenario NAME]
  midplane-bench --iface IF --join ADDR:PORT

Aeron is found through AERON_HOME, NORM by the C++ compiler, and keepalived and redis-server on PATH.

`

// A trial's length is bounded by the memory that holds its samples.
const maxDuration = 10 * time.Second

type options struct {
	runner    bench.Runner
	scenarios []bench.Scenario
	json      bool
	charts    string

	iface, listen, join string
	hosts               int
}

func parseOptions(arguments []string) (*options, error) {
	o := &options{}
	flags := flag.NewFlagSet("midplane-bench", flag.ExitOnError)
	flags.Usage = func() {
		_, _ = fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	suite := strings.Join(bench.Suite, ",")
	scenarios := flags.String("scenario", suite, "`names`, with commas between: "+bench.ScenarioNames)
	systems := flags.String("systems", "", fmt.Sprintf("`names`, with commas between (default all of %v)", system.All))
	rounds := flags.Int("rounds", 0, "trials of each system (default by scenario)")
	duration := flags.Duration("duration", 0, "how long each trial sends (default by scenario)")
	flags.DurationVar(&o.runner.Budget, "budget", 42*time.Second, "the most time for a scenario; rounds that do not fit are left out")
	flags.IntVar(&o.runner.SenderCores, "sender-cores", 0, "give every sender 1 core, or 2 (default whichever suits each system)")
	flags.StringVar(&o.runner.Profiles, "profiles", "", "an existing `directory` for CPU profiles of the workers")
	flags.BoolVar(&o.json, "json", false, "print JSON instead of tables")
	flags.StringVar(&o.charts, "charts", "", "a `directory` to write SVG charts to")
	flags.StringVar(&o.iface, "iface", "", "this host's `interface`")
	flags.StringVar(&o.listen, "listen", "", "the `address` at which the other hosts join; it checks no identity, so keep it private")
	flags.IntVar(&o.hosts, "hosts", 2, "how many hosts take part, this one included")
	flags.StringVar(&o.join, "join", "", "the `address` of the host that listens")
	if err := flags.Parse(arguments); err != nil {
		return nil, err
	}

	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	case o.listen != "" && o.join != "", (o.iface != "") != (o.listen+o.join != ""):
		return nil, errors.New("--iface goes with exactly one of --listen and --join")
	case o.hosts < 2:
		return nil, errors.New("--hosts must be at least 2")
	case o.runner.SenderCores < 0 || o.runner.SenderCores > 2:
		return nil, errors.New("--sender-cores must be 1 or 2")
	case *rounds < 0 || o.runner.Budget <= 0:
		return nil, errors.New("--rounds and --budget must be positive")
	case *duration != 0 && (*duration < time.Millisecond || *duration > maxDuration):
		return nil, fmt.Errorf("--duration must be between 1ms and %v", maxDuration)
	}
	for name := range strings.SplitSeq(*scenarios, ",") {
		s, err := bench.ParseScenario(name)
		if err != nil {
			return nil, err
		}
		if *scenarios == suite && s.Kind == workload.Throughput {
			s.Rounds = bench.SuiteRounds
		}
		s.Rounds, s.Duration = cmp.Or(*rounds, s.Rounds), cmp.Or(*duration, s.Duration)
		o.scenarios = append(o.scenarios, s)
	}
	return o, o.chooseSystems(*systems)
}

func (o *options) chooseSystems(names string) error {
	if names == "" {
		o.runner.Systems = system.All
		return nil
	}
	for name := range strings.SplitSeq(names, ",") {
		s, err := system.Named(name)
		if err != nil {
			return err
		}
		o.runner.Systems = append(o.runner.Systems, s)
	}
	return nil
}
