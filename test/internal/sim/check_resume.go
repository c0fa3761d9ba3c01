package sim

import (
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// adoptIDs has a resuming group's application go on with the ids of the stream
// that it follows, as soon as the engine knows of one.
func (p *Publisher) adoptIDs() {
	if !p.Spec.Resume || p.follows != nil || p.Written() > 0 {
		return
	}
	c, ending := p.card.chassis, p.Report().Resumed
	if ending == (inspect.Ending{}) {
		return
	}
	before := c.byStream[ending.Stream]
	if before == nil || before.Spec.Name != p.Spec.Name || before.card.Addr != ending.From || ending.Last > before.Written() {
		c.failf("%v follows what nobody sent: %+v", p, ending)
		return
	}
	c.tracef("%v follows %v after %d", p, before, ending.Last)
	p.follows, p.inherited, p.producer.Last = before, ending.Last, ending.Last
	p.messages, p.checked = make([]record, ending.Last+1), ending.Last+1
	p.digests = append([]uint64(nil), before.digests[:ending.Last+1]...)
}

// newView begins an application's view of a stream with its first item. That
// starts from nothing, or else exactly where the stream before left it.
func (s *Subscriber) newView(p *Publisher, first *Item) *view {
	c := s.card.chassis
	v := &view{publisher: p, subscriber: s, next: 1}
	s.views[p], p.views = v, append(p.views, v)
	if s.Spec.Eager && first.Form != control.Gap {
		c.failf("%v got %d of %v with no notice first", s, first.ID, p)
	}
	if p.follows != nil && first.ID <= p.inherited+1 && s.stoppedAt(p.follows, first.ID) {
		v.next = first.ID
	}
	return v
}

// stoppedAt reports whether the application was due that id of a stream, or of
// a successor that gave it no message.
func (s *Subscriber) stoppedAt(p *Publisher, id uint64) bool {
	for other, v := range s.views {
		if v.next == id && (other == p || other.follows == p && id <= other.inherited+1) {
			return true
		}
	}
	return p.follows != nil && id <= p.inherited+1 && s.stoppedAt(p.follows, id)
}
