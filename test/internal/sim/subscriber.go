package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/receive"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/ring"
)

// busyPoll is how often a busy application looks whether it still is.
const busyPoll = 50 * time.Microsecond

// Habits are how an application takes its messages.
type Habits struct {
	// Pace is how long it keeps each message, or each batch, in hand.
	Pace time.Duration
	// Batch, unless zero, is how many it takes before it consumes them together.
	Batch int
	// PutBack is the probability that it leaves a lone message unconsumed.
	PutBack float64
	// Quiet has it turn the engine only when asked to, as a daemon's client does.
	Quiet bool
}

// An Item is a message, or a gap, as an application is shown it.
type Item struct {
	control.Envelope
	ID   uint64
	Data []byte // valid until it is consumed
	At   time.Duration

	view *view
}

// Repeat reports whether the message is flagged as possibly seen before.
func (i *Item) Repeat() bool { return i.Form != control.Gap && i.ID < i.Repeats }

// A Subscriber is an application that receives a group, or serves a service.
type Subscriber struct {
	Habits
	Spec control.ReceiverSpec
	// Shown, if set, is called for each item that is taken.
	Shown func(Item)
	// Busy, if set, keeps what is in hand unconsumed for as long as it returns true.
	Busy func() bool
	// Holds, if set, has it take more and consume nothing for as long as it returns true.
	Holds func() bool
	// Consumed and Closed, if set, are called when it has done that.
	Consumed, Closed func()

	card      *Card
	receiver  *receive.Receiver
	cursors   *ring.Cursors
	bookmarks *handle.Bookmarks // if it returns
	returned  bool
	queue     *ring.Queue[control.Delivery]
	consumer  handle.Consumer
	alarm     alarm
	inHand    []Item
	held      []Item // before those
	readyAt   time.Duration
	closed    bool

	views map[*Publisher]*view
	// openedAfter is how many messages each stream had when it subscribed.
	openedAfter map[*Publisher]uint64
	fence       fence
}

// Subscribe starts to receive a group, or else a service.
func (card *Card) Subscribe(name string, group bool) *Subscriber {
	return card.Receive(control.ReceiverSpec{Name: name, Group: group})
}

// Receive is Subscribe with every setting.
func (card *Card) Receive(spec control.ReceiverSpec) *Subscriber {
	c, name := card.chassis, spec.Name
	spec.PID = 1 + c.rand.IntN(1<<15)
	s := &Subscriber{
		Spec: spec, card: card,
		views: map[*Publisher]*view{}, openedAfter: map[*Publisher]uint64{}, fence: fence{},
	}
	if s.alarm.ring = s.step; spec.Returns {
		s.bookmarks = handle.NewBookmarks(spec, c.Now)
		s.bookmarks.Tolerance = c.Settings.LinkTolerance
	}
	for _, other := range c.byTag { // even the dead, whose senders may go on
		for _, p := range other.publishers {
			if p.Spec.Name == name {
				s.openedAfter[p] = p.Written()
			}
		}
	}
	s.open(nil)
	return s
}

// open gives the application an inbox on its card. Unread is what the last still had.
func (s *Subscriber) open(unread []control.Envelope) {
	const inboxSize = 16
	card, c := s.card, s.card.chassis
	c.tracef("%v opens", s)
	s.cursors, s.queue = new(ring.Cursors), ring.NewQueue[control.Delivery](inboxSize)
	var source control.Source = s.queue
	if s.bookmarks != nil {
		s.bookmarks.Read(s.queue, s.cursors, s.consumer.Position(), unread)
		source = s.bookmarks
	}
	s.consumer = handle.NewConsumer(s.cursors, source, c.Now)
	card.subscribers = append(card.subscribers, s)
	card.Do(func() {
		var err error
		s.receiver, err = card.Fast.OpenReceiver(s.Spec, s.cursors, s.queue, s.notify)
		must(err)
	})
}

func (s *Subscriber) String() string {
	return fmt.Sprintf("%v's process %d on %q", s.card.Addr, s.Spec.PID, s.Spec.Name)
}

func (s *Subscriber) notify() {
	c := s.card.chassis
	c.ringBy(&s.alarm, c.now)
}

// Stall has the application do nothing for that long from now.
func (s *Subscriber) Stall(d time.Duration) {
	c := s.card.chassis
	c.tracef("%v stalls for %v", s, d)
	s.readyAt = c.now + d
	s.notify()
}

// Close ends the application at once, whatever it has in hand.
func (s *Subscriber) Close() {
	if s.closed {
		return
	}
	card := s.card
	card.chassis.tracef("%v closes", s)
	s.closed = true
	card.subscribers = slices.DeleteFunc(card.subscribers, func(other *Subscriber) bool { return other == s })
	card.Do(func() { s.receiver.Close() })
	if s.Closed != nil {
		s.Closed()
	}
}

func (s *Subscriber) step() {
	card, c := s.card, s.card.chassis
	worked := false
	for !s.closed && !card.dead && c.err == nil {
		if at := max(s.readyAt, card.appsPausedUntil); c.now < at {
			c.ringBy(&s.alarm, at)
			return
		}
		if len(s.inHand) > 0 && s.Busy != nil && s.Busy() {
			s.readyAt = c.now + busyPoll
			continue
		}
		worked = s.finish() || worked
		if s.closed || !s.take() {
			if worked && (!s.Quiet || s.consumer.Urgent()) {
				card.wake()
			}
			return
		}
		s.readyAt = c.now + s.Pace
	}
}

// take takes the next message or batch, and reports whether there was any.
func (s *Subscriber) take() bool {
	c := &s.consumer
	for len(s.inHand) < max(s.Batch, 1) && c.Ready() && (len(s.inHand) == 0 || !c.Form.Notice()) {
		data, id, _ := c.Peek()
		ok := c.Take(len(data))
		if !ok {
			continue
		}
		item := Item{Envelope: c.Envelope, ID: id, Data: data, At: s.card.chassis.now}
		if item.Form != control.End {
			s.checkTaken(&item)
		}
		if s.Shown != nil {
			s.Shown(item)
		}
		if item.Form == control.Gap && s.Batch > 0 {
			c.Dismiss()
			return true
		}
		s.inHand = append(s.inHand, item)
	}
	return len(s.inHand) > 0
}

// finish consumes, or puts back, what is in hand, and reports whether there was any.
func (s *Subscriber) finish() bool {
	c := s.card.chassis
	switch {
	case len(s.inHand)+len(s.held) == 0:
		return false
	case s.Holds != nil && s.Holds():
		s.held, s.inHand = append(s.held, s.inHand...), s.inHand[:0]
		return false
	case s.Batch == 0 && len(s.inHand) == 1 && s.inHand[0].Form != control.Gap && c.chance(s.PutBack):
		c.tracef("%v puts back %d", s, s.inHand[0].ID)
		s.consumer.PutBack()
		s.inHand[0].view.putBack(&s.inHand[0])
	default:
		for _, items := range [][]Item{s.held, s.inHand} {
			for i := range items {
				s.checkConsumed(&items[i])
			}
		}
		s.held = nil
		if s.consumer.Consume(s.consumer.Position()); s.Consumed != nil {
			s.Consumed()
		}
	}
	s.inHand = s.inHand[:0]
	return true
}
