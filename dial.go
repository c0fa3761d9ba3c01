package midplane

import (
	"context"

	"github.com/midplane-net/midplane/internal/ipc"
)

// DefaultSocket is where the card's daemon listens unless it is told otherwise.
const DefaultSocket = "/run/midplane/midplane.sock"

// Dial returns the node of the card's daemon, which listens at socket. It needs
// only write access to the socket. Changing roles, declaring itself critical,
// setting keys, evicting and capturing fail with [ErrPermission] except for root
// and the daemon's user.
// Closing the node closes this process's handles, and leaves the daemon running.
//
// If the daemon stops, the node reconnects to the next one by itself:
//
//   - Senders go on in the same streams, with the same ids. They keep each message until
//     it is consumed, and take more until their queues are full. A receiver that lives
//     through it gets each once.
//   - A sender fails with [ErrDaemonRestarted], and its Flush and Close name the messages
//     that may be lost, if no daemon is back within its hold time (for a Close, 10 s), or
//     it has sent to a card of 0.1.0. If it sent as the active, and the mate has taken
//     over, that error is [ErrNotActive] too.
//   - Receivers, hooks, watches and event followers carry on. Messages in hand stay
//     valid. Those that are unconsumed when more are asked for come again, flagged as
//     repeats. If the daemon is back within the link tolerance, subscribers and mirrors
//     miss nothing. Otherwise a subscriber gets a [GapError] for each stream that it was
//     in the middle of, even if no message follows.
//   - While the daemon is away, [Node.WatchRole] yields [Starting]. Opening a handle or
//     replying waits until its context ends; with none, and for a hook, it waits 10 s.
//     Other calls fail with [ErrDaemonRestarted]. [Node.Events] reports the loss and the
//     return.
//   - If the next daemon has another address, or speaks another version to its
//     clients, the node fails for good and says so.
func Dial(socket string) (*Node, error) {
	client, err := ipc.Dial(socket)
	if err != nil {
		return nil, err
	}
	return newNode(client, client, client.Addr()), nil
}

// awaitDaemon comes before a reply, whose connection is opened under a lock that other
// replies need.
func (n *Node) awaitDaemon(ctx context.Context) error {
	if client, ok := n.backend.(*ipc.Client); ok {
		return client.AwaitDaemon(ctx)
	}
	return nil
}
