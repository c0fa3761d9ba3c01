package system

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// embedded is midplane in the worker's own process, with default settings, a
// key, and a plain Send loop.
var embedded = &System{
	Name:  "midplane",
	Kinds: append([]workload.Kind{workload.Failover, workload.Switchover}, messageKinds...),
	Shapes: []workload.Shape{
		workload.OpenGroup, workload.Connection, workload.Datagrams, workload.NetConn,
		workload.IdlePeers, workload.IdleGroups, workload.BusyGroups, workload.Goroutines,
		workload.Call, workload.Calls, workload.AnyCall, workload.AnyCalls,
	},
	// A receiver that spins needs its core more than the sender does.
	BothCores: func(job workload.Job) bool {
		return job.Kind == workload.Throughput && !job.Shape.Replies() || job.Kind.Table()
	},
	open: func(job workload.Job) (workload.Endpoint, error) {
		node, err := openNode(job.Station().Interface, midplaneAddr(job, job.Self))
		if err != nil {
			return nil, err
		}
		return openMidplane(job, node)
	},
}

// midplaneName is that of the group or the service.
const midplaneName = "messages"

var midplaneKey midplane.Key = sha256.Sum256([]byte("the benchmark has no secrets"))

func openNode(iface string, addr midplane.Addr) (*midplane.Node, error) {
	return midplane.Open(midplane.Config{Interfaces: []string{iface}, Addr: addr, Keys: []midplane.Key{midplaneKey}})
}

func cardAddr(slot int) midplane.Addr { return midplane.MustParseAddr(fmt.Sprintf("1.%d.1", slot)) }

// midplaneAddr gives each worker a logical node of its own, except a standby.
func midplaneAddr(job workload.Job, worker int) midplane.Addr {
	if job.Kind.Redundant() && worker > job.Senders || job.Kind == workload.TableTakeover && worker == 1 {
		return midplaneAddr(job, worker-1).Mate()
	}
	return cardAddr(worker + 1)
}

// midplaneMembers returns the addresses of [workload.Job.To].
func midplaneMembers(job workload.Job) []midplane.Addr {
	first := 0
	if job.Sends() {
		first = job.Senders
	}
	members := make([]midplane.Addr, len(job.To()))
	for i := range members {
		members[i] = midplaneAddr(job, first+i)
	}
	return members
}

type midplaneEndpoint struct {
	ctx      context.Context // never ends: the harness bounds a trial
	node     *midplane.Node
	sender   *midplane.Sender
	receiver *midplane.Receiver
}

func newMidplaneEndpoint(node *midplane.Node) *midplaneEndpoint {
	return &midplaneEndpoint{ctx: context.Background(), node: node}
}

func openMidplane(job workload.Job, node *midplane.Node) (workload.Endpoint, error) {
	switch e := newMidplaneEndpoint(node); {
	case job.Shape == workload.IdleGroups || job.Shape == workload.BusyGroups:
		return openManyGroups(job, node)
	case job.Shape == workload.NetConn:
		return openNetconn(job, node)
	case job.Shape.Replies():
		return openCalls(job, node)
	case job.Shape == workload.OpenGroup && job.Sends():
		return e, e.publish(job)
	case job.Shape == workload.IdlePeers:
		return e, errors.Join(e.openService(job), e.greetIdlePeers())
	case job.Kind != workload.Throughput || job.Shape.Unicast(): // every system is timed on unicast
		return e, e.openService(job)
	default:
		return e, e.openGroups(job, midplaneName)
	}
}

func (e *midplaneEndpoint) openGroups(job workload.Job, name string) (err error) {
	if !job.Sends() {
		e.receiver, err = e.node.Subscribe(name)
		return err
	}
	group, err := e.node.NewGroup(name, nil)
	if err != nil {
		return err
	}
	e.sender = group.Sender
	return group.Add(e.ctx, midplaneMembers(job)...) // waits for them, so that the first Send need not
}

func (e *midplaneEndpoint) publish(job workload.Job) error {
	group, err := e.node.Publish(e.ctx, midplaneName)
	if err != nil {
		return err
	}
	e.sender = group.Sender
	return e.awaitNames(job)
}

// awaitNames waits until the directory lists every receiver.
func (e *midplaneEndpoint) awaitNames(job workload.Job) error {
	missing := len(job.To())
	for change, err := range e.node.WatchNames(e.ctx, midplaneName) {
		if missing -= len(change.Added); missing == 0 || err != nil {
			return err
		}
	}
	return nil
}

func (e *midplaneEndpoint) openService(job workload.Job) (err error) {
	if job.From() != nil {
		if e.receiver, err = e.node.Listen(midplaneName); err != nil {
			return err
		}
	}
	if job.To() == nil {
		return nil
	}
	open := e.node.Connect
	if job.Shape == workload.Datagrams {
		open = e.node.Datagrams
	}
	e.sender, err = open(midplaneMembers(job)[0].Node(), midplaneName)
	return err
}

func (e *midplaneEndpoint) Send(message []byte) error { return e.sender.Send(e.ctx, message) }

// Push has nothing to do: midplane decides for itself when a frame leaves.
func (e *midplaneEndpoint) Push() error { return nil }

func (e *midplaneEndpoint) Receive(handle func([]byte) bool) error {
	for message, err := range e.receiver.Messages(e.ctx) {
		if err != nil {
			return err
		}
		if !handle(message.Data) {
			return e.receiver.Ack(message)
		}
	}
	return nil
}

func (e *midplaneEndpoint) Switchover() error { return e.node.Switchover(e.ctx) }

func (e *midplaneEndpoint) Resent() (float64, error) {
	if err := e.sender.Flush(e.ctx); err != nil {
		return 0, err
	}
	status, err := e.node.Status()
	return float64(status.Counters["repairs"]) / float64(max(status.Counters["data_frames_sent"], 1)), err
}
