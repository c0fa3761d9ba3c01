package bench

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/midplane-net/midplane/bench/internal/host"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// The metrics. Costs are summed over all workers, per message sent.
const (
	MessageRate = "msgs_per_s" // at the slowest receiver; of a table, entries
	PayloadRate = "payload_gbit_per_s"
	LineShare   = "line_rate_share" // of the bottleneck, that is payload
	CPU         = "cpu_ns_per_msg"
	Allocations = "allocs_per_msg" // once warm; known for workers in Go
	Lost        = "lost_share"     // by systems that repair nothing
	Resent      = "resent_share"
	Outage      = "outage_ms"
	Repeated    = "repeated_msgs"

	// Of an idle pair's daemons: shares of one core, and memory.
	ActiveCPU       = "active_cpu_share"
	StandbyCPU      = "standby_cpu_share"
	ActiveResident  = "active_resident_mib"
	StandbyResident = "standby_resident_mib"

	// Of a table's readers, the worst. Memory is at its peak.
	ReaderResident = "reader_resident_mib"      // of the process that has the copy
	CardResident   = "with_daemon_resident_mib" // what the two share counts twice
	ReaderGrowth   = "reader_growth_mib"        // beyond what that process had before it followed
	Changes        = "changes_per_reader"
	DownloadBytes  = "download_bytes"
	ResyncBytes    = "resync_bytes"
	ResyncShare    = "resync_share" // of a download
)

// Percentiles are those reported of round trips and latencies.
var Percentiles = []float64{50, 90, 99, 99.9}

// Percentile names the metric for one of the [Percentiles].
func (s Scenario) Percentile(p float64) string {
	if s.Kind.Echoes() {
		return fmt.Sprintf("rtt_p%v_us", p)
	}
	return fmt.Sprintf("latency_p%v_us", p)
}

// Headline names the scenario's main metric.
func (s Scenario) Headline() string {
	switch {
	case s.Kind == workload.Throughput, s.Kind == workload.TableLoad, s.Kind == workload.TableLate:
		return MessageRate
	case s.Kind == workload.TableResync:
		return ResyncShare
	case s.Kind == workload.TableTakeover:
		return Changes
	case s.Kind == workload.Idle:
		return ActiveCPU
	case s.Kind.Redundant():
		return Outage
	default:
		return s.Percentile(50)
	}
}

type metrics map[string]float64

func (t *trial) metrics() (metrics, error) {
	if t.Kind == workload.Idle {
		return t.idleCosts(), nil
	}
	var sent int
	for _, sender := range t.outcomes[:t.Senders] {
		sent += sender.Messages
	}
	m := metrics{}
	if t.Kind.Redundant() {
		return m, t.measureOutage(m, sent)
	}
	fewest := sent
	for _, receiver := range t.receivers() {
		if receiver.Messages != sent && !t.unreliable() {
			return nil, fmt.Errorf("%d messages were sent, and %d received", sent, receiver.Messages)
		}
		fewest = min(fewest, receiver.Messages)
	}
	if t.unreliable() {
		m[Lost] = float64(sent-fewest) / float64(sent)
	}
	if t.Kind != workload.Throughput {
		return m, t.measurePercentiles(m)
	}
	t.measureRates(m)
	t.measureCosts(m, float64(sent)*t.worth)
	return m, nil
}

// receivers returns what each saw. The instances of a service count as one.
func (t *trial) receivers() []host.Outcome {
	if !t.Shape.Spreads() {
		return t.outcomes[t.Senders:]
	}
	var all host.Outcome
	for _, instance := range t.outcomes[t.Senders:] {
		all.Messages, all.Elapsed = all.Messages+instance.Messages, max(all.Elapsed, instance.Elapsed)
	}
	return []host.Outcome{all}
}

func (t *trial) idleCosts() metrics {
	active, standby := t.outcomes[t.Senders], t.outcomes[t.Senders+1]
	return metrics{
		ActiveCPU:       float64(active.DaemonCPU) / float64(active.Elapsed),
		StandbyCPU:      float64(standby.DaemonCPU) / float64(standby.Elapsed),
		ActiveResident:  mebibytes(active.DaemonResident),
		StandbyResident: mebibytes(standby.DaemonResident),
	}
}

func mebibytes(bytes uint64) float64 { return float64(bytes) / (1 << 20) }

func (t *trial) measureRates(m metrics) {
	slowest := math.Inf(1)
	for _, receiver := range t.receivers() {
		// A receiver that was late to start its clock gains nothing by it.
		slowest = min(slowest, float64(receiver.Messages)*t.worth/max(receiver.Elapsed, t.Duration).Seconds())
	}
	bits := slowest * float64(t.Size) * 8
	m[MessageRate], m[PayloadRate] = slowest, bits/1e9
	if t.linkRate() > 0 {
		m[LineShare] = bits / float64(t.linkRate())
	}
}

func (t *trial) measureCosts(m metrics, messages float64) {
	for _, worker := range t.outcomes {
		m[CPU] += float64(worker.CPU) / messages
		for _, count := range worker.Allocations {
			m[Allocations] += count / messages
		}
		for _, share := range worker.Resent {
			m[Resent] += share / float64(t.Senders)
		}
	}
}

func (t *trial) measurePercentiles(m metrics) error {
	const digits = 3
	histogram := hdrhistogram.New(1, int64(t.Duration+trialPatience), digits)
	for _, worker := range t.outcomes {
		warmUp := len(worker.Samples) / 10
		for _, sample := range worker.Samples[warmUp:] {
			if err := histogram.RecordValue(int64(sample)); err != nil {
				return err
			}
		}
	}
	for _, p := range Percentiles {
		m[t.Percentile(p)] = float64(histogram.ValueAtPercentile(p)) / float64(time.Microsecond)
	}
	return nil
}

// measureOutage joins what the two mates saw into one stream.
func (t *trial) measureOutage(m metrics, sent int) error {
	before, after := t.outcomes[t.Senders].Arrivals, t.outcomes[t.Senders+1].Arrivals
	switch {
	case len(before) == 0:
		return errors.New("the active got no message")
	case len(after) == 0:
		return errors.New("the standby never took over")
	case after[0].Time < t.faultTime:
		return errors.New("the standby took over before the fault")
	}
	outage := after[0].Time - t.faultTime
	if t.Fault == Handover {
		outage = longestGap(slices.Concat(before, after), t.faultTime, after[0].Time)
	}
	m[Outage] = float64(outage) / float64(time.Millisecond)

	if t.unreliable() {
		m[Lost] = float64(sent-len(before)-len(after)) / float64(sent)
		return nil
	}
	resumed := after[0].Sequence
	if resumed > len(before) || !consecutive(before, 0) || !consecutive(after, resumed) || resumed+len(after) != sent {
		return fmt.Errorf("messages are lost or out of order: of %d, the active got %d, and the standby %d from number %d",
			sent, len(before), len(after), resumed)
	}
	m[Repeated] = float64(len(before) - resumed)
	return nil
}

// longestGap returns the longest wait for a message that came between from and to.
func longestGap(stream []workload.Arrival, from, to time.Duration) (longest time.Duration) {
	for i, arrival := range stream[1:] {
		if from <= arrival.Time && arrival.Time <= to {
			longest = max(longest, arrival.Time-stream[i].Time)
		}
	}
	return longest
}

func consecutive(stream []workload.Arrival, first int) bool {
	for i, arrival := range stream {
		if arrival.Sequence != first+i {
			return false
		}
	}
	return true
}
