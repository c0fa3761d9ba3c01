package workload

import (
	"errors"

	"github.com/midplane-net/midplane/internal/clock"
)

// receive checks messages until every sender has ended its stream.
func (w *worker) receive() error {
	var failure error
	open := w.Senders
	timed, echoes := w.Kind == Latency, w.Kind.Echoes()
	err := w.endpoint.Receive(func(message []byte) bool {
		if len(message) != w.Size {
			open--
			return open > 0
		}
		if failure = w.checker.check(message); failure != nil {
			return false
		}
		if timed {
			w.samples = append(w.samples, clock.Now()-dueOf(message))
		}
		if echoes {
			failure = w.sendNow(message)
		}
		return failure == nil
	})
	return errors.Join(err, failure)
}

// serveAsMate reports each message at once, since the worker may be killed at
// any time. Only the harness sees both mates, so it does the checking.
func (w *worker) serveAsMate() error {
	ended := make(chan error, 2)
	go func() {
		var failure error
		err := w.endpoint.Receive(func(message []byte) bool {
			if len(message) != w.Size {
				return false
			}
			failure = w.say(arrivalLine, labelOf(message), clock.Now().Nanoseconds())
			return failure == nil
		})
		ended <- errors.Join(err, failure)
	}()
	if switcher, ok := w.endpoint.(Switcher); ok {
		go func() {
			if !w.commands.Scan() {
				return
			}
			if err := switcher.Switchover(); err != nil {
				ended <- err
			}
		}()
	}
	return <-ended
}
