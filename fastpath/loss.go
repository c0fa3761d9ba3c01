package fastpath

import (
	"cmp"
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

	// Those below counted are counted. Untold ones await an event.
	counted, count uint64
	untold         wire.Span
	telling        control.Retry
}

func (l *loss) add(span wire.Span, reason wire.Reason) {
	l.tally(span)
	span.First = max(span.First, l.forgiven)
	if lost := l.lost.Union(span); lost != l.lost && !span.Empty() {
		l.lost, l.reason = lost, reason
	}
}

func (l *loss) tally(span wire.Span) {
	if span.First = max(span.First, l.counted); !span.Empty() {
		l.counted, l.count, l.untold = span.End, l.count+span.End-span.First, l.untold.Union(span)
	}
}

// announceLoss counts what is newly written off, and leaves an event.
func (m *member) announceLoss() {
	s, l := m.sender, m.loss
	if l.missingFrom != 0 {
		l.tally(wire.Span{First: l.missingFrom, End: s.framer.nextID})
	}
	s.path.Counters[control.MessagesLost] += l.count
	if l.count = 0; l.untold.Empty() {
		return
	}
	if l.telling.Due(s.path.Now, time.Second, time.Minute) || s.is(control.StateEnded) {
		s.event(inspect.MessagesLost, cmp.Or(s.spec.Target, m.addr), fmt.Sprintf("gave up messages %d to %d: %v", l.untold.First, l.untold.End-1, l.reason))
		l.untold = wire.Span{}
	} else {
		s.dueBy(l.telling.At)
	}
}

func (l *loss) start(from uint64, reason wire.Reason) {
	if l.missingFrom == 0 {
		l.missingFrom, l.reason = from, reason
	}
}

func (l *loss) stop(end uint64) {
	if l.missingFrom != 0 {
		l.tally(wire.Span{First: l.missingFrom, End: end})
	}
	l.lost, l.missingFrom, l.stoppedAt = l.span(end), 0, end
}

// span returns the loss in a stream whose messages so far end before end.
func (l *loss) span(end uint64) wire.Span {
	if l.missingFrom == 0 {
		return l.lost
	}
	return l.lost.Union(wire.Span{First: max(l.missingFrom, l.forgiven), End: end})
}

// abandoned notes messages that one of several subscribers on a card gave up.
func (m *member) abandoned(span wire.Span) {
	if span.End <= m.sender.framer.nextID {
		m.loss.add(span, wire.ReasonAbandoned)
	}
}

// Forgive stops reporting the loss of the messages below end by the receiver
// at addr. It covers only those that are settled: the others may yet be lost
// in ways that the application has not been told of.
func (s *Sender) Forgive(addr wire.Addr, end uint64) {
	m := s.byAddr[addr]
	if s.group == 0 {
		m = s.members[0]
	}
	if m == nil {
		return
	}
	m.loss.forgiven = max(m.loss.forgiven, min(end, s.settled))
	m.loss.lost.First = max(m.loss.lost.First, m.loss.forgiven)
	s.republish()
}
