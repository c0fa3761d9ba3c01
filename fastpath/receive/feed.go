package receive

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// maxNotices bounds those that an application is left: each session may add some.
const maxNotices = 16

// A feed is one stream as one application gets it.
type feed struct {
	stream   *stream // nil for what is loose
	receiver *Receiver
	// attached is set while it gets the stream's messages, and holds the stream
	// back. A subscriber that stalls beside others is detached until it catches up.
	attached bool
	// revoked is set once messages were taken back, so that next is too far on.
	revoked bool
	// told is what it has heard of the end of this session: that the sender is lost, or the
	// stream has moved.
	told wire.Reason

	next       uint64 // the message that it is due next
	consumed   uint64 // the first message that it has not consumed
	pending    int    // items that it will yet consume
	notices    int    // of those, the ones that are no messages
	parcels    int
	frames     int
	progressAt time.Duration
	gapReason  wire.Reason // for the next gap
}

func (s *stream) feedOf(r *Receiver) *feed {
	if i := slices.IndexFunc(s.feeds, func(f *feed) bool { return f.receiver == r }); i >= 0 {
		return s.feeds[i]
	}
	f := &feed{stream: s, receiver: r, attached: true, next: 1, consumed: 1}
	s.feeds, r.feeds = append(s.feeds, f), append(r.feeds, f)
	return f
}

func (f *feed) caughtUp() bool { return f.pending == 0 }

func (f *feed) hasMessages() bool { return f.pending > f.notices }

// mayRejoin reports whether the application has only a few notices left to consume.
func (f *feed) mayRejoin() bool { return !f.hasMessages() && f.notices < maxNotices }

// shunned reports whether a group is to go on without this subscriber for now,
// because it is clogged and another is not.
func (f *feed) shunned() bool { return f.receiver.clogged() && !f.receiver.name.clogged() }

// idleFor returns how long the application has left this stream's messages, or
// all of its messages, unconsumed.
func (f *feed) idleFor() time.Duration {
	if !f.hasMessages() {
		return f.receiver.idleFor()
	}
	return max(f.receiver.idleFor(), f.receiver.side.Now-f.progressAt)
}

// rejoin begins a group's session for the subscriber.
func (f *feed) rejoin() {
	s := f.stream
	if next := f.receiver.histories.Follow(s.peer.Addr.Node(), s.origin.ID(), &s.terms); f.next == 1 {
		f.next, f.consumed = next, next
	}
	goesOn := s.terms.Subscribers > 0 && f.attached && f.consumed >= s.terms.Start
	if goesOn || f.mayRejoin() && !f.shunned() {
		f.attach()
	} else {
		f.detach()
	}
}

// resume begins a connection's session, after the messages that are done with.
func (f *feed) resume() {
	if f.revoked {
		f.next, f.revoked = f.consumed, false
	}
	if f.next = max(f.next, f.stream.consumed); f.caughtUp() {
		f.consumed = f.next
	}
	f.gapReason = wire.ReasonExpired
	if terms := &f.stream.terms; terms.Lost != 0 && f.next < terms.Start { // no message may follow
		f.missedUpTo(terms.Start)
	}
	f.mark(control.Begin, wire.ReasonNone)
}

// attach has a subscriber get a group's messages from the next one on. It is told
// at once of those before, since on an idle group no message would.
func (f *feed) attach() {
	f.attached = true
	if next := f.stream.whole(); f.receiver.spec.Eager {
		f.notify(control.Gap, max(next, f.next), f.gapReason)
	} else {
		f.missedUpTo(next)
		f.mark(control.Begin, wire.ReasonNone)
	}
}

// detach has a group go on without a subscriber. The memory that it holds is no
// longer the stream's or the name's, which would otherwise wait for it.
func (f *feed) detach() {
	s := f.stream
	s.account.StopWaiting()
	f.attached, s.account = false, s.side.Budget.NewAccount(s.waitsForApplication)
	if f.receiver.owner == s.name.owner {
		s.name.owner = new(memory.Owner)
	}
}

// close removes the feed of an application that has closed.
func (f *feed) close() {
	s := f.stream
	s.mark()
	if !slices.ContainsFunc(s.feeds, func(other *feed) bool { return other != f && other.attached }) {
		s.leave(wire.ReasonNoReceiver)
	} else if s.session.joined() {
		f.attached = f.attached && f.caughtUp()
		s.consumedByAll() // notes what it has abandoned
	}
	s.feeds = control.Without(s.feeds, f)
	s.owe()
}

// blame keeps the first reason why the application is missing messages.
func (f *feed) blame(reason wire.Reason) {
	if f.gapReason == wire.ReasonNone {
		f.gapReason = reason
	}
}

// missedUpTo reports a gap if the application was due a message before id.
func (f *feed) missedUpTo(id uint64) {
	if f.next < id {
		f.notify(control.Gap, id, f.gapReason)
	}
	f.gapReason = wire.ReasonNone
}

// mark tells an application that asks that a session begins or ends. A connection's
// markers are no part of its feed, which may be taken back.
func (f *feed) mark(form control.Form, reason wire.Reason) {
	s, r := f.stream, f.receiver
	switch {
	case !r.spec.Returns && (form == control.Begin || !r.spec.Ends):
	case s.isGroup():
		f.notify(form, f.next, reason)
	default:
		r.mark(s.envelope(f.next, f.next), form, reason)
	}
}

func (r *Receiver) mark(about control.Envelope, form control.Form, reason wire.Reason) {
	marker := control.Delivery{Envelope: about}
	if marker.Form, marker.Count, marker.Reason = form, 1, reason; !r.spec.Group {
		marker.Target = r.side.Addr
	}
	if marker.Final() || reason == wire.ReasonWrongRole || r.markers < maxMarkers {
		r.loose.push(&marker, storage{})
	}
}

func (f *feed) notify(form control.Form, end uint64, reason wire.Reason) {
	notice := control.Delivery{Envelope: f.stream.envelope(f.next, end)}
	notice.Form, notice.Count, notice.Reason, notice.Snapshots = form, 1, reason, f.stream.terms.Snapshots
	notice.Authority = f.stream.authority
	f.push(&notice, storage{})
}

// push queues a delivery, and keeps its bytes until it is consumed.
func (f *feed) push(d *control.Delivery, held storage) {
	r, side := f.receiver, f.receiver.side
	if r.expectParcel(); !f.hasMessages() {
		f.progressAt = side.Now
	}
	switch {
	case d.Form.Notice():
		if f.notices++; d.Form.Marker() {
			r.markers++
		}
	case held.buffer != nil:
		held.buffer.Hold()
		r.owner = r.name.owner
	default:
		side.Budget.HoldFrame(held.frame)
		f.frames++
		r.frames++
	}
	if f.caughtUp() {
		f.consumed = d.First
	}
	f.next, f.parcels, f.pending, d.Generation = d.End, f.parcels+1, f.pending+int(d.Count), r.generation
	p := r.parcels.Push()
	p.delivery, p.feed, p.storage, p.position, p.valid = *d, f, held, r.end, d.Count
	r.end += d.Count
}

// reviewFeeds lets a card's other subscribers go on without one that has
// stalled, a little before the sender would drop them all. It returns when it
// is next due.
func (s *stream) reviewFeeds() time.Duration {
	if len(s.feeds) < 2 {
		return control.Never
	}
	due, patience := control.Never, s.stallTime()*9/10
	othersWait := slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.attached && f.caughtUp() && f.idleFor() < patience })
	for _, f := range s.feeds {
		switch idle := f.idleFor(); {
		case !f.attached:
			if f.caughtUp() && idle < patience && !f.shunned() {
				s.consumedByAll() // notes the last that it missed
				f.attach()
			}
		case f.caughtUp() && s.base == s.received:
		case idle < patience:
			due = min(due, s.side.Now+patience-idle)
		case othersWait:
			f.detach()
			f.gapReason, s.owed = wire.ReasonStalled, true
			s.event(fmt.Sprintf("the subscriber in process %d %v", f.receiver.spec.PID, wire.ReasonStalled))
		}
	}
	return due
}

// stalled reports whether the application has consumed nothing, of any stream, for a
// little longer than this one's sender waits.
func (f *feed) stalled() bool { return f.receiver.idleFor() >= f.stream.stallTime()*17/16 }

// leaveIfStalled ends a group's session where its sender would wait in vain. That
// cannot see a stall that began in another stream, or that holds the memory which
// this one needs. Its polls bring us here.
func (s *stream) leaveIfStalled() {
	if !s.isGroup() || slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.attached && !f.stalled() }) {
		return
	}
	if s.waiting {
		s.reportLoss(wire.ReasonStalled, s.nextID+1)
	} else if !s.session.live() || !s.unread() && !slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.attached && f.hasMessages() }) {
		return
	}
	s.event(wire.ReasonStalled.String())
	s.leave(wire.ReasonStalled)
}
