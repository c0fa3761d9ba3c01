package midplane

import (
	"context"
	"errors"
	"iter"
	"net"

	"github.com/midplane-net/midplane/inspect"
)

// Serve shares a node from Open with the processes that connect to l, a "unix"
// listener, until ctx ends or the node stops. It closes l.
func (n *Node) Serve(ctx context.Context, l *net.UnixListener) error { return errors.ErrUnsupported }

// Clients lists the processes that the node is shared with.
func (n *Node) Clients() ([]inspect.Client, error) { return nil, errors.ErrUnsupported }

// Evict disconnects a client process for good, as if it had crashed.
func (n *Node) Evict(pid int) error { return errors.ErrUnsupported }

// Capture yields every frame that the node sends or receives.
func (n *Node) Capture(ctx context.Context) iter.Seq2[inspect.Frame, error] {
	return func(yield func(inspect.Frame, error) bool) { yield(inspect.Frame{}, errors.ErrUnsupported) }
}
