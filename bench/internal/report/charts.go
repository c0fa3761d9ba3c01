package report

import (
	"errors"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/midplane-net/midplane/bench"
	"github.com/midplane-net/midplane/bench/internal/system"
)

const (
	chartWidth  = 24 * vg.Centimeter
	chartHeight = 11 * vg.Centimeter
	barWidth    = 4 * vg.Millimeter
)

// A barChart compares systems in a few scenarios.
type barChart struct {
	file, title string
	metric      string
	unit        string
	scale       float64
	scenarios   []string
}

var barCharts = []barChart{
	{"throughput-members", "Throughput by members", bench.MessageRate, "million messages/s", 1e-6, smallFanouts},
	{"throughput-size", "Throughput by message size", bench.PayloadRate, "payload Gbit/s", 1, []string{"fanout3-64", "fanout3-256", "fanout3-1k", "fanout3-16k"}},
	{"throughput-loss", "Throughput with 0, 1 and 5% loss", bench.MessageRate, "million messages/s", 1e-6, []string{"fanout3-64", "loss3-64", "loss3-64-5pct"}},
	{"outage", "Outage", bench.Outage, "milliseconds", 1, []string{"switchover", "failover-cut", "failover-kill"}},
}

var percentileTitles = map[string]string{
	"rtt":       "Round trip, back to back",
	"rtt-paced": "Round trip, idle between messages",
	"latency":   "One-way latency under load, from the intended send time",
}

// WriteCharts writes an SVG file for each chart that there are results for.
func (rs Results) WriteCharts(directory string) error {
	if err := os.MkdirAll(directory, 0o750); err != nil {
		return err
	}
	var failures error
	for _, chart := range barCharts {
		if own := rs.of(chart.scenarios...); len(own) > 0 {
			failures = errors.Join(failures, own.drawBars(chart, filepath.Join(directory, chart.file+".svg")))
		}
	}
	for scenario, title := range percentileTitles {
		if own := rs.of(scenario); len(own) > 0 {
			failures = errors.Join(failures, own.drawPercentiles(scenario, title, filepath.Join(directory, scenario+".svg")))
		}
	}
	return failures
}

func (rs Results) drawBars(chart barChart, path string) error {
	p := newPlot(chart.title, chart.unit)
	p.Y.Tick.Marker = plot.TickerFunc(evenTicks)
	scenarios, systems := rs.scenarios(), rs.systems()
	for i, name := range systems {
		heights := make(plotter.Values, len(scenarios))
		for j, scenario := range scenarios {
			value, _ := rs.value(scenario, name, chart.metric)
			heights[j] = value * chart.scale
		}
		bars, err := plotter.NewBarChart(heights, barWidth)
		if err != nil {
			return err
		}
		bars.Color, bars.LineStyle.Width = colorOf(name), 0
		bars.Offset = barWidth * vg.Length(2*i+1-len(systems)) / 2
		p.Add(bars)
		p.Legend.Add(name, bars)
	}
	return save(p, scenarios, path)
}

func (rs Results) drawPercentiles(name, title, path string) error {
	scenario, err := bench.ParseScenario(name)
	if err != nil {
		return err
	}
	p := newPlot(title, "microseconds")
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(roundTicks)
	var columns []string
	for _, percentile := range bench.Percentiles {
		columns = append(columns, "p"+strconv.FormatFloat(percentile, 'f', -1, 64))
	}
	for _, sys := range rs.systems() {
		points := make(plotter.XYs, len(columns))
		for i, percentile := range bench.Percentiles {
			points[i].X = float64(i)
			points[i].Y, _ = rs.value(name, sys, scenario.Percentile(percentile))
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		line.Color, line.Width = colorOf(sys), vg.Points(2)
		marks.Color, marks.Shape = line.Color, draw.CircleGlyph{}
		p.Add(line, marks)
		p.Legend.Add(sys, line)
	}
	return save(p, columns, path)
}

// roundNumbers yields 1, 2 and 5 of each decade, without end.
func roundNumbers(yield func(float64) bool) {
	for decade := 0.001; yield(decade) && yield(2*decade) && yield(5*decade); {
		decade *= 10
	}
}

func tick(value float64) plot.Tick { return plot.Tick{Value: value, Label: format(value, true)} }

// roundTicks suits a logarithmic axis.
func roundTicks(_, highest float64) (ticks []plot.Tick) {
	for value := range roundNumbers {
		if value > highest {
			break
		}
		ticks = append(ticks, tick(value))
	}
	return ticks
}

// evenTicks suits a linear axis from zero.
func evenTicks(_, highest float64) (ticks []plot.Tick) {
	const most = 8
	var step float64
	for step = range roundNumbers {
		if most*step >= highest {
			break
		}
	}
	for i := range most + 1 {
		ticks = append(ticks, tick(float64(i)*step))
	}
	return ticks
}

func newPlot(title, unit string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = title, unit
	// Names to the right of their colours stay clear of them in any font.
	p.Legend.Top, p.Legend.Left, p.Legend.Padding = true, true, vg.Millimeter
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 0xe0}
	p.Add(grid)
	return p
}

// save labels the columns, and leaves room on the left for the legend.
func save(p *plot.Plot, columns []string, path string) error {
	p.NominalX(columns...)
	p.X.Min, p.X.Max = -0.4-float64(len(columns))/6, float64(len(columns))-0.5
	return p.Save(chartWidth, chartHeight, path)
}

// palette stays distinct for most kinds of colour blindness.
var palette = []uint32{0xcc3311, 0xee7733, 0x222222, 0x0077bb, 0x88ccee, 0xbbbbbb, 0x117733, 0x44aa99, 0xddcc77, 0x882255, 0x999933}

// colorOf gives a system the same colour in every chart.
func colorOf(name string) color.Color {
	index := slices.IndexFunc(system.All, func(s *system.System) bool { return s.Name == name })
	rgb := palette[(index+len(palette))%len(palette)]
	return color.RGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: 0xff}
}
