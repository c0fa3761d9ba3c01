package midplane

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
)

// Most calls are answered within quickCall, and need not watch their stream.
const quickCall = 20 * time.Millisecond

// An Outcome is what came of a request at the receiver with its Addr. Its Err is
// nil with a Reply. Otherwise that is a [*RemoteError], or wraps [ErrNoReply],
// [ErrNotDelivered] or [ErrOutcomeUnknown].
type Outcome = call.Outcome

// A RemoteError is the answer From a receiver that a request has failed, with
// the Text of its error.
type RemoteError = call.RemoteError

// Call sends a request on a connection, in order with its other messages, and
// returns the reply. Its errors are those of an [Outcome], or of Send.
//
// A call goes on across a switchover. After a takeover its request may be
// repeated, and is then flagged so. Calls to [Any] are spread over the instances, each
// to one with the fewest in progress, and so are in no order.
func (s *Sender) Call(ctx context.Context, request []byte) ([]byte, error) {
	return s.AppendCall(ctx, []byte{}, request)
}

// AppendCall is like Call, but appends the reply to room, so that large ones can use the
// same memory in turn. If it fails, it returns nil.
func (s *Sender) AppendCall(ctx context.Context, room, request []byte) ([]byte, error) {
	if s.kind != inspect.Connection {
		return nil, errors.New("midplane: only a connection can Call, and only a group can Ask")
	}
	ask := s.ask
	if s.spread != nil {
		ask = s.callAny
	}
	outcomes, err := ask(ctx, room, request)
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
	return g.ask(ctx, []byte{}, request)
}

func (s *Sender) ask(ctx context.Context, room, request []byte) ([]Outcome, error) {
	if err := tooLarge(len(request), MaxMessage-call.RequestHeaderSize); err != nil {
		return nil, err
	}
	if s.is(control.StateShut) {
		return nil, s.whyShut()
	}
	calls, listening, err := s.node.caller.listen(ctx, s.node)
	if err != nil {
		return nil, err
	}
	waiting, stop := context.WithCancelCause(listening)
	defer stop(nil)
	c := calls.Begin(s.kind == inspect.Group, func() { stop(nil) })
	c.AppendTo(room)
	id, err := s.sendMarked(ctx, c.Request(request), control.Marking{Request: true})
	if err == nil {
		defer context.AfterFunc(ctx, func() { stop(ctx.Err()) })()
		s.awaitOutcomes(waiting, c, id)
	}
	return c.Close(), err
}

// awaitOutcomes takes a call to its end. So does ctx, which ends with the call.
func (s *Sender) awaitOutcomes(ctx context.Context, c *call.Call, id uint64) {
	var asked inspect.Stream
	if s.kind == inspect.Group {
		asked = s.Stream()
	}
	c.Sent(id, asked)
	if err := s.outwait(ctx, c, id); c.State() != call.Over {
		c.Abandon(s.Stream(), cmp.Or(context.Cause(ctx), err))
	}
}

// outwait ends a call whose replies do not come, unless it is interrupted.
func (s *Sender) outwait(ctx context.Context, c *call.Call, id uint64) error {
	if !clock.Sleep(ctx, quickCall) {
		return ctx.Err()
	}
	if err := s.backend.Wait(ctx, func() bool { return s.passed(id) }); err != nil {
		return err
	}
	for c.Settled(s.Stream()); clock.Sleep(ctx, call.Grace); {
		c.Expire()
	}
	return ctx.Err()
}

// passed reports whether every receiver has consumed a message, or never will.
func (s *Sender) passed(id uint64) bool {
	return s.unsettled() > id || s.is(control.StateEnded)
}

// A caller listens for a node's replies, from its first call on.
type caller struct{ service atomic.Pointer[replyService] }

type replyService struct {
	calls     *call.Caller
	listening context.Context // ends with it, and its cause is why
}

// listen holds no lock while it may wait for the daemon, since each call has its own context.
func (c *caller) listen(ctx context.Context, n *Node) (*call.Caller, context.Context, error) {
	if s := c.service.Load(); s != nil && s.listening.Err() == nil {
		return s.calls, s.listening, nil
	}
	calls := call.NewCaller(rand.Uint64())
	replies, err := n.ListenContext(ctx, calls.Service())
	if err != nil {
		return nil, nil, err
	}
	listening, end := context.WithCancelCause(context.Background())
	for next := (&replyService{calls, listening}); ; {
		if s := c.service.Load(); s != nil && s.listening.Err() == nil { // another call was quicker
			end(nil)
			return s.calls, s.listening, replies.Close()
		} else if c.service.CompareAndSwap(s, next) {
			n.spawn(func() { end(dispatch(replies, calls)) })
			return calls, listening, nil
		}
	}
}

// dispatch returns why its receiver has ended. A gap is a lost reply, which its
// call finds out for itself.
func dispatch(replies *Receiver, calls *call.Caller) (ended error) {
	defer func() { _ = replies.Close() }()
	for m, err := range replies.Messages(context.Background()) {
		if ended = err; err == nil {
			calls.Receive(m.From, m.Data)
		}
	}
	return ended
}
