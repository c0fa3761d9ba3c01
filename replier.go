package midplane

import (
	"context"
	"errors"
	"sync"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/call"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
)

// impatient is the context of a reply that may not wait.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A replier sends a node's replies.
type replier struct {
	call.Replier[replyConn]
	node    *Node
	changed backend.Bell
	reviews routine
}

type replyConn struct{ *Sender }

func (c replyConn) Progress() (uint64, bool) { return c.unsettled(), c.is(control.StateShut) }

func (c replyConn) Release() { c.closeLater() }

func newReplier(n *Node) *replier {
	p := &replier{node: n}
	p.reviews = routine{node: n, period: call.ReviewEvery, task: p.review}
	p.Connect = func(spec control.SenderSpec) (replyConn, error) {
		conn, err := patiently(func(ctx context.Context) (*Sender, error) { return n.openSender(ctx, spec) })
		return replyConn{conn}, err
	}
	return p
}

// spareReplies are the buffers of those that have been sent.
var spareReplies = sync.Pool{New: func() any { return new([]byte) }}

func (p *replier) reply(ctx context.Context, to call.ReturnAddress, status call.Status, data []byte) error {
	buffer := spareReplies.Get().(*[]byte)
	*buffer = to.AppendReply((*buffer)[:0], status, data)
	return p.send(ctx, to.Destination, buffer)
}

// send makes the buffer a spare once it has sent it.
func (p *replier) send(ctx context.Context, to call.Destination, buffer *[]byte) error {
	reply := *buffer
	route, err := p.Route(to, clock.Now())
	if err != nil {
		return err
	}
	p.reviews.start()
	if route.Conn.TrySend(reply) == nil {
		spareReplies.Put(buffer)
		return nil
	}
	var verdict call.Verdict
	decided := func() bool {
		verdict = p.Defer(route, len(reply), clock.Now())
		return verdict != call.Later
	}
	if err := p.changed.Wait(ctx, p.node.life, decided); err != nil {
		return err
	}
	if verdict == call.Deferred {
		p.node.spawn(func() {
			// A connection ends with the role that it was opened in. After any
			// other failure the caller is gone, or finds the outcome unknown.
			err := route.Conn.Send(context.Background(), reply)
			if p.Undefer(route, len(reply), clock.Now()); errors.Is(err, ErrNotActive) {
				_ = p.send(context.Background(), to, buffer)
			} else {
				spareReplies.Put(buffer)
			}
			p.changed.Ring()
		})
	}
	return nil
}

func (p *replier) review() bool {
	defer p.changed.Ring()
	return p.Review(clock.Now())
}

// close waits for the deferred replies of callers that are taking them.
func (p *replier) close() {
	_ = p.changed.Wait(context.Background(), p.node.life, func() bool { return !p.Busy(clock.Now()) }) // nothing interrupts it
}
