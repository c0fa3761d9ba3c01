package e2e

import (
	"context"
	"testing"

	"github.com/midplane-net/midplane"
)

// impatient ends as soon as a call waits on it, as a timeout of 0 does in C.
type impatient struct {
	context.Context
	cancel context.CancelFunc
}

func (c impatient) Done() <-chan struct{} {
	c.cancel()
	return c.Context.Done()
}

func TestNoSendWaitsForAnotherWhileThereIsRoom(t *testing.T) {
	const goroutines, each = 3, 1000
	onEveryBackend(t, func(r *rig) {
		conn, _ := r.connection(midplane.WithHoldTime(midplane.Forever))
		message := make([]byte, 8) // so that all of them together fit in the queue
		for range goroutines {
			r.spawn(func() (err error) {
				for i := 0; i < each && err == nil; i++ {
					err = conn.TrySend(message)
				}
				return err
			})
			r.spawn(func() (err error) {
				ctx, cancel := context.WithCancel(r.ctx)
				defer cancel()
				for i := 0; i < each && err == nil; i++ {
					err = conn.SendPriority(impatient{ctx, cancel}, message, midplane.Priority(i%2))
				}
				return err
			})
		}
		r.join()
	})
}
