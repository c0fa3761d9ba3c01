package netconn

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/midplane-net/midplane"
)

// backlog bounds the connections that are being opened, or wait for Accept.
const backlog = 128

var errNoHello = errors.New("netconn: this service takes only connections from a netconn.Dial of the same version")

type listener struct {
	node    *midplane.Node
	addr    Addr
	service *midplane.Receiver

	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup
	slots chan struct{} // one for each connection in the backlog
	ready chan *Conn
}

// Listen takes the connections to a service on this processor, or to whichever role it has
// at the time. So listen on both mates. With [midplane.AsInstance], several processes of
// a card can share the service.
//
// The listener outlasts ctx. It accepts a [*Conn], which outlasts the listener. Once 128
// wait for Accept, further dials wait too.
func Listen(ctx context.Context, node *midplane.Node, service string, options ...midplane.ReceiverOption) (net.Listener, error) {
	l := &listener{node: node, addr: Addr{node.Addr(), service}, slots: make(chan struct{}, backlog), ready: make(chan *Conn)}
	var err error
	if l.service, err = node.ListenContext(ctx, service, options...); err != nil {
		return nil, l.failure("listen", err)
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.tasks.Go(l.serve)
	return l, nil
}

func (l *listener) serve() {
	defer func() { _ = l.service.Close() }() // it never fails
	for m, err := range l.service.Messages(l.life) {
		switch {
		case m.Request:
			reply, failure := l.answer(m)
			if l.service.Reply(l.life, m, reply, failure) != nil && l.life.Err() != nil {
				return // which leaves the hello to another instance
			}
		case err != nil && !midplane.IsNotice(err):
			l.end(err)
		}
	}
}

func (l *listener) answer(m midplane.Message) ([]byte, error) {
	peer, ok := parseHello(m.Data)
	switch {
	case !ok:
		return nil, errNoHello
	case len(l.slots) == backlog: // to wait with a message in hand would hold up a switchover
		return nil, nil
	}
	own := newPort()
	c, err := newConn(l.life, l.node, own)
	if err != nil {
		return nil, err
	}
	c.local, c.remote = l.addr, Addr{m.From, peer.Port.name()}
	l.slots <- struct{}{}
	l.tasks.Go(func() {
		defer func() { <-l.slots }()
		if err := l.offer(c, peer); err != nil {
			c.end(reset("%v", err))
		}
	})
	return hello{Addr: l.addr.Addr, Port: own}.bytes(), nil
}

// offer finishes the handshake, and hands the connection to Accept.
func (l *listener) offer(c *Conn, peer hello) error {
	ctx, cancel := context.WithTimeout(l.life, handshakeTime)
	defer cancel()
	if err := c.awaitPeer(ctx); err != nil {
		return err
	}
	var options []midplane.Option
	if peer.Addr != l.addr.Addr.Node() { // only the active's stream is to end with its role
		options = append(options, midplane.AsProcessor())
	}
	if err := c.connect(ctx, c.remote.Addr, peer.Port, options...); err != nil {
		return err
	}
	if peer.Addr == l.addr.Addr.Standby() {
		go c.whileStandby()
	}
	select {
	case l.ready <- c:
		return nil
	case <-l.life.Done():
		return context.Cause(l.life)
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.life.Done():
		return nil, l.failure("accept", context.Cause(l.life))
	}
}

// Close resets the connections that were not accepted.
func (l *listener) Close() error {
	l.end(net.ErrClosed)
	l.tasks.Wait()
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Addr: l.addr, Err: err}
}
