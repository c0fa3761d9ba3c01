package workload

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The words that a worker and its harness exchange, each on a line.
const (
	Ready  = "ready"
	Go     = "go"
	Switch = "switch" // tells an active to hand over
	Done   = "done"
)

// The names of a report's lines.
const (
	messagesLine    = "messages"
	elapsedLine     = "elapsed"
	allocationsLine = "allocations"
	resentLine      = "resent"
	sampleLine      = "sample"
	arrivalLine     = "arrival"
	changesLine     = "changes"
)

// A Report is what a worker saw.
type Report struct {
	Messages int           // sent by a sender, received by a receiver
	Elapsed  time.Duration // from "go" to the last message
	Samples  []time.Duration
	Arrivals []Arrival

	// Each of these has one element, or none where it is unknown.
	Allocations, Resent []float64
	Changes             []int // that a table's reader had been told of, when it was last verified
}

// An Arrival is a message in the hands of an active's application.
type Arrival struct {
	Sequence int
	Time     time.Duration // by clock.Now
}

// Add takes in one line of a worker's output: a name and its numbers.
func (r *Report) Add(line string) error {
	var value float64
	var err error
	switch name, rest, _ := strings.Cut(line, " "); name {
	case messagesLine:
		r.Messages, err = strconv.Atoi(rest)
	case elapsedLine:
		r.Elapsed, err = time.ParseDuration(rest + "ns")
	case allocationsLine:
		value, err = strconv.ParseFloat(rest, 64)
		r.Allocations = append(r.Allocations, value)
	case resentLine:
		value, err = strconv.ParseFloat(rest, 64)
		r.Resent = append(r.Resent, value)
	case changesLine:
		r.Changes = make([]int, 1)
		r.Changes[0], err = strconv.Atoi(rest)
	case sampleLine:
		value, err = strconv.ParseFloat(rest, 64)
		r.Samples = append(r.Samples, time.Duration(value))
	case arrivalLine:
		var arrival Arrival
		_, err = fmt.Sscan(rest, &arrival.Sequence, &arrival.Time)
		r.Arrivals = append(r.Arrivals, arrival)
	default:
		return fmt.Errorf("worker said %q", line)
	}
	return err
}
