// Package report presents results: as tables, against the targets, and as charts.
package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/midplane-net/midplane/bench"
)

// Results are those of any number of scenarios.
type Results []bench.Result

func (rs Results) value(scenario, system, metric string) (float64, bool) {
	i := slices.IndexFunc(rs, func(r bench.Result) bool {
		return r.Scenario == scenario && r.System == system && r.Metric == metric
	})
	if i < 0 {
		return 0, false
	}
	return rs[i].Value, true
}

func (rs Results) of(scenarios ...string) Results {
	return slices.DeleteFunc(slices.Clone(rs), func(r bench.Result) bool { return !slices.Contains(scenarios, r.Scenario) })
}

func (rs Results) scenarios() []string {
	return rs.distinct(func(r bench.Result) string { return r.Scenario })
}
func (rs Results) systems() []string {
	return rs.distinct(func(r bench.Result) string { return r.System })
}
func (rs Results) metrics() []string {
	return rs.distinct(func(r bench.Result) string { return r.Metric })
}

// distinct keeps the order of first appearance.
func (rs Results) distinct(field func(bench.Result) string) (names []string) {
	for _, r := range rs {
		if !slices.Contains(names, field(r)) {
			names = append(names, field(r))
		}
	}
	return names
}

// WriteTables writes a table for each scenario, and one of the targets.
func (rs Results) WriteTables(w io.Writer) error {
	var text strings.Builder
	row := func(cells ...string) { text.WriteString(strings.Join(cells, "\t") + "\n") }
	for _, scenario := range rs.scenarios() {
		own := rs.of(scenario)
		row(append([]string{scenario}, own.metrics()...)...)
		for _, system := range own.systems() {
			cells := []string{"  " + system}
			for _, metric := range own.metrics() {
				cells = append(cells, format(own.value(scenario, system, metric)))
			}
			row(cells...)
		}
		row()
	}
	if verdicts := rs.verdicts(); verdicts != nil {
		row("scenario", "system", "metric", "relative to", "target", "reached", "")
		for _, verdict := range verdicts {
			row(verdict...)
		}
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligned, text.String()); err != nil {
		return err
	}
	return aligned.Flush()
}

func format(value float64, known bool) string {
	switch {
	case !known:
		return "-"
	case value >= 1e6:
		return fmt.Sprintf("%.2fM", value/1e6)
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	default:
		return fmt.Sprintf("%.3g", value)
	}
}
