package send

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
)

const (
	// As a burst goes on the application kicks ever more rarely, down to once in
	// bellFrames. A part of a frame waits at most collectTime for more.
	bellFrames  = 32
	collectTime = 50 * time.Microsecond
)

// A Tempo is how soon a kick follows the last.
type Tempo uint8

// The tempos.
const (
	Lone   Tempo = iota // nothing is to be held back
	Steady              // a burst may go on, but none begins
	Burst               // more is likely to follow, so a part of a frame may wait for it
)

// A burst is a stream's filling of frames while messages come fast.
type burst struct {
	bursting  bool
	prompt    bool          // the next run holds nothing back
	cutBytes  int           // in full frames, in this run
	collectAt time.Duration // when to stop holding back a part of a frame, or zero
}

// Kick says that the application has written to the queue, or waits on it.
func (s *Sender) Kick(tempo Tempo) {
	s.bursting, s.prompt = tempo == Burst || tempo == Steady && s.bursting, tempo == Lone
	if !s.started {
		s.started = true
		s.needLinks()
	}
	switch side, queue := s.side, &s.framer.queue; {
	case s.phase == ended || !queue.Refresh():
	case s.queued:
		// It may be waiting for the NIC, and must not be kicked for every message meanwhile.
		queue.RingAt(queue.Len() + s.longestBell())
	case s.bursting || queue.Len() > side.Self.MTU:
	// A lone message is sealed ahead of the turn's other work. Whatever else the stream
	// had to do first would have queued it, unless the news of that is still unread.
	case !side.Backlogged() && side.Wire.Room() > 0 && !side.Wire.Readable() && s.is(control.StateOpen) && !s.suspended() && !s.dormant():
		s.owner.sendOne()
	}
	s.wake()
}

// cut asks the framer for a piece, holding a last one back during a burst.
func (s *Sender) cut(next *piece, capacity int, continuing, span bool) outcome {
	now := s.side.Now
	overdue := !continuing && s.collectAt != 0 && now >= s.collectAt
	hold := (s.bursting || continuing) && !s.prompt && !overdue && s.phase == accepting && s.flush <= s.framer.nextID
	result := s.framer.cut(next, capacity, hold, span)
	switch result {
	case cutHeld:
		if s.collectAt == 0 {
			s.side.collecting = append(s.side.collecting, s)
		}
		if s.collectAt == 0 || continuing {
			s.collectAt = now + collectTime
		}
		s.bursting = true
		s.dueBy(s.collectAt)
	case cutLast, cutEmpty:
		s.endBurst()
	case cutNoMemory:
		s.dueBy(now + memory.Retry)
	case cutFull:
		s.cutBytes += capacity
	case cutCorrupt:
	}
	return result
}

// Gathering returns about how many messages come between two kicks of a burst that
// is filling one frame. It is zero for any other stream.
func (s *Sender) Gathering() int {
	if s.collectAt == 0 || s.cutBytes > 0 {
		return 0
	}
	return s.framer.held // see setBell
}

func (s *Sender) endBurst() {
	if s.collectAt != 0 {
		s.side.collecting = control.Without(s.side.collecting, s)
	}
	s.bursting, s.collectAt = false, 0
}

// EndBursts sends what is held back, because an application is about to wait.
func (side *Side) EndBursts() {
	for _, s := range side.collecting {
		s.bursting, s.collectAt = false, 0
		s.wake()
	}
	clear(side.collecting)
	side.collecting = side.collecting[:0]
}

// setBell tells the application when to kick. Even a stream that waits for an
// ACK wants a kick now and then, in case nobody else is turning the engine.
func (s *Sender) setBell(result outcome) {
	queue := &s.framer.queue
	waiting := queue.Len()
	more := min(max(waiting+2*s.cutBytes, 1), s.longestBell())
	if result == cutLast || result == cutEmpty {
		waiting, more = 0, 1
	}
	if !queue.RingAt(waiting + more) {
		s.wake()
	}
}

func (s *Sender) longestBell() int {
	return min(bellFrames*s.side.Self.MTU, len(s.framer.queue.Bytes)/4)
}
