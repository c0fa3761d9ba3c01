package demo

import (
	"context"
	"net/rpc"
	"os"
	"sync/atomic"

	"github.com/midplane-net/midplane"
)

// service is the name under which each end takes the other's calls.
const service = "Demo"

// ServeCard is the life of one card's process. Its standard input and output are
// sockets, with the demo at the other ends.
func ServeCard(ctx context.Context) error { return serve(ctx, midplane.Open, os.Stdin, os.Stdout) }

// An agent is the application on a card. Its exported methods are the demo's orders.
type agent struct {
	ctx       context.Context
	open      func(midplane.Config) (*midplane.Node, error)
	demo      *rpc.Client
	node      *midplane.Node
	installed atomic.Int64
	quiet     atomic.Bool // ends SendAlarms
}

// serve carries out orders until ctx ends. The rack closes the node.
func serve(ctx context.Context, open func(midplane.Config) (*midplane.Node, error), orders, reports *os.File) error {
	a := &agent{ctx: ctx, open: open, demo: rpc.NewClient(reports)}
	context.AfterFunc(ctx, func() { _, _ = orders.Close(), reports.Close() })
	return answer(orders, a)
}

// answer passes calls to the receiver's methods, until the socket is closed.
func answer(socket *os.File, receiver any) error {
	server := rpc.NewServer()
	err := server.RegisterName(service, receiver)
	if err == nil {
		server.ServeConn(socket)
	}
	return err
}

func (a *agent) PowerUp(config midplane.Config, transport *string) (err error) {
	if a.node, err = a.open(config); err != nil {
		return err
	}
	status, err := a.node.Status()
	*transport = status.Transport
	return err
}

func (a *agent) Switchover(none, *none) error { return a.node.Switchover(a.ctx) }
