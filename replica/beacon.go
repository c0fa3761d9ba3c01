package replica

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
)

const (
	// maxSilence without a beacon ends a feed.
	maxSilence = time.Second
	// Beacons may be lost, so at first they come fast.
	eagerBeacon = 2 * time.Millisecond
	calmBeacon  = maxSilence / 10
)

// A beacon names the feed that the standby wants, and says that it is alive.
type beacon struct {
	Token  uint64
	SentAt time.Duration // by the standby's clock
	Rank   rank
	// Age is how long ago the standby began to serve from its state, if it did. Not
	// every active reads a beacon that has it, so one without it follows.
	Age time.Duration
}

const shortBeacon = 24 // bytes, without Age

// An answer to a beacon is the active's promise to consume nothing without the
// standby until a lease after it. One from no leader dismisses the standby.
type answer struct {
	Token  uint64
	SentAt time.Duration // the beacon's
	Leader uint64
	_      byte // tells it from a beacon
}

func encode[T beacon | answer](value T) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, value) // both have a fixed size
	return data
}

// hear passes the mate's beacons or answers to take, until that or ctx ends it.
func hear[T beacon | answer](ctx context.Context, r *replica, take func(T) error) error {
	datagrams, err := r.node.Listen(r.beaconService())
	if err != nil {
		return err
	}
	defer func() { _ = datagrams.Close() }()
	for m, err := range datagrams.Messages(ctx) {
		if len(m.Data) == shortBeacon {
			m.Data = slices.Concat(m.Data, make([]byte, 8))
		}
		var value T
		if n, bad := binary.Decode(m.Data, binary.BigEndian, &value); bad == nil && n == len(m.Data) && m.From == r.node.Addr().Mate() {
			err = take(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) sendBeacons(ctx context.Context, beacons *midplane.Sender) (err error) {
	for interval := eagerBeacon; err == nil; interval = min(interval+interval/4, calmBeacon) {
		now, own := f.now(), f.ownRank()
		data := encode(beacon{f.token, now, own, now - f.servedFrom})
		if own.served() {
			_ = beacons.Send(ctx, data) // the next Send fails alike
		}
		if err = beacons.Send(ctx, data[:shortBeacon]); err == nil {
			err = sleep(ctx, interval)
		}
	}
	return err
}

func (f *follower) hearAnswers(ctx context.Context) error {
	return hear(ctx, f.replica, func(a answer) error {
		switch {
		case a.Token != f.token:
		case a.Leader == 0:
			return errFeedOver
		default:
			f.promise.Store(&a)
		}
		return nil
	})
}

// greet starts a feed for each new token in a beacon, and keeps it alive. It
// never waits for the service. A standby that lags gets no answer.
func (l *leader) greet(ctx context.Context) error {
	answers, err := l.node.Datagrams(l.node.Addr().Mate(), l.beaconService())
	if err != nil {
		return err
	}
	defer l.closeLater(answers)
	s := &standby{ctx: ctx, dismiss: func() {}}
	silence := time.AfterFunc(maxSilence, s.dismiss)
	defer func() { silence.Stop() }()
	return hear(ctx, l.replica, func(b beacon) error {
		if b.Token != s.token {
			silence.Stop()
			s.dismiss()
			s = newStandby(ctx, b.Token)
			silence = time.AfterFunc(maxSilence, s.dismiss)
			select {
			case <-l.greeted: // it has just been dismissed
			default:
			}
			l.greeted <- s
		}
		silence.Reset(maxSilence)
		a := answer{Token: b.Token, SentAt: b.SentAt}
		if step := l.step.Load(); l.promise(step) {
			a.Leader = l.id
			defer nudge(step.promised)
		} else if s.ctx.Err() == nil {
			return nil
		}
		_ = answers.TrySend(encode(a)) // the next beacon brings another
		return nil
	})
}

// promise reports whether the active is now bound to wait for the standby. It
// looks again, since whoever saw the lockstep end may have read the old time.
func (l *leader) promise(step *lockstep) bool {
	if step.holds() {
		l.bind()
	}
	return step.holds()
}

// bind has the active consume nothing without a standby for a lease from now.
func (l *leader) bind() { l.promisedUntil.Store(int64(l.now() + l.limits.lease)) }
