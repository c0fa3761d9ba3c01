package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// lastWords is how long the NICs of a daemon that stops may take over its last frames.
const lastWords = 200 * time.Microsecond

// StopDaemon ends the card in an orderly way, as far as its applications let it.
func (card *Card) StopDaemon() {
	card.Do(func() {
		for _, p := range card.publishers {
			if p.card == card && p.Spec.Durable {
				p.checkSettled()
				p.Suspend()
			}
		}
		for _, s := range card.subscribers {
			if s.Spec.Returns {
				s.closed = true                 // until it is adopted
				for i, item := range s.inHand { // a client has a copy
					s.inHand[i].Data = slices.Clone(item.Data)
				}
				s.receiver.Suspend()
			}
		}
		card.SayGoodbye()
	})
	card.die()
	card.chassis.After(lastWords, card.unplug)
}

// Adopt has the applications that outlive their daemon go on with this card, as
// a client does, after the one before has crashed.
func (card *Card) Adopt(before *Card) {
	for _, s := range before.subscribers {
		if s.Spec.Returns && s.receiver != nil {
			s.moveTo(card)
		}
	}
	for _, p := range before.publishers {
		if p.card == before && p.Spec.Durable && p.Sender != nil && p.Is(control.StateOpen) && !p.Is(control.StateEnded|control.StateRetired) {
			p.moveTo(card)
		}
	}
}

func (p *Publisher) moveTo(card *Card) {
	c := card.chassis
	p.adoptIDs()
	from := &control.Revival{First: p.producer.Settled.Load(), End: p.Written() + 1}
	from.Checkpoint, from.Members = p.checkpoints.Load()
	c.tracef("%v goes on in lane %d: %+v", p, len(card.publishers)+1, from)
	outbox := ring.Outbox{OutboxWords: new(ring.OutboxWords), Bytes: c.borrow(p.Spec.QueueBytes), Preface: make([]byte, len(p.producer.Unsettled(from.First)))}
	p.card, p.revived, card.publishers = card, true, append(card.publishers, p)
	card.Do(func() {
		if p.open(outbox, from); !p.producer.Move(outbox, from.First) {
			p.producer.Outbox = outbox // which has ended
		}
	})
	if p.kicks > 0 {
		p.kick(false)
	}
	if p.notify(); p.closed {
		p.Close()
	}
}

// moveTo may have the application finish what it has in hand, or leave it to come again.
func (s *Subscriber) moveTo(card *Card) {
	c := card.chassis
	if c.chance(0.5) {
		s.finish()
	}
	for _, item := range slices.Backward(s.inHand) {
		if item.view != nil {
			item.view.putBack(&item)
		}
	}
	var unread []control.Envelope
	for d := new(control.Delivery); s.queue.Pop(d); {
		unread = append(unread, d.Envelope)
	}
	s.card, s.inHand, s.fence, s.closed, s.returned = card, nil, fence{}, false, true
	s.open(unread)
	c.After(c.Settings.LinkTolerance, s.notify)
}

// restartDaemon kills or stops a card's daemon, at once or after a few more of its frames.
func (r *run) restartDaemon() {
	card := r.anyCard()
	if card == nil || r.Exact && (slices.Contains(r.processors, card.Addr.Mate()) || r.now < r.calmAt) {
		return
	}
	r.calmAt = control.Never
	strike := func() {
		r.calmAt = r.now + 3*r.tolerance
		if card.dead || r.healed {
			return
		}
		if r.restarts++; r.chance(0.3) && !card.paused() {
			card.StopDaemon()
		} else {
			card.Crash()
		}
		away := r.spread(r.tolerance / 2)
		if !r.Exact {
			away = r.outage()
		}
		r.lasting(lastWords+away, func() { r.bootAfter(card.Addr, card) })
	}
	if r.fuse = (fuse{r.rand.IntN(8), strike, func(from *Card, _ *Frame) bool { return from == card }}); r.fuse.frames == 0 {
		strike()
	}
}

// churnNames has a card list some names for a while, enough for several pages.
func (r *run) churnNames() {
	card := r.anyCard()
	for i := pick(r, 1, 3, 20); i > 0 && card != nil; i-- {
		s := card.Subscribe(fmt.Sprintf("%0*d", pick(r, 8, 60), r.rand.IntN(1<<16)), true)
		r.After(time.Duration(i)*r.spread(r.tolerance), s.Close)
	}
}
