package handle

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A client's source may use these beside the engine's forms and reasons.
const (
	Hidden     control.Form = 0xff // an item that counts, and is not for the application
	DaemonLost wire.Reason  = 0xff // of a gap
)

// A Consumer takes items from an inbox, one at a time: messages, and notices of
// gaps.
type Consumer struct {
	// Envelope describes the item that Ready last found.
	control.Envelope
	// Popped counts deliveries, so that a user can tell when Envelope changes.
	Popped uint64

	cursors *ring.Cursors
	source  control.Source
	now     func() time.Duration

	delivery   control.Delivery
	index      uint32 // of its next item
	offset     int    // of that item, if packed
	wasAt      int    // offset, before the last Take
	generation uint32

	// Items before position are taken or skipped. Those before inHand and from
	// consumed on may be with the application.
	position, inHand, consumed uint32
	wasInHand                  uint32 // before the last Take
}

// NewConsumer returns the consumer of a new inbox.
func NewConsumer(cursors *ring.Cursors, source control.Source, now func() time.Duration) Consumer {
	return Consumer{cursors: cursors, source: source, now: now}
}

// Ready reports whether there is an item to take, skipping any that are revoked
// or hidden.
func (c *Consumer) Ready() bool { return c.index < c.Count && c.Target == 0 || c.look() }

func (c *Consumer) look() bool {
	for {
		if c.index == c.Count {
			if !c.source.Pop(&c.delivery) {
				return false
			}
			c.Envelope, c.index, c.offset = c.delivery.Envelope, 0, 0
			c.Popped++
		}
		switch {
		case c.Form == Hidden:
		case !c.ForRole():
			return true
		default:
			if c.generation = c.cursors.Generation(); c.Generation == c.generation {
				return !c.Leased() || c.now() < time.Duration(c.cursors.Lease.Load())
			}
			if marks, ok := c.source.(*Bookmarks); ok {
				marks.revoked(c.index)
			}
		}
		c.skip()
	}
}

// skip passes over what is left of a delivery.
func (c *Consumer) skip() {
	end := c.position + c.Count - c.index
	for !c.move(end) {
		continue // with the new generation
	}
	c.position, c.index = end, c.Count
	c.consumeSkipped()
}

func (c *Consumer) consumeSkipped() {
	if c.consumed == c.inHand {
		c.Consume(c.inHand)
	}
}

// Peek returns the bytes and the id of the item that Ready has just found, and
// the position just after it.
func (c *Consumer) Peek() (data []byte, id uint64, position uint32) {
	if data = c.delivery.Data; c.Form == control.Packed {
		data, _ = wire.MessageAt(data, c.offset)
	}
	return data, c.First + uint64(c.index), c.position + 1
}

// Take takes that item, whose bytes number size. It fails if there has been a
// revocation since Ready, which must then look again.
func (c *Consumer) Take(size int) bool {
	switch {
	case c.Local:
		c.index, c.wasInHand = c.index+1, c.inHand
	case !c.move(c.position + 1):
		return false
	default:
		c.pass(size)
	}
	return true
}

// move tells the engine the position, unless there has been a revocation. A
// group's items are never revoked, so there it need not know.
func (c *Consumer) move(to uint32) bool {
	if c.Target == 0 || c.cursors.Move(c.generation, c.position, to) {
		return true
	}
	c.generation = c.cursors.Generation()
	return false
}

func (c *Consumer) pass(size int) {
	c.position++
	c.index++
	c.inHand, c.wasInHand = c.position, c.inHand
	c.offset, c.wasAt = c.offset+wire.PrefixSize+size, c.offset
}

// Run returns the messages that follow the one in hand and can be taken with Step,
// each behind its prefix: the rest of a group's delivery.
func (c *Consumer) Run() []byte {
	if c.Target != 0 || c.Form != control.Packed {
		return nil
	}
	return c.delivery.Data[c.offset:]
}

// Step consumes all that is in hand, and takes the next message of a Run, whose
// bytes number size.
func (c *Consumer) Step(size int) {
	c.consumed = c.position
	c.pass(size)
	c.cursors.Consume(c.consumed)
}

// Position returns the position just after the item last taken.
func (c *Consumer) Position() uint32 { return c.inHand }

// Holds reports whether the item just before position is taken and unconsumed.
func (c *Consumer) Holds(position uint32) bool { return position-c.consumed-1 < c.inHand-c.consumed }

// Dismiss has the item last taken count as consumed once all before it are.
func (c *Consumer) Dismiss() {
	c.inHand = c.wasInHand
	c.consumeSkipped()
}

// Consume marks the items before position as finished with.
func (c *Consumer) Consume(position uint32) {
	if position == c.inHand { // and so are any skipped since
		position, c.inHand = c.position, c.position
	}
	c.consumed = position
	c.cursors.Consume(position)
}

// PutBack undoes the last Take, which must be the last call.
func (c *Consumer) PutBack() {
	if c.index, c.offset = c.index-1, c.wasAt; c.Local {
		return
	}
	c.Repeats = max(c.Repeats, c.First+uint64(c.index)+1)
	at := c.position - 1
	c.inHand = c.wasInHand
	c.cursors.Return(at, false)
	for !c.move(at) {
		// The engine has counted it as in hand, so it must be told otherwise.
		if c.ForRole() {
			c.cursors.Return(at, true)
		}
	}
	c.position = at
}

// Urgent reports whether the engine wants a kick once everything is consumed.
func (c *Consumer) Urgent() bool { return c.cursors.State.Load()&control.StateUrgent != 0 }
