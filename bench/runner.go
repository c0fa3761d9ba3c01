package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/system"
)

// A Result is the median of one metric.
type Result struct {
	Scenario string  `json:"scenario"`
	System   string  `json:"system"`
	Metric   string  `json:"metric"`
	Value    float64 `json:"value"`
}

// A Runner runs scenarios.
type Runner struct {
	Systems  []*system.System
	Programs *system.Programs
	// Hosts are real machines to run on. Without any, each trial builds a lab.
	Hosts []*host.Host

	// Budget bounds each scenario: the rounds that do not fit are left out.
	Budget time.Duration
	// SenderCores, unless zero, overrides each system's choice of 1 or 2.
	SenderCores int
	// Profiles, unless empty, is a directory for the CPU profiles of workers in Go.
	Profiles string
	Progress io.Writer
}

// ErrUnfit means that a scenario cannot run on the hosts at hand.
var ErrUnfit = errors.New("cannot run on these hosts")

// An entrant is a system in a scenario, with its value in each round by metric.
type entrant struct {
	*system.System
	values map[string][]float64
	err    error
}

// Run runs a scenario. A system with a failed trial has no results, and is
// named in the error.
func (r *Runner) Run(ctx context.Context, s Scenario) ([]Result, error) {
	if err := r.checkHosts(s); err != nil {
		return nil, fmt.Errorf("%s %w: %w", s.Name, ErrUnfit, err)
	}
	deadline := time.Now().Add(r.Budget)
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errors.New("the scenario's time is up"))
	defer cancel()

	entrants := r.entrants(s)
	var longest time.Duration
	for round := 0; round < s.Rounds && time.Until(deadline) > longest; round++ {
		start := time.Now()
		if !r.runRound(ctx, s, entrants, round) {
			break
		}
		longest = max(longest, time.Since(start))
	}

	var results []Result
	var failures error
	for _, e := range entrants {
		if e.err == nil && len(e.values) == 0 {
			e.err = fmt.Errorf("no round was completed within %v", r.Budget)
		}
		if e.err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", s.Name, e.Name, e.err))
			continue
		}
		for _, metric := range slices.Sorted(maps.Keys(e.values)) {
			results = append(results, Result{s.Name, e.Name, metric, median(e.values[metric])})
		}
	}
	return results, failures
}

// runRound counts a round only if it had the time to finish. Each round starts
// with another system, so that none always follows the same one.
func (r *Runner) runRound(ctx context.Context, s Scenario, entrants []*entrant, round int) (finished bool) {
	measured := map[*entrant]metrics{}
	for i := range entrants {
		e := entrants[(i+round)%len(entrants)]
		if e.err != nil {
			continue
		}
		values, err := r.runTrial(ctx, s, e.System)
		if ctx.Err() != nil {
			return false
		}
		if e.err = err; err != nil {
			r.logf("%-14s round %d  %-15s failed: %v", s.Name, round+1, e.Name, err)
			continue
		}
		r.logf("%-14s round %d  %-15s %s %.4g", s.Name, round+1, e.Name, s.Headline(), values[s.Headline()])
		measured[e] = values
	}
	for e, values := range measured {
		for metric, value := range values {
			e.values[metric] = append(e.values[metric], value)
		}
	}
	return true
}

func (r *Runner) checkHosts(s Scenario) error {
	switch {
	case r.Hosts == nil:
		return nil
	case s.needsLab():
		return errors.New("it needs the lab's switch, its spare cards or its one clock")
	case len(r.Hosts) < s.workers():
		return fmt.Errorf("it needs %d of them", s.workers())
	case slices.ContainsFunc(r.Hosts, func(h *host.Host) bool { return h.Station.MTU != s.MTU }):
		return fmt.Errorf("it needs an MTU of %d", s.MTU)
	}
	return nil
}

func (r *Runner) entrants(s Scenario) []*entrant {
	var entrants []*entrant
	for _, sys := range r.Systems {
		// A real NIC's offloads are left as they are, for every system.
		if !s.suits(sys) || sys.Offload && r.Hosts != nil {
			continue
		}
		if err := r.prepare(sys); err != nil {
			r.logf("%-14s skips %s: %v", s.Name, sys.Name, err)
			continue
		}
		entrants = append(entrants, &entrant{System: sys, values: map[string][]float64{}})
	}
	return entrants
}

func (r *Runner) prepare(sys *system.System) error {
	for _, h := range r.Hosts {
		if err := h.Prepare(sys); err != nil {
			return err
		}
	}
	return r.Programs.Prepare(sys)
}

func (r *Runner) logf(format string, arguments ...any) {
	_, _ = fmt.Fprintf(r.Progress, format+"\n", arguments...)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
