package midplane

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

const (
	// A call that waits looks this often for receivers that will never answer.
	callReview = 20 * time.Millisecond
	// A reply is sent before its request is consumed. If it has not come this
	// long after, it was lost with its sender.
	replyGrace = 2 * time.Second
)

// An Outcome is what came of a request at one receiver.
type Outcome struct {
	Addr  Addr
	Reply []byte
	// Err is nil with a reply. Otherwise it is a [*RemoteError], or wraps
	// [ErrNoReply], [ErrNotDelivered] or [ErrOutcomeUnknown].
	Err error
}

// Call sends a request on a connection, in order with its other messages, and
// returns the reply. Its errors are those of an [Outcome], or of Send.
//
// A call goes on across a switchover. After a takeover its request may be
// repeated, and is then flagged so.
func (s *Sender) Call(ctx context.Context, request []byte) ([]byte, error) {
	if s.kind != inspect.Connection {
		return nil, errors.New("midplane: only a connection can Call; a group can Ask")
	}
	outcomes, err := s.ask(ctx, request)
	if err != nil {
		return nil, err
	}
	return outcomes[0].Reply, outcomes[0].Err
}

// Ask sends a request to the group, in order with its other messages, and
// returns one outcome for each member, by address. Of several subscribers on a
// processor, the first to answer counts. It fails only as Send does: if ctx ends
// later, the members that have not answered have [ErrOutcomeUnknown].
func (g *Group) Ask(ctx context.Context, request []byte) ([]Outcome, error) {
	return g.ask(ctx, request)
}

func (s *Sender) ask(ctx context.Context, request []byte) ([]Outcome, error) {
	if err := tooLarge(len(request), MaxMessage-requestHeaderSize); err != nil {
		return nil, err
	}
	c, err := s.node.caller.begin(s.node, s.kind == inspect.Group)
	if err != nil {
		return nil, err
	}
	defer s.node.caller.end(c)
	message := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, requestHeaderSize+len(request)), c.token), c.number), request...)
	if c.id, err = s.sendMarked(ctx, message, control.Marking{Request: true}); err != nil {
		return nil, err
	}

	review := time.NewTimer(callReview)
	defer review.Stop()
	if c.group {
		c.review(s.Stream(), nil)
	}
	for !c.complete() {
		select {
		case <-c.answered:
		case <-review.C:
			review.Reset(callReview)
			c.review(s.Stream(), nil)
		case <-s.node.closed:
			c.review(s.Stream(), ErrClosed)
		case <-ctx.Done():
			c.review(s.Stream(), ctx.Err())
		}
	}
	return c.results(), nil
}

// A call is one request that awaits its outcomes.
type call struct {
	token, number uint64
	group         bool
	id            uint64 // of its message
	answered      chan struct{}

	// awaited holds the receivers with no outcome yet, and since when each has
	// seemed unable to answer.
	awaited map[Addr]time.Time

	mu       sync.Mutex
	outcomes map[Addr]Outcome
	// ignored holds the members where a subscriber has consumed the request
	// unanswered. Another there may yet answer.
	ignored map[Addr]bool
}

func (c *call) settle(outcome Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.outcomes[outcome.Addr]; !ok {
		c.outcomes[outcome.Addr] = outcome
	}
}

// ignore notes that addr has consumed the request unanswered.
func (c *call) ignore(addr Addr) {
	if !c.group {
		c.settle(noReply(addr))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ignored[addr] = true
}

func (c *call) isIgnored(addr Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ignored[addr]
}

func noReply(addr Addr) Outcome {
	return Outcome{Addr: addr, Err: fmt.Errorf("%w from %v", ErrNoReply, addr)}
}

func (c *call) complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.group {
		return len(c.outcomes) > 0
	}
	maps.DeleteFunc(c.awaited, func(addr Addr, _ time.Time) bool { return c.outcomes[addr].Addr != 0 })
	return len(c.awaited) == 0
}

func (c *call) results() []Outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.outcomes), func(a, b Outcome) int { return cmp.Compare(a.Addr, b.Addr) })
}

// review settles the receivers that will not answer, and all the rest too if
// there is a reason to stop waiting.
func (c *call) review(report inspect.Stream, stop error) {
	before := c.awaited
	c.awaited = map[Addr]time.Time{}
	for _, m := range report.Members {
		since := before[m.Addr]
		delete(before, m.Addr)
		lost := m.LostFirst <= c.id && c.id <= m.LostLast
		passed := lost && !m.Joined || m.Consumed >= c.id || c.group && !m.Joined && report.Sent >= c.id
		switch {
		case passed && m.Sent < c.id:
			c.settle(Outcome{Addr: m.Addr, Err: fmt.Errorf("%w to %v: %s", ErrNotDelivered, m.Addr, cmp.Or(m.Reason, m.LostReason))})
		case stop != nil:
			c.settle(Outcome{Addr: m.Addr, Err: fmt.Errorf("%w at %v: %w", ErrOutcomeUnknown, m.Addr, stop)})
		case !passed:
			c.awaited[m.Addr] = time.Time{}
		case since.IsZero():
			c.awaited[m.Addr] = time.Now()
		case c.isIgnored(m.Addr):
			c.settle(noReply(m.Addr))
		case time.Since(since) < replyGrace:
			c.awaited[m.Addr] = since
		default:
			c.settle(Outcome{Addr: m.Addr, Err: fmt.Errorf("%w at %v: %s", ErrOutcomeUnknown, m.Addr, cmp.Or(m.Reason, "its reply was lost"))})
		}
	}
	if c.group {
		for addr := range before {
			c.settle(Outcome{Addr: addr, Err: fmt.Errorf("%w at %v: it is no longer a member", ErrOutcomeUnknown, addr)})
		}
	} else if stop != nil && len(report.Members) == 0 {
		c.settle(Outcome{Addr: report.To, Err: fmt.Errorf("%w: %w", ErrOutcomeUnknown, stop)})
	}
}

// A caller hands a node's replies to the calls that wait for them.
type caller struct {
	mu      sync.Mutex
	token   uint64 // zero until the first call
	last    uint64
	waiting map[uint64]*call
}

func (c *caller) begin(n *Node, group bool) (*call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == 0 {
		token := rand.Uint64() | 1
		replies, err := n.Listen(replyService(token))
		if err != nil {
			return nil, err
		}
		c.token, c.waiting = token, map[uint64]*call{}
		n.spawn(func() { c.dispatch(replies) })
	}
	c.last++
	next := &call{token: c.token, number: c.last, answered: make(chan struct{}, 1), group: group, outcomes: map[Addr]Outcome{}, ignored: map[Addr]bool{}}
	c.waiting[next.number] = next
	return next, nil
}

func (c *caller) end(done *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, done.number)
}

// dispatch runs until the node closes its receiver. A gap is a lost reply, which
// its call finds out for itself.
func (c *caller) dispatch(replies *Receiver) {
	for m := range replies.Messages(context.Background()) {
		if len(m.Data) < replyHeaderSize {
			continue
		}
		c.mu.Lock()
		waiting := c.waiting[binary.BigEndian.Uint64(m.Data)]
		c.mu.Unlock()
		if waiting == nil {
			continue
		}
		switch status, data := m.Data[replyHeaderSize-1], m.Data[replyHeaderSize:]; status {
		case statusReplied:
			waiting.settle(Outcome{Addr: m.From, Reply: bytes.Clone(data)})
		case statusIgnored:
			waiting.ignore(m.From)
		default:
			waiting.settle(Outcome{Addr: m.From, Err: &RemoteError{From: m.From, Text: string(data)}})
		}
		select {
		case waiting.answered <- struct{}{}:
		default:
		}
	}
}
