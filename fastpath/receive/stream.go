package receive

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/recovery"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

type streamKey struct {
	sender wire.Tag
	lane   wire.Lane
}

// A stream outlasts its sessions, so that a message is delivered once however
// often the sender joins again.
type stream struct {
	side *Side
	peer *control.Peer
	key  streamKey
	// origin is the key of its first life. A durable stream may have more.
	origin wire.Origin
	name   *name
	feeds  []*feed

	session   session
	terms     wire.Join      // of the latest session
	reason    wire.Reason    // why it is frozen, or has left
	authority wire.Authority // of the latest frame
	ending

	window
	unpacker
	feedback
	counted, countedByName time.Duration // by the censuses

	// Every member of a group has the frames before stable. Later ones are kept.
	stable wire.Seq
	kept   *recovery.Kept
	frozen *recovery.Frozen
	turn   wire.Seq // the last frame that was given its turn for memory

	// Messages below consumed are done with; it is exact only without a session.
	// Those below seen may have been shown to some application.
	consumed, seen uint64
	furthest       uint64 // messages below it were unpacked in earlier lives
	abandoned      wire.Span
}

func (s *stream) isGroup() bool { return s.terms.Group != 0 }

func (s *stream) durable() bool { return s.terms.Origin != wire.Origin{} }

func (s *stream) forRole() bool { return !s.isGroup() && !s.terms.Target.IsProcessor() }

// Data takes a data frame, which it authenticates only if it is wanted.
func (side *Side) Data(from *control.Peer, seal *wire.Seal, h *wire.Header, buffer ring.Frame, body []byte) {
	s := side.latest
	if s == nil || s.peer != from || s.key.lane != h.Lane {
		if s = side.byKey[streamKey{from.Incarnation.Tag(), h.Lane}]; s == nil {
			side.Counters.DroppedUnjoined++
			return
		}
		side.latest = s
	}
	if cause, ok := s.wants(h.Seq); !ok {
		*cause++
		return
	}
	payload, err := seal.Open(body, wire.DataHeaderSize)
	if err != nil {
		side.Counters.DroppedForged++
		return
	}
	header := wire.ParseData(body)
	if s.session != frozen && !s.admits(header.Authority) {
		side.Counters.DroppedFenced++
		return
	}
	s.learn(h.Seq+1, s.limit())
	s.stabilize(header.Stable(h.Seq))
	s.place(h.Seq, recovery.Frame{Payload: payload, Buffer: buffer, Header: header, Seal: seal})
}

// wants reports whether a frame is to be kept, or else the counter for why not.
func (s *stream) wants(seq wire.Seq) (*uint64, bool) {
	switch {
	case s.session == left:
		s.owe()
		return &s.side.Counters.DroppedUnjoined, false
	case seq.Before(s.received) || s.filled(seq):
		s.reordering.repeated(seq, s.side.Wire.Planes(), s.side.Now)
		return &s.side.Counters.DroppedDuplicate, false
	}
	return &s.side.Counters.DroppedOverShare, seq-s.base < s.limit()-s.base
}

// admits reports whether to take a frame straight from its sender.
func (s *stream) admits(authority wire.Authority) bool {
	if s.peer.Heard++; s.isGroup() && s.peer.Fenced(authority) {
		s.side.Slow.CorrectRole(s.peer)
		s.freeze(wire.ReasonFenced)
		return false
	}
	if !s.peer.Announced(authority) {
		return false
	}
	if authority.Term >= s.authority.Term {
		s.authority = authority
	}
	return true
}

// place keeps a frame, and passes on all that are now in order.
func (s *stream) place(seq wire.Seq, frame recovery.Frame) {
	if queued, _ := s.queuedFrames(); s.present > 0 || queued > 0 {
		s.side.census.count(&s.counted, s.side.Now)
		s.name.census.count(&s.countedByName, s.side.Now)
	}
	at := s.at(seq)
	s.fill(at, frame)
	s.noteArrival(seq, at)
	for ; s.filled(s.received); s.received++ {
		if s.isGroup() && !s.received.Before(s.stable) {
			s.kept.Add(s.received, &s.at(s.received).Frame)
		}
	}
	if s.session == frozen {
		s.frozen.Progressed()
	}
	s.reviewFeeds()
	s.drain()
	s.touch()
}

// drain unpacks the frames that are in order, as far as memory allows.
func (s *stream) drain() {
	for s.session != unconfirmed && !s.early() && s.base != s.received && s.unpack(s.slots.At(0)) {
		s.pop()
	}
}

// stabilize notes that every member has the frames before stable.
func (s *stream) stabilize(stable wire.Seq) {
	if s.stable.Before(stable) {
		s.stable, s.keepingSince = stable, 0
		s.kept.Trim(stable)
	}
}

// early reports whether this member has joined ahead of frames that another
// still lacks. It delivers nothing yet, since if the sender died it could
// consume what the others cannot reach.
func (s *stream) early() bool { return s.stable.Before(s.terms.Frame) }

// stuck reports whether a group's member has a frame that it cannot unpack yet.
func (s *stream) stuck() bool { return s.isGroup() && s.base != s.received }

// limit returns the first frame that there is no room for. It moves as
// applications consume, and as fragments are copied out.
func (s *stream) limit() wire.Seq {
	if s.session == frozen { // the sender's own window has bounded these
		return s.frozen.Target
	}
	queued, siblings := s.queuedFrames()
	unpacked := max(queued, s.kept.Len()) // both are the latest frames
	share := s.side.Budget.FrameShare(unpacked+s.present, siblings)
	return s.base + wire.Seq(max(min(wire.MaxWindow-queued, share-unpacked), 0))
}

// offer returns the limit to tell the sender, and the window that it is drawn
// from. Busy streams are offered no more than they could all take up at once.
func (s *stream) offer() (limit wire.Seq, window int) {
	side := s.side
	queued, siblings := s.queuedFrames()
	fair := max(min(side.SharedFrames/(side.census.busy()+1), 2*side.SharedFrames/(3*s.name.census.busy()+1)), 1)
	if window = min(fair, side.Budget.FrameShare(queued, siblings), wire.MaxWindow); s.stuck() {
		return s.base, window
	}
	return s.limit().Min(s.base + wire.Seq(max(fair-queued, 0))), window
}

// queuedFrames returns how many of the stream's frames, and of others', wait for
// the slowest application.
func (s *stream) queuedFrames() (frames, siblings int) {
	for _, f := range s.feeds {
		if f.attached {
			frames, siblings = max(frames, f.frames), max(siblings, f.receiver.frames-f.frames)
		}
	}
	return frames, siblings
}

// A census counts the streams that have lately held more than one frame.
type census struct {
	period          time.Duration // the number of the present one
	present, before int
}

const censusPeriod = 50 * time.Millisecond

func (c *census) busy() int { return max(c.present, c.before) }

// count notes a frame of the stream that was last counted in that period.
func (c *census) count(last *time.Duration, now time.Duration) {
	period := now/censusPeriod + 1
	switch period {
	case c.period:
	case c.period + 1:
		*c = census{period: period, before: c.present}
	default:
		*c = census{period: period}
	}
	if *last != period {
		*last = period
		c.present++
	}
}
