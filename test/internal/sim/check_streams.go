package sim

import (
	"bytes"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A ledger is what truly became of a stream's messages.
type ledger struct {
	label    string
	salt     uint64
	messages []record // by id
	views    []*view
	members  []obligation
	removals bool
	// Below frontier, each message of a connection is consumed or told as a gap.
	frontier uint64
	// Below checked, each message is settled and was found to be rightly so.
	checked uint64
	// losses is what the sender has been told that a processor may have missed.
	losses map[wire.Addr]spans

	// A resuming group follows another, whose ids up to inherited it takes over.
	follows   *Publisher
	inherited uint64
	digests   []uint64 // of its table after each message
}

// A record is the fate of one message, among all its receivers.
type record struct {
	size                       int
	sentAt                     time.Duration
	shown, unflagged, consumed bool
	told                       bool   // as part of a gap
	data                       []byte // unless it is cut from the noise
}

// An obligation is a member of a group, and the first message that it is due.
// That is zero until the sender has been told that the member has joined.
type obligation struct {
	addr wire.Addr
	from uint64
}

// A view is what one application has had of one stream.
type view struct {
	publisher  *Publisher
	subscriber *Subscriber
	next       uint64
	consumed   spans
	doubts     bool // it was told that any later message may be missing
}

type spans []wire.Span

func (s spans) has(id uint64) bool {
	return slices.ContainsFunc(s, func(span wire.Span) bool { return span.First <= id && id < span.End })
}

func (s spans) with(span wire.Span) spans {
	if last := len(s) - 1; last >= 0 && s[last].First <= span.First && span.First <= s[last].End {
		s[last] = s[last].Union(span)
		return s
	}
	return append(s, span)
}

func newLedger(salt uint64, members []wire.Addr) ledger {
	l := ledger{salt: salt, messages: make([]record, 1), digests: make([]uint64, 1), frontier: 1, checked: 1, losses: map[wire.Addr]spans{}}
	for _, addr := range members {
		l.members = append(l.members, obligation{addr, 1})
	}
	return l
}

func (l *ledger) content(id uint64, size int) []byte {
	if id < uint64(len(l.messages)) && l.messages[id].data != nil {
		return l.messages[id].data
	}
	const stride = 7919 // odd, so that neighbours differ
	return noise()[(l.salt+id*stride)%noiseOffsets:][:size]
}

func (l *ledger) holds(item *Item) bool {
	return item.ID < uint64(len(l.messages)) && bytes.Equal(item.Data, l.content(item.ID, l.messages[item.ID].size))
}

func (l *ledger) advance() {
	for l.frontier < uint64(len(l.messages)) && (l.messages[l.frontier].consumed || l.messages[l.frontier].told) {
		l.frontier++
	}
}

// source returns the stream that an item is from. Datagrams do not say, so they
// are known by their content.
func (s *Subscriber) source(item *Item) *Publisher {
	sender := s.card.chassis.byTag[item.Sender]
	if sender == nil { // it has sent no hello, so only to itself
		sender = s.card
	}
	if !item.Datagram {
		return sender.publishers[item.Stream-uint64(item.Sender)-1]
	}
	for _, p := range sender.publishers {
		if p.Spec.Kind == inspect.Datagram && p.Spec.Name == s.Spec.Name && p.holds(item) {
			return p
		}
	}
	return nil
}

// checkTaken checks an item as an application is shown it.
func (s *Subscriber) checkTaken(item *Item) {
	if s.card.chassis.Betrayed {
		return
	}
	c, p := s.card.chassis, s.source(item)
	if p == nil || p.Spec.Name != s.Spec.Name || p.Spec.Target != item.Target && p.Spec.Target != wire.Any || p.card.Addr != item.From {
		c.failf("%v got what nobody sent it: %+v", s, item.Envelope)
		return
	}
	p.adoptIDs()
	v := s.views[p]
	if v == nil {
		v = s.newView(p, item)
	}
	item.view = v
	c.fold(p.salt + item.ID)
	if c.Trace != nil {
		c.tracef("%v takes %d of %v: %+v", s, item.ID, p, item.Envelope)
	}
	s.checkAuthority(item, p)

	due := v.next
	if p.Spec.Kind == inspect.Connection {
		due = max(due, p.frontier)
	}
	switch {
	case item.ID > due && !item.Datagram:
		c.failf("%v got %d of %v, and was not told that it missed %d", s, item.ID, p, due)
	case item.Form == control.Gap:
		v.checkGap(item)
	case item.ID < v.next:
		c.failf("%v got %d of %v again, or after %d", s, item.ID, p, v.next-1)
	case !p.holds(item):
		c.failf("%v got %d of %v altered", s, item.ID, p)
	default:
		v.next = item.ID + 1
		v.checkRepeat(item)
	}
}

func (v *view) checkGap(gap *Item) {
	s, p, c := v.subscriber, v.publisher, v.publisher.card.chassis
	afresh := p.removals && gap.First == 1 // a removed member forgets the stream
	if p.Spec.Kind == inspect.Group && (gap.First != v.next && !afresh || gap.First == gap.End && !s.Spec.Eager && c.Exact) {
		c.failf("%v was due %d of %v, and was told of a gap from %d up to %d", s, v.next, p, gap.First, gap.End)
	}
	if c.Exact && gap.First < gap.End && (gap.First > p.inherited+1 || p.Spec.Kind != inspect.Group) {
		c.failf("%v missed %d to %d of %v for no good reason: %v", s, gap.First, gap.End-1, p, gap.Reason)
	}
	if gap.End > uint64(len(p.messages)) {
		c.failf("%v was told that it missed %d of %v, which was never sent", s, gap.End-1, p)
		return
	}
	for id := gap.First; id < gap.End; id++ {
		p.messages[id].told = true
	}
	v.next, v.doubts = max(v.next, gap.End), gap.First == gap.End
	p.advance()
}

// checkRepeat allows one showing of a service's message with no flag. In a split
// chassis that need not be the first.
func (v *view) checkRepeat(item *Item) {
	s, p, c := v.subscriber, v.publisher, v.publisher.card.chassis
	m := &p.messages[item.ID]
	switch {
	case p.Spec.Kind == inspect.Group:
	case m.unflagged && !item.Repeat():
		c.failf("%v got %d of %v as a repeat with no flag", s, item.ID, p)
	case p.Spec.Target == wire.Any && c.restarts > 0: // which move it, as a takeover would
	case c.Exact && (m.consumed || item.Repeat() && !m.shown && !s.returned):
		c.failf("%v got %d of %v as a repeat for no good reason", s, item.ID, p)
	}
	m.shown, m.unflagged = true, m.unflagged || !item.Repeat()
}

func (v *view) putBack(item *Item) { v.next = item.ID }

// checkConsumed checks an item as an application finishes with it.
func (s *Subscriber) checkConsumed(item *Item) {
	if item.Form == control.Gap || item.view == nil {
		return
	}
	v, p := item.view, item.view.publisher
	if !p.holds(item) {
		s.card.chassis.failf("%d of %v changed while %v had it in hand", item.ID, p, s)
		return
	}
	v.consumed, p.messages[item.ID].consumed = v.consumed.with(wire.Span{First: item.ID, End: item.ID + 1}), true
	p.advance()
}

// checkSettled checks what a flush would now say: each settled message is either
// consumed, or reported as lost.
func (p *Publisher) checkSettled() {
	if p.card.chassis.Betrayed {
		return
	}
	p.adoptIDs()
	end := p.producer.Settled.Load()
	if p.Is(control.StateEnded) {
		end = p.Written() + 1
	}
	p.noteLosses()
	for ; p.checked < end; p.checked++ {
		if p.Spec.Kind == inspect.Connection && !p.messages[p.checked].consumed && !p.losses[p.Spec.Target].has(p.checked) {
			p.card.chassis.failf("%v settled %d, which is neither consumed nor reported", p, p.checked)
		}
		for _, m := range p.members {
			if m.from != 0 && m.from <= p.checked {
				p.checkMember(m.addr, p.checked)
			}
		}
	}
	for i, m := range p.members {
		if m.from == 0 && p.Is(control.StateComplete) {
			p.members[i].from = p.Written() + 1
		}
	}
}

func (p *Publisher) noteLosses() {
	c := p.card.chassis
	if !p.Is(control.StateLossy) {
		return
	}
	for _, m := range p.Report().Members {
		if m.LostFirst == 0 {
			continue
		}
		holding := p.Spec.Kind == inspect.Connection && !p.Is(control.StateEnded) && c.now-p.openedAt < p.Spec.Hold
		if (c.Exact || holding) && !p.Spec.Transient {
			c.failf("%v gave up %d to %d for no good reason: %v: %s", p, m.LostFirst, m.LostLast, m.Addr, m.LostReason)
		}
		if p.Spec.Kind == inspect.Connection {
			m.Addr = p.Spec.Target
		}
		p.losses[m.Addr] = p.losses[m.Addr].with(wire.Span{First: m.LostFirst, End: m.LostLast + 1})
	}
}

// checkMember checks a settled message of a group against one member. A logical
// node needs one processor, and a processor all who subscribed in time.
func (p *Publisher) checkMember(member wire.Addr, id uint64) {
	c := p.card.chassis
	for _, addr := range member.Processors() {
		if (addr == member || !member.IsProcessor()) && p.losses[addr].has(id) {
			return
		}
	}
	if !slices.ContainsFunc(p.views, func(v *view) bool {
		addr := v.subscriber.card.Addr
		return (addr == member || addr.Node() == member) && v.consumed.has(id)
	}) {
		c.failf("%v settled %d, which %v has not consumed, with no report", p, id, member)
	}
	if card := c.Card(member); card != nil && member.IsProcessor() {
		for _, s := range card.subscribers {
			if v := s.views[p]; s.Spec.Name == p.Spec.Name && s.openedAfter[p] < id && (v == nil || !v.consumed.has(id)) {
				c.failf("%v settled %d, which %v has not consumed, with no report", p, id, s)
			}
		}
	}
}
