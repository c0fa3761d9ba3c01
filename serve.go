package midplane

import (
	"context"
	"errors"
	"net"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/ipc"
)

// A registry knows a node's clients: it is the server, or a client that asks it.
type registry interface {
	Clients() ([]inspect.Client, error)
	Evict(pid int) error
}

// Serve shares a node from [Open] with the processes that [Dial] l, a "unix"
// listener whose mode and group decide who may. A client that crashes, stalls or
// overwrites its memory harms no other. Serve raises a GOMAXPROCS of 1 to 2.
//
// The names of critical applications are kept for the next daemon in a directory
// named like the socket, with ".critical" added.
//
// It returns once ctx has ended or the node has stopped, having closed l and
// disconnected the clients. If the node stopped by itself, it returns why.
func (n *Node) Serve(ctx context.Context, l *net.UnixListener) error {
	server, ok := n.registry.(*ipc.Server)
	if !ok {
		return errors.Join(errors.New("midplane: a node from Dial cannot be served: have others dial its daemon"), l.Close())
	}
	return server.Serve(ctx, l)
}

// Clients lists the processes that the node is shared with, by id.
func (n *Node) Clients() ([]inspect.Client, error) { return n.registry.Clients() }

// Evict disconnects a client process, as if it had crashed: its receivers and
// hooks go, and its senders finish with what they had taken. Its node does not
// reconnect, and fails with [ErrEvicted].
func (n *Node) Evict(pid int) error { return n.registry.Evict(pid) }
