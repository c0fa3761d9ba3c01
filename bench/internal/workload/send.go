package workload

import (
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane/internal/clock"
)

// hasTimeFor gives even a source that was held up for the whole trial one turn.
func (w *worker) hasTimeFor(source *source) bool {
	return source.sent == 0 || clock.Now()-w.start < w.Duration
}

func (w *worker) flood() error {
	var others errgroup.Group
	sent := make([]int, w.Shape.Sources())
	for i := 1; i < len(sent); i++ {
		others.Go(func() error {
			source := newSource(w.Job, i)
			defer func() { sent[i] = source.sent }()
			return w.floodFrom(source)
		})
	}
	if err := errors.Join(w.floodFrom(w.source), others.Wait()); err != nil {
		return err
	}
	for _, count := range sent {
		w.source.sent += count
	}
	return w.endStream()
}

func (w *worker) floodFrom(source *source) error {
	// Reading the clock costs as much as sending a small message.
	burst := 1 + (16<<10)/max(w.Size, 64)
	for w.hasTimeFor(source) {
		for range burst {
			if err := w.endpoint.Send(source.next(0)); err != nil {
				return err
			}
		}
	}
	return nil
}

// sendOnSchedule stamps each message with the time at which it was due, so
// that a stall counts against every message that it held up.
func (w *worker) sendOnSchedule() error {
	for due := w.start; due-w.start < w.Duration; due += w.Interval {
		for clock.Now() < due {
			if err := w.endpoint.Push(); err != nil {
				return err
			}
			if w.Kind.Redundant() {
				Sleep(due - clock.Now()) // the pair's timers need the CPU
			}
		}
		if err := w.endpoint.Send(w.source.next(due)); err != nil {
			return err
		}
	}
	return w.endStream()
}

func (w *worker) ping() error {
	var wrong error
	checkEcho := func(message []byte) bool {
		wrong = w.checker.check(message)
		return false
	}
	for w.hasTimeFor(w.source) {
		if w.Interval > 0 {
			Sleep(w.Interval)
		}
		sent := clock.Now()
		if err := w.sendNow(w.source.next(sent)); err != nil {
			return err
		}
		if err := errors.Join(w.endpoint.Receive(checkEcho), wrong); err != nil {
			return err
		}
		w.samples = append(w.samples, clock.Now()-sent)
	}
	return w.endStream()
}

func (w *worker) sendNow(message []byte) error {
	if err := w.endpoint.Send(message); err != nil {
		return err
	}
	return w.endpoint.Push()
}

func (w *worker) endStream() error {
	err := w.sendNow(w.source.end())
	if w.Unreliable {
		// Receivers that overflowed have room again by the last of these.
		for pause := time.Millisecond; pause < 50*time.Millisecond && err == nil; pause *= 2 {
			Sleep(pause)
			err = w.sendNow(w.source.end())
		}
	}
	return err
}
