package send

import (
	"fmt"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A loss is the messages that a receiver may never consume. It errs on the
// safe side: two losses are reported as one that spans both.
type loss struct {
	lost   wire.Span
	reason wire.Reason
	// While the receiver is absent it misses everything from missingFrom on.
	missingFrom, stoppedAt uint64
	forgiven               uint64 // the application has dealt with those below it

	// Those below talliedTo are in count, which awaits the node's counter, and in
	// untold, which awaits an event.
	talliedTo, count uint64
	untold           wire.Span
	telling          control.Retry
}

func (l *loss) add(span wire.Span, reason wire.Reason) {
	l.tally(span)
	span.First = max(span.First, l.forgiven)
	if lost := l.lost.Union(span); lost != l.lost && !span.Empty() {
		l.lost, l.reason = lost, reason
	}
}

func (l *loss) tally(span wire.Span) {
	if span.First = max(span.First, l.talliedTo); !span.Empty() {
		l.talliedTo, l.count, l.untold = span.End, l.count+span.End-span.First, l.untold.Union(span)
	}
}

// start begins an absence, in which the receiver misses all from that message on.
func (l *loss) start(from uint64, reason wire.Reason) {
	if l.missingFrom == 0 {
		l.missingFrom, l.reason = max(from, l.stoppedAt), reason
	}
}

func (l *loss) stop(end uint64) { l.lost, l.missingFrom, l.stoppedAt = l.upTo(end), 0, end }

// upTo returns the loss in a stream whose messages so far end before end.
func (l *loss) upTo(end uint64) wire.Span {
	if l.missingFrom == 0 {
		return l.lost
	}
	l.tally(wire.Span{First: l.missingFrom, End: end})
	return l.lost.Union(wire.Span{First: max(l.missingFrom, l.forgiven), End: end})
}

// announce counts what is newly written off, and leaves an event: ever more rarely
// while one loss goes on. It returns StateLossy if any of it is unforgiven.
func (s *Sender) announce(l *loss, receiver wire.Addr) (state uint32) {
	if !l.upTo(s.framer.nextID).Empty() {
		state = control.StateLossy
	}
	if s.spec.Expendable {
		l.count, l.untold = 0, wire.Span{}
	}
	if l.count > 0 && !control.Unobserved(s.spec.Name) {
		s.side.Counters.MessagesLost += l.count
	}
	switch l.count = 0; {
	case l.untold.Empty():
	case l.telling.Due(s.side.Now, time.Second, time.Minute) || s.phase == ended:
		s.event(inspect.MessagesLost, receiver, fmt.Sprintf("gave up messages %d to %d: %v", l.untold.First, l.untold.End-1, l.reason))
		l.untold = wire.Span{}
	default:
		s.dueBy(l.telling.At)
	}
	return state
}

// Forgive stops reporting the loss of the messages below end by the receiver
// at addr. It covers only those that are settled: the others may yet be lost
// in ways that the application has not been told of.
func (s *Sender) Forgive(addr wire.Addr, end uint64) {
	if l := s.owner.lossAt(addr); l != nil {
		l.forgiven = max(l.forgiven, min(end, s.settled))
		l.lost.First = max(l.lost.First, l.forgiven)
		s.publish()
	}
}
