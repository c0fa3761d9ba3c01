package workload

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

// A worker runs one job over one endpoint.
type worker struct {
	Job
	endpoint Endpoint
	commands *bufio.Scanner
	output   *bufio.Writer
	source   *source
	checker  *checker
	start    time.Duration
	samples  []time.Duration
}

// Serve is the life of a worker. It returns when its commands end.
func Serve(job Job, endpoint Endpoint, commands io.Reader, output io.Writer) error {
	w := &worker{
		Job:      job,
		endpoint: endpoint,
		commands: bufio.NewScanner(commands),
		output:   bufio.NewWriter(output),
		source:   newSource(job, 0),
		checker:  newChecker(job),
		samples:  make([]time.Duration, 0, job.Duration/time.Microsecond),
	}
	if err := w.say(Ready); err != nil || !w.commands.Scan() {
		return err
	}
	if err := profiled(job.Profile, w.measure); err != nil {
		return err
	}
	if err := w.say(Done); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, commands)
	return err
}

func (w *worker) say(words ...any) error {
	w.note(words...)
	return w.output.Flush()
}

// note leaves its error for the next flush.
func (w *worker) note(words ...any) { _, _ = fmt.Fprintln(w.output, words...) }

func (w *worker) measure() error {
	warm := make(chan uint64, 1)
	if w.Kind == Throughput {
		time.AfterFunc(w.Duration/2, func() { warm <- allocations() })
	}
	w.start = clock.Now()
	if err := w.part()(); err != nil {
		return err
	}
	elapsed := clock.Now() - w.start
	if w.Kind == Throughput { // at the rate of the second half, when queues and pools have grown
		atHalf := <-warm
		w.note(allocationsLine, 2*(allocations()-atHalf))
	}

	w.note(messagesLine, max(w.source.sent, w.checker.received))
	w.note(elapsedLine, elapsed.Nanoseconds())
	for _, sample := range w.samples {
		w.note(sampleLine, sample.Nanoseconds())
	}
	if repairer, ok := w.endpoint.(Repairer); ok && w.Sends() {
		resent, err := repairer.Resent()
		if err != nil {
			return err
		}
		w.note(resentLine, resent)
	}
	return nil
}

func allocations() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

// part picks the loop that this worker runs.
func (w *worker) part() func() error {
	switch {
	case w.Kind == Idle:
		return func() error {
			Sleep(w.Duration)
			return nil
		}
	case !w.Sends() && w.Kind.Redundant():
		return w.serveAsMate
	case !w.Sends():
		return w.receive
	case w.Kind == Throughput:
		return w.flood
	case w.Kind.Echoes():
		return w.ping
	default:
		return w.sendOnSchedule
	}
}

func profiled(path string, f func() error) (err error) {
	if path == "" {
		return f()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return f()
}
