package call

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Grace is how long a reply may lag behind the word that its request is consumed.
// It was sent first, so one that takes longer was lost with its sender, unless it
// is behind other replies that are still coming.
const Grace = 2 * time.Second

// The ways for a request to get no answer.
var (
	ErrNoReply        = errors.New("midplane: no reply")
	ErrNotDelivered   = errors.New("midplane: request not delivered")
	ErrOutcomeUnknown = errors.New("midplane: outcome unknown")
)

// A RemoteError is a receiver's answer that a request has failed.
type RemoteError struct {
	From wire.Addr
	Text string
}

func (e *RemoteError) Error() string { return fmt.Sprintf("midplane: %v answered %q", e.From, e.Text) }

// An Outcome is what came of a request at one receiver.
type Outcome struct {
	Addr  wire.Addr
	Reply []byte
	Err   error
}

// A State is how far a call has come. It is Over as soon as every receiver has
// an outcome, and most never linger.
//
//	Sending --Sent--> Waiting --Settled--> Lingering --Expire--> Over
type State uint8

// The states.
const (
	Sending   State = iota // it is not yet known who is asked
	Waiting                // some receiver may not have come to the request
	Lingering              // none will any more, but replies may be on their way
	Over
)

// A Call is one request, and what came of it at each receiver.
type Call struct {
	caller *Caller
	number uint64
	group  bool
	over   func()

	state     State
	id        uint64 // of the request, in its stream
	room      []byte
	lingered  time.Duration
	receivers []receiver
}

type receiver struct {
	// Until it is decided, Err is what holds if no reply comes.
	Outcome
	asked, decided bool
	left           bool // a subscriber has left the answer to another
	bytes          int  // of all replies from its processor, when last looked at
}

// State returns how far the call has come.
func (c *Call) State() State {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	return c.state
}

// AppendTo has each reply appended to room, which for a group must have no capacity.
func (c *Call) AppendTo(room []byte) {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	c.room = room
}

// Sent says that the stream has taken the request. For a group, the report fixes
// who was asked. A connection needs none.
func (c *Call) Sent(id uint64, report inspect.Stream) {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	c.state, c.id = Waiting, id
	if c.group {
		for _, m := range report.Members {
			c.receiver(m.Addr).asked = true
		}
		c.review(&report)
	} else {
		c.receiver(0).asked = true
	}
	c.finishIfDecided()
}

// Settled takes a report from after the stream has settled the request, or
// ended. Unless that ends the call, Expire is due after [Grace].
func (c *Call) Settled(report inspect.Stream) {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	if c.state == Waiting {
		c.state = Lingering
		c.review(&report)
		c.finishIfDecided()
	}
}

// Expire gives up the replies that are overdue. Unless that ends the call, it is
// due again after [Grace].
func (c *Call) Expire() {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	c.lingered += Grace
	for r := range c.undecided {
		switch bytes := c.caller.bytes[r.Addr]; {
		case bytes-r.bytes >= control.MinQueue && c.lingered < replyHold:
			r.bytes = bytes
		case r.Err != nil:
			r.decided = true
		case r.left:
			r.Err, r.decided = noReply(r.Addr), true
		default:
			r.Err, r.decided = unknown(r.Addr, errors.New("its reply was lost")), true
		}
	}
	c.finishIfDecided()
}

// Abandon ends a call that may wait no longer.
func (c *Call) Abandon(report inspect.Stream, cause error) {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	c.review(&report)
	for r := range c.undecided {
		r.Err, r.decided = unknown(r.Addr, cause), true
	}
	c.finishIfDecided()
}

// Close forgets the call, in any state, and returns its outcomes by address.
func (c *Call) Close() []Outcome {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	delete(c.caller.calls, c.number)
	var outcomes []Outcome
	for _, r := range c.receivers {
		if r.decided {
			outcomes = append(outcomes, r.Outcome)
		}
	}
	slices.SortFunc(outcomes, func(a, b Outcome) int { return cmp.Compare(a.Addr, b.Addr) })
	return outcomes
}

// answered keeps the first answer of each receiver.
func (c *Call) answered(from wire.Addr, status Status, data []byte) {
	r := c.receiver(from)
	switch {
	case r.decided:
		return
	case status == Left:
		r.left = true
		return
	case status == Replied:
		r.Outcome = Outcome{Addr: from, Reply: append(c.room, data...)}
	case status == Ignored:
		r.Outcome = Outcome{Addr: from, Err: noReply(from)}
	default:
		r.Outcome = Outcome{Addr: from, Err: &RemoteError{From: from, Text: string(data)}}
	}
	r.decided = true
	c.finishIfDecided()
}

// review decides for the receivers that cannot answer, and notes which of the
// others may have missed the request.
func (c *Call) review(report *inspect.Stream) {
	for r := range c.undecided {
		i := slices.IndexFunc(report.Members, func(m inspect.Member) bool { return !c.group || m.Addr == r.Addr })
		if i < 0 {
			r.Err, r.decided = unknown(cmp.Or(r.Addr, report.To), errors.New("it is no longer a receiver")), true
			continue
		}
		m := &report.Members[i]
		lost, why := m.LostFirst <= c.id && c.id <= m.LostLast, cmp.Or(m.Reason, m.LostReason)
		// A group never goes back for a member, but a connection may.
		passed := c.state == Lingering || lost || c.group && report.Sent >= c.id
		if r.Addr, r.bytes = m.Addr, c.caller.bytes[m.Addr]; passed && m.Sent < c.id {
			r.Err, r.decided = fmt.Errorf("%w to %v: %s", ErrNotDelivered, m.Addr, why), true
		} else if lost {
			r.Err = unknown(m.Addr, errors.New(why))
		}
	}
}

func (c *Call) finishIfDecided() {
	for range c.undecided {
		return
	}
	if c.state == Waiting || c.state == Lingering {
		c.state = Over
		c.over()
	}
}

func (c *Call) undecided(yield func(*receiver) bool) {
	for i := range c.receivers {
		if r := &c.receivers[i]; r.asked && !r.decided && !yield(r) {
			return
		}
	}
}

// receiver makes one if need be. A connection has just one, on whichever processor.
func (c *Call) receiver(addr wire.Addr) *receiver {
	i := slices.IndexFunc(c.receivers, func(r receiver) bool { return !c.group || r.Addr == addr })
	if i < 0 {
		i, c.receivers = len(c.receivers), append(c.receivers, receiver{Addr: addr})
	}
	return &c.receivers[i]
}

func noReply(addr wire.Addr) error { return fmt.Errorf("%w from %v", ErrNoReply, addr) }

func unknown(addr wire.Addr, cause error) error {
	return fmt.Errorf("%w at %v: %w", ErrOutcomeUnknown, addr, cause)
}
