package midplane

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/control"
)

// Replies are held only as long as a caller might still wait, and a connection
// for them is closed once it has gone unused for that long.
const replyHold = 10 * time.Second

// requests are a Receiver's messages that await a reply.
type requests struct {
	mu   sync.Mutex
	open []request // in order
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
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open = append(q.open, request{from, m.position, m.inboxID, unanswered})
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
func (r *Receiver) Reply(ctx context.Context, request Message, data []byte, failure error) error {
	status := call.Replied
	if failure != nil {
		status, data = call.Failed, []byte(failure.Error())
	}
	if err := tooLarge(len(data), MaxMessage-call.ReplyHeaderSize); err != nil {
		return err
	}
	if err := r.node.awaitDaemon(ctx); err != nil {
		return err
	}
	open, ok := r.requests.take(&request)
	if !ok {
		return errors.New("midplane: the message is no request, or is already answered or consumed")
	}
	return r.node.replier.send(r.node, open.ReturnAddress, status, data, func(s *Sender, reply []byte) error { return s.Send(ctx, reply) })
}

// ignoreRequests answers the requests up to position that the application has
// not. It forgets those from a daemon that has gone, which come again.
func (r *Receiver) ignoreRequests(position uint32) {
	over := func(open request) bool { return open.inboxID != r.inboxID || int32(position-open.position) >= 0 }
	for open, ok := r.requests.takeFirst(over); ok; open, ok = r.requests.takeFirst(over) {
		if open.inboxID == r.inboxID && !r.inbox.Lapsed.Load() {
			// If this fails, the caller finds the outcome unknown.
			_ = r.node.replier.send(r.node, open.ReturnAddress, open.unanswered, nil, (*Sender).TrySend)
		}
	}
}

// A replier keeps a node's connections to those who call it.
type replier struct {
	mu    sync.Mutex
	conns map[call.Destination]*replyConn
}

type replyConn struct {
	*Sender
	used  bool // since the last look
	timer *time.Timer
}

func (p *replier) send(n *Node, to call.ReturnAddress, status call.Status, data []byte, send func(*Sender, []byte) error) (err error) {
	reply := to.Reply(status, data)
	for range 2 { // a connection ends with the role that it was opened in
		var conn *replyConn
		if conn, err = p.connect(n, to.Destination); err != nil {
			return err
		}
		if err = send(conn.Sender, reply); err == nil || !conn.is(control.StateShut) {
			break
		}
		p.retire(to.Destination, conn, true)
	}
	return err
}

func (p *replier) connect(n *Node, route call.Destination) (*replyConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := p.conns[route]
	if conn == nil {
		sender, err := n.connectQuietly(route.Addr, route.Service(), WithHoldTime(replyHold), WithPriority(Elevated))
		if err != nil {
			return nil, err
		}
		conn = &replyConn{Sender: sender}
		conn.timer = time.AfterFunc(replyHold, func() { p.retire(route, conn, false) })
		if p.conns == nil {
			p.conns = map[call.Destination]*replyConn{}
		}
		p.conns[route] = conn
	}
	conn.used = true
	return conn, nil
}

// retire closes a connection that is broken, or unused since the last look.
func (p *replier) retire(route call.Destination, conn *replyConn, broken bool) {
	p.mu.Lock()
	if conn.used && !broken && !conn.is(control.StateShut) {
		conn.used = false
		conn.timer.Reset(replyHold)
		p.mu.Unlock()
		return
	}
	conn.timer.Stop()
	if p.conns[route] == conn {
		delete(p.conns, route)
	}
	p.mu.Unlock()
	_ = conn.Close()
}

// close follows that of the node's senders.
func (p *replier) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.timer.Stop()
	}
	p.conns = nil
}
