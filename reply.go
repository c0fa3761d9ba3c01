package midplane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// A request's bytes begin with its return address: the token that names the
// calling node's reply service, and the number of the call. A reply's begin with
// that number and a status.
const (
	requestHeaderSize = 16
	replyHeaderSize   = 9
)

const (
	statusReplied byte = iota
	statusFailed
	statusIgnored
	statusLeft // ignored, but another subscriber on the processor may answer
)

// Replies are held only as long as a caller might still wait, and a connection
// for them is closed once it has gone unused for that long.
const replyHold = 10 * time.Second

// A returnAddress says where a request's reply goes.
type returnAddress struct {
	replyRoute
	call uint64
}

type replyRoute struct {
	to    Addr
	token uint64
}

func replyService(token uint64) string { return fmt.Sprintf("midplane/reply/%016x", token) }

// requests are a Receiver's messages that await a reply.
type requests struct {
	mu   sync.Mutex
	open []request // in order
}

type request struct {
	returnAddress
	position, inboxID uint32 // as in its Message
	unanswered        byte   // the status that says so
}

// note takes the return address off a request.
func (q *requests) note(m *Message, shared bool) {
	if m.Request = len(m.Data) >= requestHeaderSize; !m.Request {
		return
	}
	from := returnAddress{replyRoute{m.From, binary.BigEndian.Uint64(m.Data)}, binary.BigEndian.Uint64(m.Data[8:])}
	m.Data = m.Data[requestHeaderSize:]
	unanswered := statusIgnored
	if shared {
		unanswered = statusLeft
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
	status := statusReplied
	if failure != nil {
		status, data = statusFailed, []byte(failure.Error())
	}
	if err := tooLarge(len(data), MaxMessage-replyHeaderSize); err != nil {
		return err
	}
	if err := r.node.awaitDaemon(ctx); err != nil {
		return err
	}
	open, ok := r.requests.take(&request)
	if !ok {
		return errors.New("midplane: the message is no request, or is already answered or consumed")
	}
	return r.node.replier.send(r.node, open.returnAddress, status, data, func(s *Sender, reply []byte) error { return s.Send(ctx, reply) })
}

// ignoreRequests answers the requests up to position that the application has
// not. It forgets those from a daemon that has gone, which come again.
func (r *Receiver) ignoreRequests(position uint32) {
	over := func(open request) bool { return open.inboxID != r.inboxID || int32(position-open.position) >= 0 }
	for open, ok := r.requests.takeFirst(over); ok; open, ok = r.requests.takeFirst(over) {
		if open.inboxID == r.inboxID && !r.inbox.Lapsed.Load() {
			// If this fails, the caller finds the outcome unknown.
			_ = r.node.replier.send(r.node, open.returnAddress, open.unanswered, nil, (*Sender).TrySend)
		}
	}
}

// A replier keeps a node's connections to those who call it.
type replier struct {
	mu    sync.Mutex
	conns map[replyRoute]*replyConn
}

type replyConn struct {
	*Sender
	used  bool // since the last look
	timer *time.Timer
}

func (p *replier) send(n *Node, to returnAddress, status byte, data []byte, send func(*Sender, []byte) error) (err error) {
	reply := binary.BigEndian.AppendUint64(make([]byte, 0, replyHeaderSize+len(data)), to.call)
	reply = append(append(reply, status), data...)
	for range 2 { // a connection ends with the role that it was opened in
		var conn *replyConn
		if conn, err = p.connect(n, to.replyRoute); err != nil {
			return err
		}
		if err = send(conn.Sender, reply); err == nil || !conn.is(control.StateShut) {
			break
		}
		p.retire(to.replyRoute, conn, true)
	}
	return err
}

func (p *replier) connect(n *Node, route replyRoute) (*replyConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := p.conns[route]
	if conn == nil {
		sender, err := n.connectQuietly(route.to, replyService(route.token), WithHoldTime(replyHold), WithPriority(Elevated))
		if err != nil {
			return nil, err
		}
		conn = &replyConn{Sender: sender}
		conn.timer = time.AfterFunc(replyHold, func() { p.retire(route, conn, false) })
		if p.conns == nil {
			p.conns = map[replyRoute]*replyConn{}
		}
		p.conns[route] = conn
	}
	conn.used = true
	return conn, nil
}

// retire closes a connection that is broken, or unused since the last look.
func (p *replier) retire(route replyRoute, conn *replyConn, broken bool) {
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

// A RemoteError is a receiver's answer that a request has failed.
type RemoteError struct {
	From Addr
	Text string
}

func (e *RemoteError) Error() string { return fmt.Sprintf("midplane: %v answered %q", e.From, e.Text) }
