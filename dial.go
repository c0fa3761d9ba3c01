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
//   - Receivers, hooks, watches and event followers carry on. A service gets
//     again what it had not consumed, flagged as repeats, and a subscriber gets
//     a [GapError] for each stream that it was in the middle of, even if no
//     message follows. Messages in hand stay valid, but consuming them no longer counts.
//   - Senders fail with [ErrDaemonRestarted], and their Flush and Close name the
//     messages that may be lost. Open new ones, which begin new streams in the
//     role that the processor has by then.
//   - While the daemon is away, [Node.WatchRole] yields [Starting], opening a
//     handle, adding a hook or replying waits for up to 10 s, and other calls fail
//     with [ErrDaemonRestarted]. [Node.Events] reports the loss and the return.
//   - If the next daemon has another address, or speaks another version to its
//     clients, the node fails for good and says so.
func Dial(socket string) (*Node, error) {
	client, err := ipc.Dial(socket)
	if err != nil {
		return nil, err
	}
	return newNode(client, client, client.Addr()), nil
}

// awaitDaemon comes first in a call that has a context and may open a handle,
// which would wait for the daemon regardless.
func (n *Node) awaitDaemon(ctx context.Context) error {
	if client, ok := n.backend.(*ipc.Client); ok {
		return client.AwaitDaemon(ctx)
	}
	return nil
}
