package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

var errImpatient = errors.New("the application waits no longer")

// A caller is a process that listens for replies.
type caller struct {
	*call.Caller
	replies *Subscriber
}

// A request is a call, and what truly became of it. Its data begins with its number.
type request struct {
	*call.Call
	publisher *Publisher
	caller    *caller
	data      []byte
	id        uint64 // once the stream has taken it
	ended     bool
	impatient bool

	shown, ignored, undelivered []wire.Addr
}

func (q *request) String() string { return fmt.Sprintf("request %d of %v", q.id, q.publisher) }

// replyFrom returns the right reply, which differs by request and by processor.
func (q *request) replyFrom(addr wire.Addr) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(q.data), uint32(addr))
}

func (card *Card) listenForReplies() *caller {
	c := card.chassis
	if card.caller != nil && !card.caller.replies.closed {
		return card.caller
	}
	k := &caller{Caller: call.NewCaller(c.rand.Uint64())}
	card.caller, k.replies = k, card.Subscribe(k.Service(), false)
	k.replies.Shown = func(item Item) { k.Receive(item.From, item.Data) }
	k.replies.Closed = func() {
		for _, q := range c.requests {
			if q.caller == k {
				q.abandon()
			}
		}
	}
	return k
}

// Call sends a request of at least 8 bytes, and waits that long for its outcomes.
func (p *Publisher) Call(size int, patience time.Duration) {
	c := p.card.chassis
	q := &request{publisher: p, caller: p.card.listenForReplies()}
	q.data = append(binary.BigEndian.AppendUint64(nil, uint64(len(c.requests))), noise()[:size-8]...)
	q.Call = q.caller.Begin(p.Spec.Kind == inspect.Group, func() { c.After(0, q.check) })
	c.requests = append(c.requests, q)
	p.put(q.Request(q.data), control.Marking{Request: true}, func(id uint64) {
		q.id = id
		q.Sent(id, p.Report())
		p.watch(q.watch)
		if q.caller.replies.closed {
			q.abandon()
		} else if patience != control.Never {
			c.After(patience, q.abandon)
		}
	})
}

func (q *request) watch() bool {
	p := q.publisher
	if !q.ended && p.passed(q.id) {
		q.Settled(p.Report())
		q.linger()
		return false
	}
	return !q.ended
}

func (q *request) linger() {
	q.publisher.card.chassis.After(call.Grace, func() {
		if q.Expire(); q.State() != call.Over {
			q.linger()
		}
	})
}

func (q *request) abandon() {
	if q.id != 0 && q.State() != call.Over {
		q.impatient = true
		q.Abandon(q.publisher.Report(), errImpatient)
	}
}

// check checks the outcomes of a call that has ended.
func (q *request) check() {
	p, c := q.publisher, q.publisher.card.chassis
	outcomes := q.Close()
	c.tracef("%v ends: %v", q, outcomes)
	if q.ended = true; p.Spec.Kind == inspect.Connection && len(outcomes) != 1 {
		c.failf("%v has %d outcomes", q, len(outcomes))
	}
	for _, o := range outcomes {
		switch {
		case o.Err == nil && !bytes.Equal(o.Reply, q.replyFrom(o.Addr)):
			c.failf("%v got the wrong reply from %v", q, o.Addr)
		case errors.Is(o.Err, call.ErrNoReply) && !slices.Contains(q.ignored, o.Addr):
			c.failf("%v was not ignored: %v", q, o.Err)
		case errors.Is(o.Err, call.ErrNotDelivered):
			q.undelivered = append(q.undelivered, o.Addr)
		case errors.Is(o.Err, call.ErrOutcomeUnknown) && c.Exact && !q.impatient && p.Spec.Kind == inspect.Connection:
			c.failf("%v has no answer for no good reason: %v", q, o.Err)
		}
	}
	q.checkDelivery()
}

func (q *request) checkDelivery() {
	for _, addr := range q.undelivered {
		if slices.Contains(q.shown, addr) || q.publisher.Spec.Kind == inspect.Connection && len(q.shown) > 0 {
			q.publisher.card.chassis.failf("%v counts as not delivered to %v, and was shown on %v", q, addr, q.shown)
		}
	}
}

func (c *Chassis) callsEnded() error {
	for _, q := range c.requests {
		if q.id != 0 && !q.ended && !q.publisher.card.dead {
			return fmt.Errorf("%v has not ended, and is in state %d", q, q.State())
		}
	}
	return nil
}

// A replier is a card's routes to its callers.
type replier struct {
	call.Replier[replyConn]
	reviews alarm
}

type replyConn struct{ *Publisher }

func (r replyConn) Progress() (uint64, bool) {
	return r.producer.Settled.Load(), r.Is(control.StateShut)
}

func (r replyConn) Release() { r.Close() }

// answer replies to an item that is a request, or else says that it will not.
func (card *Card) answer(item *Item, replies bool) {
	if !item.Request || item.Form.Notice() {
		return
	}
	to, data, _ := call.ParseRequest(item.From, item.Data)
	q := card.chassis.requests[binary.BigEndian.Uint64(data)]
	q.shown = append(q.shown, card.Addr)
	q.checkDelivery()
	if replies {
		card.reply(to.Destination, to.Reply(call.Replied, q.replyFrom(card.Addr)))
		return
	}
	status := call.Ignored
	if q.ignored = append(q.ignored, card.Addr); item.Shared {
		status = call.Left
	}
	card.reply(to.Destination, to.Reply(status, nil))
}

func (card *Card) reply(to call.Destination, reply []byte) {
	c := card.chassis
	if card.replier == nil {
		card.replier = newReplier(card)
	}
	p := card.replier
	route, err := p.Route(to, c.now)
	must(err)
	c.ringBy(&p.reviews, c.now+call.ReviewEvery)
	if p.Defer(route, len(reply), c.now) != call.Deferred {
		return
	}
	sent := false
	route.Conn.put(reply, control.Marking{}, func(uint64) { sent = true })
	route.Conn.watch(func() bool {
		if !sent && !route.Conn.Is(control.StateShut) {
			return true
		}
		if p.Undefer(route, len(reply), c.now); !sent && errors.Is(route.Conn.Err(), control.ErrNotActive) {
			c.After(0, func() { card.reply(to, reply) })
		}
		return false
	})
}

func newReplier(card *Card) *replier {
	c, p := card.chassis, new(replier)
	p.Connect = func(spec control.SenderSpec) (replyConn, error) { return replyConn{card.Publish(spec, 0)}, nil }
	p.reviews.ring = func() {
		if p.Review(c.now) && !card.dead {
			c.ringBy(&p.reviews, c.now+call.ReviewEvery)
		}
	}
	return p
}
