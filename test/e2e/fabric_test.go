package e2e

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
	"github.com/midplane-net/midplane/midplanetest"
)

// A fabric is a way to get nodes, and to break the network between them.
type fabric interface {
	open(midplane.Config) (*midplane.Node, error)
	// shutDown takes a node off the chassis.
	shutDown(*midplane.Node) error
	setLoss(probability float64) error
	// cut pulls a node's cable until restore.
	cut(*midplane.Node) error
	restore(*midplane.Node) error
}

var backends = map[string]func(*testing.T) fabric{
	"memory": func(t *testing.T) fabric { return newMemoryFabric(t) },
	"veth":   func(t *testing.T) fabric { return newVethFabric(t, lab.Config{Cards: 4}) },
	"dial":   func(t *testing.T) fabric { return &dialFabric{memoryFabric: newMemoryFabric(t), t: t} },
}

type memoryFabric struct{ chassis *midplanetest.Chassis }

func newMemoryFabric(t *testing.T) memoryFabric {
	chassis := midplanetest.New()
	t.Cleanup(func() { _ = chassis.Close() }) // many tests leave messages unconsumed
	return memoryFabric{chassis}
}

func (f memoryFabric) open(config midplane.Config) (*midplane.Node, error) {
	return f.chassis.Open(config)
}

func (memoryFabric) shutDown(node *midplane.Node) error { return node.Close() }

func (f memoryFabric) setLoss(probability float64) error {
	f.chassis.SetFaults(midplanetest.Faults{Loss: probability})
	return nil
}

func (f memoryFabric) cut(node *midplane.Node) error {
	f.chassis.Cut(node.Addr())
	return nil
}

func (f memoryFabric) restore(*midplane.Node) error {
	f.chassis.Heal()
	return nil
}

// A dialFabric serves each node in memory, and hands out a client of it.
type dialFabric struct {
	memoryFabric
	t     *testing.T
	stops sync.Map // by client
}

func (f *dialFabric) open(config midplane.Config) (*midplane.Node, error) {
	node, err := f.memoryFabric.open(config)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "midplane") // a test's own is too long a path for a socket
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "socket")
	defer func() { _ = os.RemoveAll(dir) }() // one client is all that it is for
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = node.Serve(context.Background(), listener) }) // it ends with the node
	client, err := midplane.Dial(socket)
	if err != nil {
		return nil, err
	}
	stop := sync.OnceValue(func() error {
		defer serving.Wait()
		return errors.Join(client.Close(), node.Close())
	})
	f.stops.Store(client, stop)
	f.t.Cleanup(func() { _ = stop() }) // many tests leave messages unconsumed
	return client, nil
}

func (f *dialFabric) shutDown(client *midplane.Node) error {
	stop, _ := f.stops.Load(client)
	return stop.(func() error)()
}

// A vethFabric puts each node on the first card that is free.
type vethFabric struct {
	*lab.Chassis

	mu    sync.Mutex
	taken []bool
	nodes []*midplane.Node // by card
}

func newVethFabric(t *testing.T, config lab.Config) *vethFabric {
	f := &vethFabric{Chassis: testenv.Chassis(t, config), taken: make([]bool, config.Cards), nodes: make([]*midplane.Node, config.Cards)}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, node := range f.nodes {
			if node != nil {
				closing.Go(func() { _ = node.Close() }) // many tests leave messages unconsumed
			}
		}
		closing.Wait()
	})
	return f
}

// overVeth returns a rig, and its fabric for the faults that only the kernel has.
func overVeth(t *testing.T, config lab.Config) (*rig, *vethFabric) {
	f := newVethFabric(t, config)
	return newRig(t, f), f
}

func (f *vethFabric) open(config midplane.Config) (node *midplane.Node, err error) {
	f.mu.Lock()
	i := slices.Index(f.taken, false)
	f.taken[i] = true
	f.mu.Unlock()
	if config.Interfaces == nil {
		for _, cable := range f.Cards[i].Cables {
			config.Interfaces = append(config.Interfaces, cable.Interface())
		}
	}
	err = f.Cards[i].Do(func() error {
		node, err = midplane.Open(config)
		return err
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nodes[i], f.taken[i] = node, err == nil
	return node, err
}

func (f *vethFabric) shutDown(node *midplane.Node) error {
	err := node.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taken[slices.Index(f.nodes, node)] = false
	return err
}

func (f *vethFabric) card(node *midplane.Node) *lab.Card {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.Cards[slices.Index(f.nodes, node)]
}

func (f *vethFabric) cable(node *midplane.Node) *lab.Cable { return f.card(node).Cables[0] }

func (f *vethFabric) setLoss(probability float64) (err error) {
	for _, card := range f.Cards {
		err = errors.Join(err, card.Cables[0].SetLoss(probability))
	}
	return err
}

func (f *vethFabric) cut(node *midplane.Node) error { return f.cable(node).Cut() }

func (f *vethFabric) restore(node *midplane.Node) error { return f.cable(node).Restore() }
