package system

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
)

// IdlePeers is how many cards stand by in a scenario that has any.
const IdlePeers = 32

const idleService = "idle"

// idlePeerAddr counts down, as the workers' addresses count up.
func idlePeerAddr(peer int) midplane.Addr { return cardAddr(200 - peer) }

// OpenIdlePeer runs one of the cards that stand by, on an interface.
func OpenIdlePeer(peer int, iface string) (io.Closer, error) {
	node, err := openNode(iface, idlePeerAddr(peer))
	if err != nil {
		return nil, err
	}
	service, err := node.Listen(idleService)
	if err != nil {
		return nil, errors.Join(err, node.Close())
	}
	go func() {
		for _, err := range service.Messages(context.Background()) {
			if err != nil { // a worker that misses its answer fails the trial
				return
			}
		}
	}()
	return node, nil
}

// greetIdlePeers leaves the worker with a link and an open connection to each.
func (e *midplaneEndpoint) greetIdlePeers() error {
	var greeting errgroup.Group
	for peer := range IdlePeers {
		greeting.Go(func() error {
			conn, err := e.node.Connect(idlePeerAddr(peer), idleService)
			if err != nil {
				return err
			}
			return errors.Join(conn.Send(e.ctx, nil), conn.Flush(e.ctx))
		})
	}
	return greeting.Wait()
}
