package midplane

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/internal/ipc"
	"github.com/midplane-net/midplane/wire"
)

// A Node is a processor's place on the chassis. It is safe for concurrent use.
type Node struct {
	backend  backend.Node
	registry registry
	addr     Addr

	caller  caller
	replier *replier
	life    context.Context // ends as it closes
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	mu      sync.Mutex
	handles map[io.Closer]struct{} // nil once closed
	closing sync.Once
}

// Open starts a node that owns its interfaces, in this process. That needs
// CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF and, to lock its frames, CAP_IPC_LOCK.
//
// It returns when the node has found its peers and its role, in about 0.2 s.
// With no carrier it returns after 3 s, and the node stays [Starting] until
// there is one.
func Open(config Config) (*Node, error) {
	settings, err := config.settings()
	if err != nil {
		return nil, err
	}
	transport := config.Transport
	if transport == nil {
		transport = driver.XDP{Interfaces: slices.Clone(config.Interfaces), Mode: config.Mode, Framing: wire.Ethernet{EtherType: config.EtherType, VLAN: config.VLAN}}
	}
	running, err := driver.Open(settings, transport)
	if err != nil {
		return nil, err
	}
	n := newNode(running, ipc.NewServer(running), config.Addr)
	if err := n.answerCards(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func newNode(b backend.Node, r registry, addr Addr) *Node {
	n := &Node{backend: b, registry: r, addr: addr, handles: map[io.Closer]struct{}{}}
	n.life, n.end = context.WithCancelCause(context.Background())
	n.replier = newReplier(n)
	return n
}

// Addr returns this processor's address.
func (n *Node) Addr() Addr { return n.addr }

// SetKeys replaces the keys of a running node. To change a chassis's key with
// no message lost, take every node from {old} to {old, new}, then every node to
// {new, old}, then every node to {new}.
func (n *Node) SetKeys(keys ...Key) error {
	converted, err := wireKeys(keys, false)
	if err != nil {
		return err
	}
	return n.backend.SetKeys(converted)
}

// track has the node close a new handle when it closes itself.
func (n *Node) track(handle io.Closer) error {
	n.mu.Lock()
	open := n.handles != nil
	if open {
		n.handles[handle] = struct{}{}
	}
	n.mu.Unlock()
	if !open {
		return errors.Join(ErrClosed, handle.Close())
	}
	return nil
}

// spawn runs a task that ends once the node's handles are closed.
func (n *Node) spawn(task func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.handles != nil {
		n.helpers.Go(task)
	}
}

func (n *Node) untrack(handle io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.handles, handle)
}

// Close closes every handle, returning their errors, and leaves the chassis. If
// the node was active, its mate takes over at once. To have nothing repeated,
// call [Node.Switchover] first: Close then waits for what was sent as active, as
// [Sender.Close] does.
func (n *Node) Close() (err error) {
	n.closing.Do(func() {
		n.replier.close()
		n.mu.Lock()
		handles := slices.Collect(maps.Keys(n.handles))
		n.handles = nil
		n.mu.Unlock()
		n.end(ErrClosed)
		// Senders go first, since they may be waiting for this node's own receivers.
		err = errors.Join(closeAll[*Sender](handles), closeAll[*Receiver](handles))
		n.helpers.Wait()
		err = errors.Join(err, n.backend.Close())
	})
	return err
}

// closeAll closes the handles of one type side by side, since each may wait.
func closeAll[T io.Closer](handles []io.Closer) error {
	errs := make([]error, len(handles))
	var closing sync.WaitGroup
	for i, handle := range handles {
		if _, ok := handle.(T); ok {
			closing.Go(func() { errs[i] = handle.Close() })
		}
	}
	closing.Wait()
	return errors.Join(errs...)
}
