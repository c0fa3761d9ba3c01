package fastpath

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A tap is one application's place in one stream.
type tap struct {
	stream   *inbound // nil for datagrams
	receiver *Receiver
	// attached is set while it gets the stream's messages, and holds the stream
	// back. A subscriber that stalls beside others is detached until it catches up.
	attached bool
	// revoked is set once messages were taken back, so that next is too far on.
	revoked bool

	next       uint64 // the message that it is due next
	consumed   uint64 // the first message that it has not consumed
	pending    int    // items that it will yet consume
	notices    int    // of those, the gaps
	parcels    int
	frames     int
	progressAt time.Duration
	gapReason  wire.Reason // for the next gap
}

func (in *inbound) tapFor(r *Receiver) *tap {
	if i := slices.IndexFunc(in.taps, func(t *tap) bool { return t.receiver == r }); i >= 0 {
		return in.taps[i]
	}
	t := &tap{stream: in, receiver: r, attached: true, next: 1, consumed: 1}
	in.taps, r.taps = append(in.taps, t), append(r.taps, t)
	return t
}

func (t *tap) caughtUp() bool { return t.pending == 0 }

// mayRejoin reports whether the application has nothing left to consume but
// notices of gaps, and few of those: each session may add one.
func (t *tap) mayRejoin() bool { return t.pending <= t.notices && t.notices < maxNotices }

const maxNotices = 16

// shunned reports whether a group is to go on without this subscriber for now,
// because it is clogged and another is not.
func (t *tap) shunned() bool {
	r := t.receiver
	return r.clogged() && anyUnclogged(r.path.receivers[receiverKey{r.spec.Name, true}])
}

// attach has a subscriber get a group's messages from the next one on.
func (t *tap) attach() {
	t.attached = true
	if t.receiver.spec.Eager {
		t.reportGap(t.stream.whole())
	} else { // on an idle group, no message would come to tell it that it is stale
		if t.missedUpTo(t.stream.whole()); t.receiver.spec.Ends {
			t.notify(control.Begin, t.next, wire.ReasonNone)
		}
	}
}

// detach has a group go on without a subscriber. The memory that it holds is no
// longer the stream's, which would otherwise wait for it.
func (t *tap) detach() {
	in := t.stream
	t.attached = false
	in.account.StopWaiting()
	if in.account = in.path.receiving.NewAccount(in.waitsForApplication); t.receiver.owner == in.charge.owner {
		in.charge.owner = new(memory.Owner)
	}
}

// resumeAt skips a connection's messages below id, which are done with.
func (t *tap) resumeAt(id uint64) {
	if t.revoked {
		t.next, t.revoked = t.consumed, false
	}
	if t.next = max(t.next, id); t.caughtUp() {
		t.consumed = t.next
	}
	t.gapReason = wire.ReasonExpired
}

// blame keeps the first reason why the application is missing messages.
func (t *tap) blame(reason wire.Reason) {
	if t.gapReason == wire.ReasonNone {
		t.gapReason = reason
	}
}

// missedUpTo reports a gap if the application was due a message before id.
func (t *tap) missedUpTo(id uint64) {
	if t.next < id {
		t.reportGap(id)
	}
	t.gapReason = wire.ReasonNone
}

func (t *tap) reportGap(end uint64) { t.notify(control.Gap, max(end, t.next), t.gapReason) }

func (t *tap) notify(form control.Form, end uint64, reason wire.Reason) {
	notice := control.Delivery{Envelope: t.stream.envelope(t.next, end)}
	notice.Form, notice.Count, notice.Reason, notice.Snapshots = form, 1, reason, t.stream.snapshots
	t.notices++
	t.push(&notice, storage{})
}

// unread reports whether a mirror has yet to consume the notice of its session.
func (in *inbound) unread() bool {
	return in.snapshots != 0 && slices.ContainsFunc(in.taps, func(t *tap) bool { return t.attached && t.notices > 0 && t.receiver.spec.Eager })
}

// push queues a delivery, and keeps its bytes until it is consumed.
func (t *tap) push(d *control.Delivery, held storage) {
	r, p := t.receiver, t.receiver.path
	switch {
	case d.Form.Notice():
	case held.buffer != nil:
		held.buffer.Hold()
		r.owner = t.stream.charge.owner
	default:
		p.hold(held.frame)
		t.frames++
		r.frames++
	}
	if t.caughtUp() {
		t.consumed, t.progressAt = d.First, p.Now
	}
	if r.parcels.Len() == 0 {
		r.progressAt = p.Now
	}
	t.next = d.End
	t.parcels++
	t.pending += int(d.Count)
	d.Generation = r.generation
	r.expectParcel()
	c := r.parcels.Push()
	c.delivery, c.tap, c.storage, c.position, c.valid = *d, t, held, r.end, d.Count
	r.end += d.Count
}

// consumedByAll returns the mark for an ACK. It never passes what this session
// has unpacked, since the sender would then free frames that are still awaited.
func (in *inbound) consumedByAll() uint64 {
	mark := in.whole()
	for _, t := range in.taps {
		switch {
		case !t.attached:
			in.abandoned = in.abandoned.Union(wire.Span{First: max(t.consumed, in.start), End: in.whole()})
		case !t.caughtUp():
			mark = min(mark, t.consumed)
		}
	}
	return max(mark, in.start)
}

func (in *inbound) slowestPID() (pid int) {
	mark := in.whole() + 1
	for _, t := range in.taps {
		if t.attached && t.consumed < mark {
			pid, mark = t.receiver.spec.PID, t.consumed
		}
	}
	return pid
}

// idleFor returns how long the application has left this stream's messages, or
// all of its messages, unconsumed.
func (t *tap) idleFor() time.Duration {
	if t.caughtUp() {
		return t.receiver.idleFor()
	}
	return max(t.receiver.idleFor(), t.receiver.path.Now-t.progressAt)
}

// leaveIfStalled ends the session of a group that waits for memory which its own
// subscribers have long held. Its sender waits however long the queue for memory
// is, since it cannot tell one from the other.
func (in *inbound) leaveIfStalled() {
	if in.group != 0 && !slices.ContainsFunc(in.taps, func(t *tap) bool { return t.attached && t.receiver.idleFor() < in.stall }) {
		in.reportLoss(wire.ReasonStalled, in.nextID+1)
		in.event(wire.ReasonStalled.String())
		in.leave(wire.ReasonStalled)
	}
}

// reviewTaps lets a card's other subscribers go on without one that has
// stalled, a little before the sender would drop them all. It returns when it
// is next due.
func (in *inbound) reviewTaps() time.Duration {
	if len(in.taps) < 2 {
		return control.Never
	}
	due := control.Never
	now, patience := in.path.Now, in.stall*9/10
	othersWait := slices.ContainsFunc(in.taps, func(t *tap) bool { return t.attached && t.caughtUp() && t.idleFor() < patience })
	for _, t := range in.taps {
		switch idle := t.idleFor(); {
		case !t.attached:
			if t.caughtUp() && idle < patience && !t.shunned() {
				in.consumedByAll() // notes the last that it missed
				t.attach()
			}
		case t.caughtUp() && in.base == in.received:
		case idle < patience:
			due = min(due, now+patience-idle)
		case othersWait:
			t.detach()
			t.gapReason, in.owed = wire.ReasonStalled, true
			in.event(fmt.Sprintf("the subscriber in process %d %v", t.receiver.spec.PID, wire.ReasonStalled))
		}
	}
	return due
}

// untap removes the tap of an application that has closed.
func (in *inbound) untap(t *tap) {
	in.mark()
	others := slices.ContainsFunc(in.taps, func(other *tap) bool { return other != t && other.attached })
	if !others {
		in.leave(wire.ReasonNoReceiver)
	} else if in.active {
		t.attached = t.attached && t.caughtUp()
		in.consumedByAll()
	}
	in.taps = remove(in.taps, t)
	in.owed = true
	in.touch()
}
