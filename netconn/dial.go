package netconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
)

const (
	// absenceTime is how long a dial waits for a card, or an instance, that is not there.
	// A takeover from a hung active fits in it.
	absenceTime = 3 * time.Second
	redialPause = 20 * time.Millisecond
)

var errBacklog = errors.New("the listener's backlog is full")

// Dial connects to a service that [Listen] serves: on a processor, on whichever has a role,
// or on [midplane.Any]. The connection outlasts ctx.
//
// The error is [syscall.ECONNREFUSED] at once if the processor has no such listener, and
// after 3 s if there is no such processor, or no instance. Otherwise Dial keeps trying
// until ctx ends, or for 10 s.
func Dial(ctx context.Context, node *midplane.Node, to midplane.Addr, service string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	for target := (Addr{to, service}); ; {
		c, err := dial(ctx, node, target)
		if err == nil {
			return c, nil
		}
		if errors.Is(err, errBacklog) || errors.Is(err, midplane.ErrOutcomeUnknown) || isReset(err) {
			select {
			case <-time.After(redialPause):
				continue
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			err = timeoutError{ctx.Err(), err}
		}
		return nil, &net.OpError{Op: "dial", Net: network, Addr: target, Err: err}
	}
}

// A timeoutError is a context's error, with what the dial was waiting for.
type timeoutError struct{ err, last error }

func (e timeoutError) Unwrap() error { return e.err }
func (e timeoutError) Timeout() bool { return errors.Is(e.err, context.DeadlineExceeded) }
func (e timeoutError) Error() string {
	if errors.Is(e.last, e.err) {
		return e.last.Error()
	}
	return fmt.Sprintf("%v: %v", e.err, e.last)
}

func dial(ctx context.Context, node *midplane.Node, target Addr) (*Conn, error) {
	own := newPort()
	peer, err := greet(ctx, node, target, own)
	if err != nil {
		return nil, err
	}
	c, err := newConn(ctx, node, own)
	if err != nil {
		return nil, err
	}
	c.local, c.remote = Addr{node.Addr(), own.name()}, Addr{peer.Addr, target.Service}
	if isRole(target.Addr) {
		peer.Addr = target.Addr // so that no byte is delivered once the role has moved
	}
	if err = c.connect(ctx, peer.Addr, peer.Port, midplane.AsProcessor()); err == nil {
		err = c.awaitPeer(ctx)
	}
	if err != nil {
		c.end(err)
		return nil, err
	}
	return c, nil
}

// greet returns the listener's answer to a hello.
func greet(ctx context.Context, node *midplane.Node, target Addr, own port) (hello, error) {
	options := []midplane.Option{midplane.AsProcessor(), midplane.WithHoldTime(absenceTime), midplane.WithQueueSize(64 << 10)}
	if target.Addr != midplane.Any {
		options = append(options, midplane.WithoutHold())
	}
	service, err := node.ConnectContext(ctx, target.Addr, target.Service, options...)
	if err != nil {
		return hello{}, err
	}
	reply, err := service.Call(ctx, hello{Addr: target.Addr, Port: own}.bytes())
	go func() { _ = service.Close() }() // which would wait for a listener that the dial has given up on

	answer, ok := parseHello(reply)
	switch {
	case ok:
		return answer, nil
	case errors.Is(err, midplane.ErrNoReply) || len(reply) > 0:
		err = fmt.Errorf("%w: the service is no listener of package netconn", syscall.ECONNREFUSED)
	case errors.Is(err, midplane.ErrNotDelivered) && ctx.Err() == nil:
		err = fmt.Errorf("%w: %w", syscall.ECONNREFUSED, err)
	}
	return hello{}, cmp.Or(err, errBacklog)
}

// A Dialer dials addresses that are written like a host and a port: "1.2:web", "any:web".
type Dialer struct {
	Node *midplane.Node
	// Service, if set, stands in for the port, which in a URL can only be a number.
	Service string
}

// Dial fits grpc.WithContextDialer.
func (d Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, service, _ := strings.Cut(address, ":")
	to, err := midplane.ParseAddr(host)
	if service = cmp.Or(d.Service, service); service == "" {
		err = fmt.Errorf("bad address %q: write the service after a colon, as in 1.2:web", address)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	c, err := Dial(ctx, d.Node, to, service)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// DialContext fits [net/http.Transport]. It ignores the network.
func (d Dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return d.Dial(ctx, address)
}
