package midplane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/internal/call"
)

// requests are a Receiver's messages that await a reply.
type requests struct {
	mu   sync.Mutex
	open []request
}

type request struct {
	call.ReturnAddress
	position, inboxID uint32 // as in its Message
	unanswered        call.Status
}

// note takes the return address off a request.
func (q *requests) note(m *Message, shared bool) {
	var from call.ReturnAddress
	if from, m.Data, m.Request = call.ParseRequest(m.From, m.Data); !m.Request {
		return
	}
	unanswered := call.Ignored
	if shared {
		unanswered = call.Left
	}
	q.add(request{from, m.position, m.inboxID, unanswered})
}

func (q *requests) add(r request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open = append(q.open, r)
}

// take removes m, if it is open.
func (q *requests) take(m *Message) (request, bool) {
	return q.takeFirst(func(r request) bool { return m.Request && r.position == m.position && r.inboxID == m.inboxID })
}

// awaits reports whether m is open.
func (q *requests) awaits(m *Message) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.open, func(r request) bool { return r.position == m.position && r.inboxID == m.inboxID })
}

func (q *requests) takeFirst(chosen func(request) bool) (request, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.open, chosen)
	if i < 0 {
		return request{}, false
	}
	taken := q.open[i]
	q.open = slices.Delete(q.open, i, i+1)
	return taken, true
}

// Reply answers a message that has Request set: with data, or if failure is not
// nil with its text. A request that is consumed unanswered gets [ErrNoReply].
// If Reply fails, the request can still be answered.
//
// Reply waits only while megabytes of replies are on their way. It gives up on a
// caller that takes none of them for 2 s, which then has [ErrOutcomeUnknown].
func (r *Receiver) Reply(ctx context.Context, request Message, data []byte, failure error) error {
	status := call.Replied
	if failure != nil {
		status, data = call.Failed, []byte(failure.Error())
	}
	if err := tooLarge(len(data), MaxMessage-call.ReplyHeaderSize); err != nil {
		return err
	}
	if err := cmp.Or(ctx.Err(), r.node.awaitDaemon(ctx)); err != nil {
		return err
	}
	open, ok := r.requests.take(&request)
	if !ok {
		return errors.New("midplane: the message is no request, or is already answered or consumed")
	}
	err := r.node.replier.reply(ctx, open.ReturnAddress, status, data)
	if err != nil {
		r.requests.add(open)
	}
	return err
}

// ignoreRequests answers the requests up to position that the application has not. It
// forgets those from a daemon that has gone, which come again. For that they must stay
// unconsumed, so it reports whether the messages may be consumed.
func (r *Receiver) ignoreRequests(position uint32) bool {
	over := func(open request) bool { return open.inboxID != r.inboxID || int32(position-open.position) >= 0 }
	for open, ok := r.requests.takeFirst(over); ok; open, ok = r.requests.takeFirst(over) {
		switch {
		case open.inboxID != r.inboxID:
		case r.inbox.Lapsed.Load():
			r.requests.add(open)
			return false
		default: // if this fails, the caller finds the outcome unknown
			_ = r.node.replier.reply(impatient, open.ReturnAddress, open.unanswered, nil)
		}
	}
	return true
}
