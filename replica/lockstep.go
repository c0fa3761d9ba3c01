package replica

import (
	"context"
	"errors"
	"time"

	"github.com/midplane-net/midplane"
)

var errStalled = errors.New("replica: the standby has stalled")

// A lockstep is a spell in which the active consumes only what the standby has
// applied. It ends for good when a wait fails or lasts too long.
type lockstep struct {
	feed     *midplane.Sender
	stall    time.Duration
	ctx      context.Context
	end      context.CancelCauseFunc
	promised chan struct{} // nudged for each promise
	// dropped is closed once the service knows that the lockstep has ended.
	dropped chan struct{}
}

func newLockstep(s *standby, stall time.Duration) *lockstep {
	step := &lockstep{feed: s.feed, stall: stall, promised: make(chan struct{}, 1), dropped: make(chan struct{})}
	step.ctx, step.end = context.WithCancelCause(s.ctx)
	return step
}

// holds reports whether there is a lockstep that has not ended.
func (s *lockstep) holds() bool { return s != nil && s.ctx.Err() == nil }

// awaitPromises waits for enough that the standby has one, though some are lost.
func (s *lockstep) awaitPromises() bool {
	for range 3 {
		select {
		case <-s.promised:
		case <-s.ctx.Done():
		}
	}
	return s.holds()
}

// send reports whether the message is on its way.
func (s *lockstep) send(message []byte) bool {
	return s.holds() && (s.feed.TrySend(message) == nil || s.wait(func(ctx context.Context) error { return s.feed.Send(ctx, message) }))
}

// flush reports whether the standby has applied all that was shipped. What is
// shipped after the end goes to the backlog, so it looks again.
func (s *lockstep) flush() bool { return s.holds() && s.wait(s.feed.Flush) && s.holds() }

func (s *lockstep) wait(call func(context.Context) error) bool {
	defer time.AfterFunc(s.stall, func() { s.end(errStalled) }).Stop()
	err := call(s.ctx)
	if err != nil {
		s.end(err)
	}
	return err == nil
}
