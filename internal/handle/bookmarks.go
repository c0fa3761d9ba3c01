package handle

import (
	"maps"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// Bookmarks are how far an application has come in each stream whose end it has not
// seen. Only the application outlives a daemon, so only it can tell what the next
// brings twice, and what went with the last. They stand between an inbox's source and
// its consumer, where they hide the one and tell of the other.
type Bookmarks struct {
	spec control.ReceiverSpec
	now  func() time.Duration
	// Tolerance is how long a stream has to reach a new daemon, before the application
	// is told that it may have missed the rest.
	Tolerance time.Duration

	source   control.Source
	cursors  *ring.Cursors
	position uint32
	inHand   ring.Deque[handed]
	rest     control.Delivery // that waits behind notices, or behind its own hidden messages

	streams map[uint64]*bookmark
	latest  *bookmark // spares most look-ups
	// Streams that have not come back are doubted at the first review, and forgotten at the second.
	reviewAt, forgetAt time.Duration
	notices            []control.Envelope
}

// A handed is a delivery that the consumer has had, as the engine made it.
type handed struct {
	control.Envelope
	position uint32
	valid    uint32 // items that were not revoked
}

// before returns how many of its items lie before a position.
func (h *handed) before(position uint32) uint32 {
	return min(uint32(max(int32(position-h.position), 0)), h.Count)
}

type bookmark struct {
	origin control.Envelope // of any of its deliveries
	// The application has consumed the messages below consumed. From earlier daemons it
	// had consumed those below floor, and had been shown those below shown.
	consumed, shown, floor uint64
	standing               standing
	lost                   bool // the application knows that its sender is
}

type standing uint8

const (
	outside standing = iota // any session, so a daemon takes nothing of it along
	joined
	inDoubt // its sender is lost, and the daemon has yet to say whether that leaves a gap
	awaited // it was cut short with a daemon, and has yet to reach the next
	overdue // and the application has been told so
)

// NewBookmarks returns those of an application that has had nothing.
func NewBookmarks(spec control.ReceiverSpec, now func() time.Duration) *Bookmarks {
	return &Bookmarks{spec: spec, now: now, streams: map[uint64]*bookmark{}}
}

// Read goes on to the inbox of the next daemon, or of the first. The last consumer had
// come to the position taken, and never had what is unread.
func (b *Bookmarks) Read(source control.Source, cursors *ring.Cursors, taken uint32, unread []control.Envelope) {
	b.retire()
	missed := map[uint64]bool{}
	for ; b.inHand.Len() > 0; b.inHand.Drop() {
		h := b.inHand.At(0)
		if m, shown := b.markOf(&h.Envelope), h.before(taken); shown > 0 && !h.Form.Notice() {
			m.shown = max(m.shown, h.First+uint64(shown))
		}
		b.lose(&h.Envelope, missed)
	}
	if b.rest.Count > 0 {
		b.lose(&b.rest.Envelope, missed)
	}
	for i := range unread {
		b.lose(&unread[i], missed)
	}
	for stream, m := range b.streams {
		if m.floor = m.consumed; m.standing == joined || m.standing == inDoubt || missed[stream] {
			m.standing = awaited
		}
		b.reviewAt, b.forgetAt = b.now()+b.Tolerance, b.now()+control.Linger*b.Tolerance
	}
	b.source, b.cursors, b.position, b.rest = source, cursors, 0, control.Delivery{}
}

// lose notes a delivery that went with a daemon. No later end makes up for messages.
func (b *Bookmarks) lose(e *control.Envelope, missed map[uint64]bool) {
	if b.streams[e.Stream] == nil && len(missed) > 0 {
		b.markOf(e).consumed = 0 // it may follow on from what was missed
	}
	switch m := b.markOf(e); {
	case e.Datagram || e.Form == Hidden:
	case e.Form == control.End && b.spec.Ends, !e.Form.Marker():
		missed[e.Stream] = true
	case !missed[e.Stream]:
		b.note(m, e)
	}
}

// Pop implements [control.Source].
func (b *Bookmarks) Pop(d *control.Delivery) bool {
	b.retire()
	switch {
	case len(b.notices) > 0:
		*d, b.notices = control.Delivery{Envelope: b.notices[0]}, b.notices[1:]
		return true
	case b.rest.Count > 0:
		*d, b.rest = b.rest, control.Delivery{}
	case !b.source.Pop(d):
		return b.review() && b.Pop(d)
	case b.reviewAt != 0 && b.precede(&d.Envelope):
		b.rest = *d
		return b.Pop(d)
	default:
		b.adjust(d)
	}
	*b.inHand.Push() = handed{d.Envelope, b.position, d.Count}
	b.position += d.Count
	if d.Form == control.Begin || d.Form == control.End && (!b.spec.Ends || d.Reason == wire.ReasonNone) {
		d.Form = Hidden
	}
	return true
}

// precede makes the notices that must come before a delivery, and reports whether there is
// any. A group's new stream shows that its node's others are cut short, and the end of one
// shows what was missed of it.
func (b *Bookmarks) precede(e *control.Envelope) bool {
	switch m := b.streams[e.Stream]; {
	case !b.spec.Group:
	case m == nil && !e.Final():
		b.doubtAll(func(m *bookmark) bool { return m.origin.From.Node() == e.From.Node() })
	case m != nil && m.standing == awaited && e.Final() && !b.spec.Eager:
		m.standing = joined
		if next := max(m.consumed, 1); next < e.First || e.First == 0 {
			b.notify(m, control.Gap, max(e.First, next))
		}
	}
	return len(b.notices) > 0
}

// adjust makes a delivery fit what the application has had from earlier daemons.
func (b *Bookmarks) adjust(d *control.Delivery) {
	if d.Form == control.End && b.streams[d.Stream] == nil { // it was for another's bookmarks
		d.Form = Hidden
		return
	}
	m := b.markOf(&d.Envelope)
	back := m.standing >= awaited
	if back {
		m.standing = joined
	}
	switch {
	case d.Datagram || d.Form.Marker():
	case d.Form == control.Gap && (d.First < m.floor || back && b.spec.Group):
		wasEmpty := d.First == d.End
		if d.First, d.End = max(d.First, m.floor), max(d.End, m.floor); back && b.spec.Group {
			d.Reason = DaemonLost
		}
		if d.First == d.End && !wasEmpty && !b.spec.Eager {
			d.Form = Hidden
		}
	case d.Form != control.Gap:
		if b.spec.Group && m.floor > 0 { // the sender could only guess
			d.Repeats = m.shown
		}
		if d.First < m.floor {
			b.hide(d, min(m.floor, d.End))
		}
	}
}

// hide splits off the messages from end on, and hides those before.
func (b *Bookmarks) hide(d *control.Delivery, end uint64) {
	if end < d.End {
		b.rest = *d
		for ; b.rest.First < end; b.rest.First, b.rest.Count = b.rest.First+1, b.rest.Count-1 {
			_, next := wire.MessageAt(b.rest.Data, 0)
			b.rest.Data = b.rest.Data[next:]
		}
	}
	d.Form, d.End, d.Count = Hidden, end, uint32(end-d.First)
}

// revoked says that the consumer skips the last delivery's items from index on.
func (b *Bookmarks) revoked(index uint32) {
	if n := b.inHand.Len(); n > 0 {
		b.inHand.At(n - 1).valid = index
	}
}

// retire learns what the application has consumed.
func (b *Bookmarks) retire() {
	for ; b.inHand.Len() > 0; b.inHand.Drop() {
		h := b.inHand.At(0)
		passed := h.before(b.cursors.Consumed())
		if done := min(passed, h.valid); done > 0 && h.Form != Hidden {
			m := b.markOf(&h.Envelope)
			if b.note(m, &h.Envelope); h.Form == control.Gap {
				m.consumed = max(m.consumed, h.End)
			} else if !h.Form.Marker() {
				m.consumed = max(m.consumed, h.First+uint64(done))
			}
		}
		if passed < h.Count {
			return
		}
	}
}

// note follows a stream's sessions.
func (b *Bookmarks) note(m *bookmark, e *control.Envelope) {
	switch m.lost = e.Form == control.End || m.lost && e.Form == control.Gap && !b.spec.Eager; {
	case e.Final():
		delete(b.streams, e.Stream)
		b.latest = nil
	case e.Form == control.End && e.Reason == wire.ReasonSilent && m.standing == joined:
		m.standing = inDoubt
	case e.Form == control.End, e.Form == control.Gap && e.First == e.End && !b.spec.Eager:
		m.standing = outside
	case e.Form == control.Begin: // by which the daemon has settled its doubts about that node
		for _, old := range b.streams {
			if old.standing == inDoubt && old.origin.From.Node() == e.From.Node() {
				old.standing = outside
			}
		}
		m.standing = joined
	case e.Form == control.Gap && !b.spec.Eager: // which may come within a session, or after it
	default:
		m.standing = joined
	}
}

func (b *Bookmarks) markOf(e *control.Envelope) *bookmark {
	if b.latest != nil && b.latest.origin.Stream == e.Stream {
		return b.latest
	}
	if b.latest = b.streams[e.Stream]; b.latest == nil {
		if b.latest = (&bookmark{origin: *e}); b.spec.Group {
			b.latest.consumed = e.First
		}
		if !e.Datagram {
			b.streams[e.Stream] = b.latest
		}
	}
	return b.latest
}

// review reports whether there is a notice about a stream that has not come back.
func (b *Bookmarks) review() bool {
	if b.reviewAt == 0 || b.now() < b.reviewAt {
		return false
	}
	if b.doubtAll(func(*bookmark) bool { return true }); b.reviewAt < b.forgetAt {
		b.reviewAt = b.forgetAt
	} else {
		b.reviewAt, b.latest = 0, nil
		maps.DeleteFunc(b.streams, func(_ uint64, m *bookmark) bool {
			return m.standing == overdue || m.standing == outside && m.floor == m.consumed
		})
	}
	return len(b.notices) > 0
}

func (b *Bookmarks) doubtAll(chosen func(*bookmark) bool) {
	for _, stream := range slices.Sorted(maps.Keys(b.streams)) {
		if m := b.streams[stream]; m.standing == awaited && chosen(m) {
			m.standing = overdue
			b.doubt(m)
		}
	}
}

func (b *Bookmarks) doubt(m *bookmark) {
	if b.spec.Group && !b.spec.Eager {
		b.notify(m, control.Gap, max(m.consumed, 1))
	}
	if b.spec.Ends && !m.lost {
		b.notify(m, control.End, max(m.consumed, 1))
	}
}

func (b *Bookmarks) notify(m *bookmark, form control.Form, end uint64) {
	b.notices = append(b.notices, control.Envelope{
		Stream: m.origin.Stream, Sender: m.origin.Sender, From: m.origin.From,
		Form: form, First: max(m.consumed, 1), End: end, Count: 1, Reason: DaemonLost, Local: true,
	})
}
