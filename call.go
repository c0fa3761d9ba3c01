package midplane

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// A call that waits looks this often for receivers that will never answer.
const callReview = 20 * time.Millisecond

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
		return nil, errors.New("midplane: only a connection can Call, and only a group can Ask")
	}
	outcomes, err := s.ask(ctx, request)
	if err != nil {
		return nil, err
	}
	return outcomes[0].Reply, outcomes[0].Err
}

// Ask sends a request to the group, in order with its other messages, and
// returns one outcome for each member, by address. Of several subscribers on a
// processor, the first to answer counts, so there [ErrNoReply] comes only 2 s after
// all have consumed the request. It fails only as Send does: if ctx ends later, the
// members that have not answered have [ErrOutcomeUnknown].
func (g *Group) Ask(ctx context.Context, request []byte) ([]Outcome, error) {
	return g.ask(ctx, request)
}

func (s *Sender) ask(ctx context.Context, request []byte) ([]Outcome, error) {
	if err := tooLarge(len(request), MaxMessage-requestHeaderSize); err != nil {
		return nil, err
	}
	if s.is(control.StateShut) { // or begin might wait for a daemon that is away
		return nil, s.whyShut()
	}
	c, err := s.node.caller.begin(s.node, s.kind == inspect.Group)
	if err != nil {
		return nil, err
	}
	defer s.node.caller.end(c)
	message := make([]byte, 0, requestHeaderSize+len(request))
	message = binary.BigEndian.AppendUint64(message, c.token)
	message = binary.BigEndian.AppendUint64(message, c.number)
	message = append(message, request...)
	if c.id, err = s.sendMarked(ctx, message, control.Marking{Request: true}); err != nil {
		return nil, err
	}

	review := time.NewTimer(callReview)
	defer review.Stop()
	if c.group {
		c.expect(s.Stream().Members)
	}
	for !c.complete() {
		select {
		case <-c.answered:
		case <-review.C:
			review.Reset(callReview)
			c.review(s.Stream(), nil)
		case <-s.node.closed:
			c.review(s.Stream(), ErrClosed)
		case <-c.listening.Done():
			c.review(s.Stream(), context.Cause(c.listening))
		case <-ctx.Done():
			c.review(s.Stream(), ctx.Err())
		}
	}
	return c.results(), nil
}

// A caller hands a node's replies to the calls that wait for them.
type caller struct {
	mu    sync.Mutex
	token uint64 // zero until the first call
	// listening ends with the token's reply service, and its cause is why.
	listening context.Context
	last      uint64
	waiting   map[uint64]*call
}

func (c *caller) begin(n *Node, group bool) (*call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == 0 || c.listening.Err() != nil {
		token := rand.Uint64() | 1
		replies, err := n.Listen(replyService(token))
		if err != nil {
			return nil, err
		}
		listening, end := context.WithCancelCause(context.Background())
		c.token, c.listening, c.waiting = token, listening, map[uint64]*call{}
		n.spawn(func() { end(c.dispatch(replies)) })
	}
	c.last++
	next := newCall(c.listening, c.token, c.last, group)
	c.waiting[next.number] = next
	return next, nil
}

func (c *caller) end(done *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, done.number)
}

// dispatch returns why its receiver has ended. A gap is a lost reply, which its
// call finds out for itself.
func (c *caller) dispatch(replies *Receiver) (ended error) {
	defer func() { _ = replies.Close() }()
	for m, err := range replies.Messages(context.Background()) {
		if ended = err; err != nil || len(m.Data) < replyHeaderSize {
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
			waiting.settle(Outcome{Addr: m.From, Err: noReply(m.From)})
		case statusLeft:
			waiting.leave(m.From)
		default:
			waiting.settle(Outcome{Addr: m.From, Err: &RemoteError{From: m.From, Text: string(data)}})
		}
	}
	return ended
}
