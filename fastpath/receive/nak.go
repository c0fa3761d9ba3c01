package receive

import (
	"cmp"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A NAK is repeated after one and a half times the time that repairs have been taking.
const (
	initialRepairTime = 500 * time.Microsecond
	minNakRetry       = 300 * time.Microsecond
	maxNakRetry       = 20 * time.Millisecond
)

// nakIfDue asks for each missing frame once it is later than the path makes
// frames, and again for those that stay missing. It returns when it is next due.
func (s *stream) nakIfDue() time.Duration {
	if s.received == s.known {
		return control.Never
	}
	now, nak, limit, due := s.side.Now, &s.side.nak, s.limit(), control.Never
	s.learn(s.known, limit)
	nak.Session, nak.Ranges = s.terms.Session, nak.Ranges[:0]
	for seq := s.received; seq.Before(limit) && seq != s.end(); seq++ {
		at := s.at(seq)
		if at.Payload != nil {
			continue
		}
		if at.missedAt = cmp.Or(at.missedAt, now); now >= s.askAt(at) {
			if len(nak.Ranges) == wire.MaxRanges {
				s.sendNak()
			}
			if nak.Ranges, at.askedAt = extend(nak.Ranges, seq), now; at.asks == 0 {
				at.missedAt = now
			}
			at.asks++
		}
		due = min(due, s.askAt(at))
	}
	if len(nak.Ranges) > 0 {
		s.sendNak()
		s.owed = true // it shares the frame
	}
	return due
}

func (s *stream) askAt(missing *slot) time.Duration {
	if missing.asks == 0 {
		return missing.missedAt + s.reordering.allowance
	}
	return missing.askedAt + control.Backoff(max(s.repairTime*3/2, minNakRetry), missing.asks-1, maxNakRetry)
}

func (s *stream) sendNak() {
	side := s.side
	side.Wire.Send(s.peer, &side.nak)
	side.nak.Ranges = side.nak.Ranges[:0]
	side.Counters.NaksSent++
}

// noteLate learns from a frame that had been missed.
func (s *stream) noteLate(seq wire.Seq, at *slot) {
	now := s.side.Now
	switch at.asks {
	case 0:
		s.reordering.overtaken(now - at.missedAt)
		return
	case 1:
		s.reordering.repaired(seq, at.askedAt, now, s.repairTime)
	}
	// A repair lets the sender's window move, and it may be stuck there.
	s.owed = s.owed || s.slots.Len() > wire.MaxWindow/4
	// From the first request, or a path slower than the estimate would never correct it.
	s.repairTime += (min(now-at.missedAt, 4*s.repairTime+minNakRetry, maxNakRetry) - s.repairTime) / 8
}
