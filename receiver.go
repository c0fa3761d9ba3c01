package midplane

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"os"
	"sync"
	"sync/atomic"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/wire"
)

// lastInboxID tells messages of different inboxes apart, whose positions are alike.
var lastInboxID atomic.Uint32

var errBusyReceiver = errors.New("midplane: the receiver is already in use by a Messages loop or a Receive")

// A Receiver receives a group or a service. One goroutine at a time reads it,
// with Messages or with Receive. Ack and Close may be called from any.
type Receiver struct {
	node    *Node
	backend backend.Receiver
	eager   bool // a mirror's, which consumes its notices with Ack
	closed  atomic.Bool
	ready   func() bool // for Wait, made once

	// A Messages loop has the rest to itself. Receive and Ack share it under mu.
	mu       sync.Mutex
	reading  bool // a loop or a Receive is running, and will finish a Close
	looping  bool
	inbox    backend.Inbox
	inboxID  uint32
	consumer handle.Consumer
	putBack  bool
	senders  senders
	current  Message
	// These describe the delivery that current is from.
	popped, newSenderAt uint64
	gap                 error
	special             bool // its items need prepare
	// lent holds the unconsumed messages, if they are to be poisoned.
	lent  []Message
	asked bool // it has had a request

	requests requests
}

func (n *Node) openReceiver(ctx context.Context, spec control.ReceiverSpec, options ...ReceiverOption) (*Receiver, error) {
	for _, option := range options {
		option.change(&spec)
	}
	spec.PID = os.Getpid()
	if err := spec.Check(); err != nil {
		return nil, err
	}
	b, err := n.backend.OpenReceiver(ctx, spec)
	if err != nil {
		return nil, err
	}
	r := &Receiver{node: n, eager: spec.Eager, backend: b, senders: senders{byNode: map[Addr]wire.Tag{}}}
	r.adoptInbox()
	r.ready = func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.inbox.Lapsed.Load() && r.inbox.Renew(r.consumer.Position()) {
			r.adoptInbox()
		}
		return r.closed.Load() || r.hasItem()
	}
	if err := n.track(r); err != nil {
		return nil, err
	}
	return r, nil
}

// adoptInbox starts on the backend's inbox, of which each daemon makes its own.
func (r *Receiver) adoptInbox() {
	r.inbox, r.inboxID, r.popped, r.lent = r.backend.Inbox(), lastInboxID.Add(1), 0, nil
	r.consumer = handle.NewConsumer(r.inbox.Cursors, r.inbox.Source, clock.Now)
}

func (r *Receiver) hasItem() bool { return !r.inbox.Lapsed.Load() && r.consumer.Ready() }

// Messages yields messages as they come. Each is consumed when the loop goes on
// to the next. Leaving the loop by break, return, goto or panic is like PutBack:
// the message in hand stays unconsumed, unless the body has called Ack, or has
// answered it with Reply.
//
// After a [*GapError] or an [*EndError] the loop goes on. Each is told once, even if the body then
// leaves, unless it panics or calls PutBack. Any other error is the last item.
func (r *Receiver) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		if err := r.enter(true); err != nil {
			yield(Message{}, err)
			return
		}
		inHand := false
		defer func() {
			if inHand {
				r.settle(r.answered())
			}
			r.exit()
		}()
		for more := true; more; {
			err := r.interruption(ctx)
			if err == nil && !r.hasItem() {
				if err = r.backend.Wait(ctx, r.ready); err == nil {
					continue
				}
			}
			if err != nil {
				yield(Message{}, err)
				return
			}
			if !r.take() {
				continue
			}
			inHand, r.putBack = true, false
			more = yield(r.current, r.gap) && (r.special || r.yieldRun(ctx, yield))
			inHand = false
			r.settle(more || r.gap != nil || r.answered())
		}
	}
}

// answered reports whether the message in hand is a request that has had its reply.
func (r *Receiver) answered() bool { return r.current.Request && !r.requests.awaits(&r.current) }

// settle consumes a loop's item in hand, or gives it back.
func (r *Receiver) settle(finished bool) {
	c := &r.consumer
	if finished = finished && !r.putBack; finished && !r.special {
		c.Consume(c.Position())
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if finished || r.inbox.Cursors.Consumed() == c.Position() {
		r.consume(c.Position())
	} else {
		r.giveBack()
	}
}

// yieldRun is the short way through the messages that share a frame with the
// current one. It leaves the last that it has yielded in hand.
func (r *Receiver) yieldRun(ctx context.Context, yield func(Message, error) bool) bool {
	c, m := &r.consumer, r.current
	m.NewSender = false
	for run, at := c.Run(), 0; at < len(run); {
		if r.putBack || r.closed.Load() || r.inbox.Lapsed.Load() || ctx.Err() != nil {
			break
		}
		m.Data, at = wire.MessageAt(run, at)
		m.ID, m.position = m.ID+1, m.position+1
		m.Repeat = m.ID < c.Repeats
		c.Step(len(m.Data))
		if !yield(m, nil) {
			return false
		}
	}
	return true
}

// PutBack, called in the body of a Messages loop, leaves the message in hand
// unconsumed. It comes again as a repeat: next in this loop or a later one, or
// to whoever receives in this application's place.
func (r *Receiver) PutBack() { r.putBack = true }

// Receive waits for at least one message, and fills as much of batch as it can.
// The messages stay unconsumed until Ack. Senders wait for that, and so does a
// planned switchover.
//
// A [*GapError] or an [*EndError] comes alone, in its place in the order.
func (r *Receiver) Receive(ctx context.Context, batch []Message) (int, error) {
	if err := r.enter(false); err != nil {
		return 0, err
	}
	n, err := r.receive(ctx, batch)
	if closed := r.exit(); closed { // which has freed the messages
		return 0, ErrClosed
	}
	return n, err
}

func (r *Receiver) receive(ctx context.Context, batch []Message) (int, error) {
	for {
		if err := r.interruption(ctx); err != nil {
			return 0, err
		}
		if n, err := r.fill(batch); n > 0 || err != nil || len(batch) == 0 {
			return n, err
		}
		if err := r.backend.Wait(ctx, r.ready); err != nil {
			return 0, err
		}
	}
}

func (r *Receiver) fill(batch []Message) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &r.consumer
	for n < len(batch) && r.hasItem() && (n == 0 || !c.Form.Notice()) {
		if !r.take() {
			continue
		}
		if r.gap != nil {
			if !r.eager {
				c.Dismiss()
			}
			return 0, r.gap
		}
		batch[n] = r.current
		n++
	}
	return n, nil
}

// Ack consumes a message from this receiver's Receive, and all before it, or the
// one that its Messages loop has in hand. For any other message it does nothing.
func (r *Receiver) Ack(m Message) error {
	r.mu.Lock()
	switch {
	case r.closed.Load():
		r.mu.Unlock()
		return ErrClosed
	case m.From == 0 || m.inboxID != r.inboxID:
	case r.looping: // the consumer is the loop's, which finds this in the cursors
		if r.ignoreRequests(m.position) && r.inbox.Cursors.ConsumeNext(m.position) && r.inbox.Poisons {
			poison(m.Data)
		}
	case r.consumer.Holds(m.position):
		r.consume(m.position)
	}
	b, kick := r.backend, r.consumer.Urgent()
	r.mu.Unlock()
	if kick {
		b.Kick()
	}
	return nil
}

// Close stops receiving. A service's unconsumed messages go to its next
// listener; a group's sender is told of them as lost. If a Messages loop is
// running, the message in hand stays valid, and the loop finishes the closing.
func (r *Receiver) Close() error {
	r.mu.Lock()
	b, again, reading := r.backend, r.closed.Swap(true), r.reading
	r.mu.Unlock()
	switch {
	case again:
	case reading:
		b.Wake()
	default:
		r.free()
	}
	return nil
}

// free also lets go of the inbox, since the application may keep the Receiver.
func (r *Receiver) free() {
	r.backend.Close()
	r.node.untrack(r)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backend, r.inbox, r.consumer, r.current, r.lent = nil, backend.Inbox{}, handle.Consumer{}, Message{}, nil
}

func (r *Receiver) enter(looping bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed.Load():
		return ErrClosed
	case r.reading:
		return errBusyReceiver
	case looping && r.consumer.Holds(r.consumer.Position()) && !r.inbox.Lapsed.Load():
		return errors.New("midplane: Ack the messages from Receive first: a Messages loop would consume them")
	}
	r.reading, r.looping = true, looping
	return nil
}

// exit reports whether it has finished a Close.
func (r *Receiver) exit() bool {
	r.mu.Lock()
	b, closed, kick := r.backend, r.closed.Load(), r.looping && r.consumer.Urgent()
	r.reading, r.looping = false, false
	r.mu.Unlock()
	if closed {
		r.free()
	} else if kick {
		b.Kick()
	}
	return closed
}

func (r *Receiver) interruption(ctx context.Context) error {
	if r.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// take makes the item that is ready the current one. It is a message unless gap
// is set. Take fails if a revocation or a lapse has come in between.
func (r *Receiver) take() bool {
	c, m := &r.consumer, &r.current
	if r.popped != c.Popped {
		r.beginDelivery()
	}
	// Written before the atomic step, these cost nothing to read back just after.
	m.Data, m.ID, m.position = c.Peek()
	m.Repeat, m.NewSender = m.ID < c.Repeats, m.ID == r.newSenderAt
	if !c.Take(len(m.Data)) || r.inbox.Lapsed.Load() {
		return false
	}
	if r.special {
		r.prepare()
	}
	return true
}

// beginDelivery fills in what all items of a delivery have in common.
func (r *Receiver) beginDelivery() {
	c := &r.consumer
	r.popped, r.gap, r.newSenderAt, r.special = c.Popped, nil, 0, c.Request || r.inbox.Poisons
	r.current = Message{inboxID: r.inboxID}
	if c.Form.Notice() {
		r.gap, r.special = notice(&c.Envelope), true
	} else if r.senders.describe(&r.current, &c.Envelope) {
		r.newSenderAt = c.First
	}
}

func (r *Receiver) prepare() {
	m := &r.current
	if r.gap != nil {
		*m = Message{position: m.position}
		return
	}
	if r.consumer.Request {
		r.asked = true
		r.requests.note(m, r.consumer.Shared)
	}
	if r.inbox.Poisons {
		m.Data = bytes.Clone(m.Data)
		r.lent = append(r.lent, *m)
	}
}

func (r *Receiver) consume(position uint32) {
	if r.asked && !r.ignoreRequests(position) {
		return
	}
	r.consumer.Consume(position)
	for len(r.lent) > 0 && !r.consumer.Holds(r.lent[0].position) {
		poison(r.lent[0].Data)
		r.lent = r.lent[1:]
	}
}

func poison(data []byte) {
	for i := range data {
		data[i] = 0xdd
	}
}

func (r *Receiver) giveBack() {
	if r.inbox.Poisons && !r.consumer.Form.Notice() {
		r.lent = r.lent[:len(r.lent)-1]
	}
	r.requests.take(&r.current)
	r.consumer.PutBack()
	// A late Ack must not consume the message while it is not in hand.
	r.inboxID = lastInboxID.Add(1)
	r.current.inboxID = r.inboxID
}
