package ipc

import (
	"maps"
	"sync/atomic"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/wire"
)

// A progress is how far a subscriber has come in each stream whose end it has not
// seen. Only the client outlives a daemon, so only it can say what may have gone
// with one: the next daemon never hears of a stream that has ended meanwhile.
type progress struct {
	streams map[uint64]*mark
	latest  *mark // of the last delivery, even if that has removed it from streams
}

// A mark is a stream's last delivery. The application has had the ids below End.
type mark struct {
	control.Envelope
	standing standing
}

type standing uint8

const (
	outside standing = iota // any session
	joined
	inDoubt // the sender is lost, and the daemon has yet to say whether that leaves a gap
	missed  // something went with a daemon, which no later notice mends
)

// note follows a delivery to the application, and hides the notices that only
// the progress has asked for.
func (p *progress) note(e *control.Envelope) {
	if m := p.latest; m == nil || m.Stream != e.Stream || m.Form.Notice() {
		p.latest = p.markOf(e)
	}
	m := p.latest
	switch m.Envelope = *e; {
	case !e.Form.Notice():
		m.standing = joined
	case e.Form == control.Begin: // by which the daemon has settled its doubts about that node
		m.standing = joined
		maps.DeleteFunc(p.streams, func(_ uint64, old *mark) bool { return old.standing == inDoubt && old.From.Node() == e.From.Node() })
	case m.standing == joined && e.Form == control.End && e.Reason == wire.ReasonSilent:
		m.standing = inDoubt
	case m.standing == joined && e.Form == control.Gap && e.First < e.End: // and the stream goes on
	default:
		delete(p.streams, e.Stream)
	}
	if hidden(e.Form) {
		e.Form = handle.Hidden
	}
}

func hidden(form control.Form) bool { return form == control.Begin || form == control.End }

func (p *progress) markOf(e *control.Envelope) *mark {
	if p.streams[e.Stream] == nil {
		p.streams[e.Stream] = &mark{Envelope: *e}
		p.streams[e.Stream].End = e.First
	}
	return p.streams[e.Stream]
}

// lose takes note of what went with a daemon: the last items that were delivered,
// if they are unconsumed, and then all that were never read.
func (p *progress) lose(unconsumed uint32, unread []control.Envelope) {
	if m := p.latest; m != nil && unconsumed > 0 && !hidden(m.Form) {
		m.End, m.standing = m.First+uint64(m.Count-min(unconsumed, m.Count)), missed
		p.streams[m.Stream] = m
	}
	for _, e := range unread {
		if m := p.markOf(&e); !hidden(e.Form) {
			m.standing = missed
		} else if m.standing != missed {
			p.note(&e)
		}
	}
	p.latest = nil
}

// settle returns a gap for each stream that was cut short, except those that go on
// in the new daemon's unused inbox. There each has a gap of its own, from its first
// message, which settle narrows to what was missed.
func (p *progress) settle(next *inbox) (owed []control.Envelope) {
	rejoined := map[uint64]bool{}
	for i := range next.pushed.Load() {
		e := &next.entries[i]
		if m := p.streams[e.Stream]; m != nil && e.First <= m.End {
			if rejoined[e.Stream] = true; e.Form == control.Gap && m.End < e.End {
				e.First, e.Reason = m.End, handle.DaemonLost
			}
		}
	}
	for stream, m := range p.streams {
		if !rejoined[stream] {
			m.Form, m.Count, m.First, m.Reason = control.Gap, 1, m.End, handle.DaemonLost
			owed = append(owed, m.Envelope)
		}
	}
	clear(p.streams)
	return owed
}

// gaps are the source of an inbox that comes between those of two daemons, and
// lapses once it is empty.
type gaps struct {
	left   []control.Envelope
	lapsed atomic.Bool
	wake   func()
}

func (g *gaps) Pop(d *control.Delivery) bool {
	if len(g.left) == 0 {
		g.lapsed.Store(true)
		g.wake()
		return false
	}
	*d, g.left = control.Delivery{Envelope: g.left[0]}, g.left[1:]
	return true
}
