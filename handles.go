package midplane

import (
	"context"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/ipc"
)

// Opening a handle waits only for a daemon that is away: until its context ends, or
// without one for 10 s. The handle itself outlasts the context.

func patiently[T any](open func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(context.Background(), ipc.Patience)
	defer cancel()
	return open(ctx)
}

// Publish returns a sender to an open group, whose members are the processors that
// subscribe to it. Each gets every message from when [Node.Names] lists it here, and
// nobody who is absent is waited for. Otherwise it is like [Node.NewGroup], and
// [Group.Add] names members beside those. That is how a card of 0.1.0 can be one.
func (n *Node) Publish(ctx context.Context, name string, options ...Option) (*Group, error) {
	spec := control.NewSenderSpec(inspect.Group, name)
	spec.Open = true
	return n.openGroup(ctx, spec, options)
}

// NewGroup returns a sender whose every message goes to each member's
// subscribers, and over the wire once. A member is a processor, or a logical
// node, which stands for those of its processors that are up.
//
// The first send waits until every member has a subscriber. From then on the
// slowest sets the pace, but one that falls silent or stalls is dropped, and
// rejoins by itself when it is back.
func (n *Node) NewGroup(name string, members []Addr, options ...Option) (*Group, error) {
	return patiently(func(ctx context.Context) (*Group, error) { return n.NewGroupContext(ctx, name, members, options...) })
}

// NewGroupContext is NewGroup, and waits for a daemon that is away until ctx ends.
func (n *Node) NewGroupContext(ctx context.Context, name string, members []Addr, options ...Option) (*Group, error) {
	spec := control.NewSenderSpec(inspect.Group, name)
	spec.Members = slices.Clone(members)
	return n.openGroup(ctx, spec, options)
}

func (n *Node) openGroup(ctx context.Context, spec control.SenderSpec, options []Option) (*Group, error) {
	sender, err := n.openSender(ctx, spec, options...)
	if err != nil {
		return nil, err
	}
	return newGroup(sender, spec.Members), nil
}

// Connect returns a sender to a service. If to names a role, the connection
// follows it through switchovers and takeovers. Messages wait, for the hold
// time, while nothing listens; what a crashed listener had not consumed goes to
// the next.
//
// If to is [Any], the connection goes to one of the service's listeners, wherever that
// runs. It stays until that one goes, and then moves to another as after a takeover.
func (n *Node) Connect(to Addr, service string, options ...Option) (*Sender, error) {
	return patiently(func(ctx context.Context) (*Sender, error) { return n.ConnectContext(ctx, to, service, options...) })
}

// ConnectContext is Connect, and waits for a daemon that is away until ctx ends.
func (n *Node) ConnectContext(ctx context.Context, to Addr, service string, options ...Option) (*Sender, error) {
	spec := control.NewSenderSpec(inspect.Connection, service)
	spec.Target = to
	return n.openSender(ctx, spec, options...)
}

// Datagrams returns a sender to a service whose messages may be lost. Flush
// reports those that never left the card, and nothing reports a later loss. Each
// must fit in one frame. None arrives twice or out of order.
func (n *Node) Datagrams(to Addr, service string, options ...Option) (*Sender, error) {
	return patiently(func(ctx context.Context) (*Sender, error) { return n.DatagramsContext(ctx, to, service, options...) })
}

// DatagramsContext is Datagrams, and waits for a daemon that is away until ctx ends.
func (n *Node) DatagramsContext(ctx context.Context, to Addr, service string, options ...Option) (*Sender, error) {
	spec := control.NewSenderSpec(inspect.Datagram, service)
	spec.Target = to
	return n.openSender(ctx, spec, options...)
}

// Subscribe returns a receiver of the groups with that name: open ones, and any other
// that has this processor as a member. Each subscriber gets every message.
func (n *Node) Subscribe(group string) (*Receiver, error) {
	return patiently(func(ctx context.Context) (*Receiver, error) { return n.SubscribeContext(ctx, group) })
}

// SubscribeContext is Subscribe with options, and waits for a daemon that is away until
// ctx ends.
func (n *Node) SubscribeContext(ctx context.Context, group string, options ...ReceiverOption) (*Receiver, error) {
	return n.openReceiver(ctx, control.ReceiverSpec{Name: group, Group: true}, options...)
}

// Listen returns the receiver of a service: of every connection and datagram to
// this processor, or to whichever role it has at the time. It lasts across
// changes of role.
func (n *Node) Listen(service string) (*Receiver, error) {
	return patiently(func(ctx context.Context) (*Receiver, error) { return n.ListenContext(ctx, service) })
}

// ListenContext is Listen with options, and waits for a daemon that is away until ctx ends.
func (n *Node) ListenContext(ctx context.Context, service string, options ...ReceiverOption) (*Receiver, error) {
	return n.openReceiver(ctx, control.ReceiverSpec{Name: service}, options...)
}
