package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/midplane-net/midplane/bench"
)

const (
	embedded = "midplane"
	daemon   = "midplane-daemon"
)

// A target bounds a metric of a system: itself, or as a ratio to the highest of
// some others in the same run.
type target struct {
	scenarios []string
	system    string
	metric    string
	ceiling   bool // whether bound is the most allowed, or else the least
	bound     float64
	others    []string
	beside    string // the scenario of the others, unless it is the same
}

var (
	smallFanouts = []string{"fanout1-64", "fanout3-64", "fanout8-64"}
	fanouts      = append([]string{"fanout3-1k"}, smallFanouts...)
	shapes       = []string{"connection1-64", "datagram1-64", "idlepeers1-64", "idlegroups3-64", "busygroups3-64", "goroutines3-64", "open3-64"}
)

var targets = []target{
	atLeast(2, bench.MessageRate, smallFanouts...).times("aeron"),
	atLeast(1.8, bench.MessageRate, "fanout3-1k").times("aeron"),
	atLeast(1, bench.MessageRate, fanouts...).times("aeron-64k"),
	atLeast(0.9, bench.MessageRate, fanouts...).times("floor"),
	atLeast(1, bench.MessageRate, "fanout3-64").times("tcp"),
	atLeast(1.5, bench.MessageRate, "fanout8-64").times("tcp"),
	atLeast(2, bench.MessageRate, "loss3-64").times("aeron", "tcp", "norm"),
	atLeast(0.85, bench.LineShare, "gigabit8-64"),
	atMost(0.01, bench.Resent, "gigabit8-64"),
	atLeast(0.85, bench.MessageRate, "jumbo3-64").times("floor"),
	atMost(0.5, bench.CPU, fanouts...).times("aeron"),
	atMost(0.001, bench.Allocations, fanouts...), // none per message, and a few per run
	atLeast(0.7, bench.MessageRate, slices.Concat(fanouts, shapes)...).of(daemon).times(embedded),
	atLeast(0.95, bench.MessageRate, "open3-64").times(embedded).in("fanout3-64"),
	atLeast(0.95, bench.MessageRate, "open3-64").of(daemon).times(daemon).in("fanout3-64"),

	atMost(0.7, "rtt_p50_us", "rtt").times("aeron"),
	atMost(1.3, "rtt_p50_us", "rtt").times("floor"),
	atMost(1, "rtt_p99_us", "rtt").times("aeron"),
	atMost(1.2, "rtt_p50_us", "rtt-paced").times("udp"),

	atMost(0.5, bench.Outage, "failover-cut", "failover-kill").times("keepalived"),
	atMost(1, bench.Outage, "switchover"),

	atMost(0.01, bench.ActiveCPU, "idle").of(daemon),
	atMost(0.02, bench.StandbyCPU, "idle").of(daemon),
	atMost(64, bench.ActiveResident, "idle").of(daemon),
	atMost(64, bench.StandbyResident, "idle").of(daemon),

	atLeast(3, bench.MessageRate, "table3-64", "table8-64").of(daemon).times("redis"),
	atLeast(2, bench.MessageRate, "table-late").of(daemon).times("redis"),
	atMost(0.7, bench.ReaderResident, "table3-64", "table8-64", "table-late").of(daemon).times("redis"),
	atMost(0.7, bench.ReaderGrowth, "table3-64", "table8-64", "table-late").of(daemon).times("redis"),
	atMost(0.02, bench.ResyncShare, "table-resync").of(daemon),
	atMost(bench.Differences, bench.Changes, "table-resync", "table-takeover").of(daemon), // fewer fail the trial
	// Ten times the entries in twelve times as long.
	atLeast(10.0/12, bench.MessageRate, "table3-64-10m").of(daemon).times(daemon).in("table3-64"),
	atLeast(10.0/12, bench.MessageRate, "table-late-10m").of(daemon).times(daemon).in("table-late"),
}

func atLeast(bound float64, metric string, scenarios ...string) target {
	return target{scenarios: scenarios, system: embedded, metric: metric, bound: bound}
}

func atMost(bound float64, metric string, scenarios ...string) target {
	return target{scenarios: scenarios, system: embedded, metric: metric, ceiling: true, bound: bound}
}

func (t target) of(system string) target {
	t.system = system
	return t
}

func (t target) times(others ...string) target {
	t.others = others
	return t
}

func (t target) in(scenario string) target {
	t.beside = scenario
	return t
}

// verdicts returns a table row for each target of the systems that ran.
func (rs Results) verdicts() (rows [][]string) {
	for _, scenario := range rs.scenarios() {
		for _, t := range targets {
			if value, ran := rs.of(t.scenarios...).value(scenario, t.system, t.metric); ran {
				rows = append(rows, rs.judge(t, scenario, value))
			}
		}
	}
	return rows
}

func (rs Results) judge(t target, scenario string, value float64) []string {
	known, highest := true, 0.0
	for _, other := range t.others {
		theirs, ran := rs.value(cmp.Or(t.beside, scenario), other, t.metric)
		known, highest = known && ran, max(highest, theirs)
	}
	if t.others != nil {
		value /= highest
	}
	relation, met := ">=", value >= t.bound
	if t.ceiling {
		relation, met = "<=", value <= t.bound
	}
	verdict := "MISSED"
	switch {
	case !known:
		verdict = "not compared"
	case met:
		verdict = "met"
	}
	others := strings.Join(t.others, ", ")
	if t.beside != "" {
		others += " in " + t.beside
	}
	return []string{scenario, t.system, t.metric, others, fmt.Sprintf("%s %.4g", relation, t.bound), format(value, known), verdict}
}
