package replica

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/midplane-net/midplane"
)

// Beacons may be lost, so at first they come fast.
const (
	eagerBeacon = 2 * time.Millisecond
	calmBeacon  = maxSilence / 10
)

// A beacon names the session that the standby wants, and says that it is alive.
type beacon struct {
	Session uint64
	SentAt  time.Duration // by the standby's clock
	Rank    rank
}

// An answer to a beacon is the active's promise to consume nothing without the
// standby until a lease after it. One from no leader dismisses the standby.
type answer struct {
	Session uint64
	SentAt  time.Duration // the beacon's
	Leader  uint64
	_       byte // tells it from a beacon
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

func (r *replica) sendBeacons(ctx context.Context, beacons *midplane.Sender, session uint64) error {
	for interval := eagerBeacon; ; interval = min(interval+interval/4, calmBeacon) {
		if err := beacons.Send(ctx, encode(beacon{session, r.now(), r.ownRank()})); err != nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// hearAnswers keeps the latest promise. A standby that is stuck begins no other
// session when it is dismissed, and so costs no snapshot until it is well again.
func (r *replica) hearAnswers(ctx context.Context, session uint64, latest *answer) error {
	return hear(ctx, r, func(a answer) error {
		switch {
		case a.Session != session:
		case a.Leader == 0:
			return errSessionOver
		default:
			*latest = a
		}
		return nil
	})
}

// greet starts a session for each new name in a beacon, and keeps it alive. It
// never waits for the service.
func (l *leader) greet(ctx context.Context) error {
	answers, err := l.node.Datagrams(l.node.Addr().Mate(), l.beaconService())
	if err != nil {
		return err
	}
	defer l.closeLater(answers)
	s := &session{ctx: ctx, end: func() {}}
	silence := time.AfterFunc(maxSilence, s.end)
	defer func() { silence.Stop() }()
	return hear(ctx, l.replica, func(b beacon) error {
		if b.Session != s.name {
			silence.Stop()
			s.end()
			s = newSession(ctx, b.Session)
			silence = time.AfterFunc(maxSilence, s.end)
			select {
			case <-l.greeted: // it has just been ended
			default:
			}
			l.greeted <- s
		}
		a := answer{Session: b.Session, SentAt: b.SentAt}
		if l.promise(s) {
			silence.Reset(maxSilence)
			a.Leader = l.id
		}
		_ = answers.TrySend(encode(a)) // the next beacon brings another
		return nil
	})
}

// promise reports whether the active is now bound to wait for the standby. It
// looks again, since whoever saw the session end may have read the old time.
func (l *leader) promise(s *session) bool {
	if s.ctx.Err() == nil {
		l.bind()
	}
	return s.ctx.Err() == nil
}

// bind has the active consume nothing without a standby for a lease from now.
func (l *leader) bind() { l.promisedUntil.Store(int64(l.now() + lease)) }
