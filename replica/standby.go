package replica

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
)

// A standby is the active's end of a feed. It is in one of three states:
//
//	lagging    The active consumes alone, and keeps the records in a backlog. This
//	           is how it starts, with the snapshot. Once the backlog is empty:
//	lockstep   The active consumes only what the standby has applied, and promises
//	           that. If it has waited for too long, the standby is lagging again.
//	dismissed  It fell silent, or its feed broke, or its backlog stayed full.
//
// So a slow Restore or Apply loses the standby nothing but time.
type standby struct {
	token   uint64
	ctx     context.Context
	dismiss context.CancelFunc
	feed    *midplane.Sender
	drained chan struct{} // nudged when the backlog has shrunk

	// Under the leader's lock:
	backlog [][]byte
	bytes   int
	// allowance is the size of backlog above which the active pauses. It is lifted
	// while the standby is stuck, and falls as it applies, so that it gains on any load.
	allowance int
}

func newStandby(ctx context.Context, token uint64) *standby {
	s := &standby{token: token, drained: make(chan struct{}, 1)}
	s.ctx, s.dismiss = context.WithCancel(ctx)
	return s
}

// cost is about what a message takes in a backlog.
func cost(message []byte) int { return len(message) + 32 }

// maxStrikes bounds the doubling of what a standby's stalls cost it.
const maxStrikes = 6

// protect looks after one standby after another.
func (l *leader) protect(ctx context.Context) error {
	for {
		select {
		case s := <-l.greeted:
			if err := l.lookAfter(ctx, s); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *leader) lookAfter(ctx context.Context, s *standby) (err error) {
	defer s.dismiss()
	if s.feed, err = l.connect(s.token); err != nil {
		return err
	}
	defer l.closeLater(s.feed)

	l.mu.Lock()
	began := l.now()
	state, err := l.snapshot(l.id)
	held := l.now() - began
	l.standby = s
	l.window.restart()
	l.mu.Unlock()
	defer l.locked(func() { l.standby = nil })
	if err != nil {
		return err
	}
	if deliver(s.ctx, s.feed, state...) != nil {
		s.dismiss()
		return sleep(ctx, held+l.limits.pause()) // so that one that keeps failing cannot have all of the active's time
	}
	for step := l.catchUp(s); step != nil; step = l.catchUp(s) {
		if err := l.keepStep(step); err != nil {
			return err
		}
	}
	return nil
}

// catchUp delivers the backlog in rounds. It returns the lockstep that follows,
// or nil if the standby is to be dismissed.
func (l *leader) catchUp(s *standby) (step *lockstep) {
	var round [][]byte
	for size := 1; ; {
		began := l.now()
		if deliver(s.ctx, s.feed, round...) != nil || s.ctx.Err() != nil {
			return nil
		}
		size = resize(size, l.now()-began, len(round) == size)

		l.mu.Lock()
		s.drop(len(round))
		round = s.backlog[:min(size, len(s.backlog))]
		if l.now() < l.benchedUntil {
			s.allowance = math.MaxInt
		} else if len(round) == 0 {
			step, s.allowance = newLockstep(s, l.limits.stall), math.MaxInt
			l.step.Store(step)
			l.window.restart()
		}
		l.mu.Unlock()
		if nudge(s.drained); step != nil {
			return step
		} else if len(round) == 0 {
			_ = sleep(s.ctx, calmBeacon) // the next round notices a dismissal
		}
	}
}

// drop forgets messages that the standby has consumed. The active may add half as much.
func (s *standby) drop(count int) {
	before := s.bytes
	for _, message := range s.backlog[:count] {
		s.bytes -= cost(message)
	}
	clear(s.backlog[:count])
	s.backlog = s.backlog[count:]
	s.allowance = max(min(s.allowance, before)-(before-s.bytes)/2, 0)
}

// keepStep lasts as long as the lockstep, and tells the service of it.
func (l *leader) keepStep(step *lockstep) error {
	began := l.now()
	if step.awaitPromises() {
		l.setProtected(true)
		<-step.ctx.Done()
		l.setProtected(false)
	}
	if err := l.checkActive(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.now()-began > l.limits.stall<<maxStrikes {
		l.strikes = 0
	}
	if errors.Is(context.Cause(step.ctx), errStalled) {
		l.strike()
	}
	l.step.Store(nil)
	close(step.dropped)
	return nil
}

// strike notes that a standby has held the active up in vain. From the second
// time on it is kept out of lockstep for a while, each time for longer.
func (l *leader) strike() {
	l.benchedUntil = l.now() + l.limits.stall<<l.strikes - l.limits.stall
	l.strikes = min(l.strikes+1, maxStrikes)
}

func (l *leader) setProtected(protected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.protected.Store(protected)
	l.service.Protected(protected)
}

// ship passes a run of records on, under the lock.
func (l *leader) ship(run []byte) {
	switch s := l.standby; {
	case s == nil:
	case len(run) > midplane.MaxMessage:
		var long parts
		_, _ = long.Write(run)
		for _, message := range slices.Concat(long, parts{{kindLongRun}}) {
			l.ship(message)
		}
	case !l.step.Load().send(run):
		s.backlog, s.bytes = append(s.backlog, bytes.Clone(run)), s.bytes+cost(run)
	}
}

// yield pauses the active for a lagging standby, but only while that is applying.
// A full backlog gets more patience, and more each time, since to give up then
// is to begin again with a snapshot.
func (l *leader) yield() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := l.standby; s != nil && s.ctx.Err() == nil && s.bytes > min(s.allowance, l.limits.backlog); {
		full, patience := s.bytes > l.limits.backlog, l.limits.pause()
		if full {
			patience = l.limits.stall << l.strikes
		}
		l.mu.Unlock()
		l.window.restart()
		stalled := false
		select {
		case <-s.drained:
		case <-s.ctx.Done():
		case <-time.After(patience):
			stalled = true
		}
		l.mu.Lock()
		if stalled && full {
			l.strike()
			s.dismiss()
		} else if stalled {
			s.allowance = math.MaxInt
		}
	}
}
