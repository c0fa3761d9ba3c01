package system

import (
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

const (
	manyGroups = 1024
	// turn is how many messages go to one group before the next has its own.
	turn = 16
)

// A rotation uses many groups in turn. Receivers follow the same order, so the
// messages can be checked as one stream.
type rotation struct {
	groups []*midplaneEndpoint
	count  int
}

// openManyGroups returns an endpoint that uses them all, or only the first.
func openManyGroups(job workload.Job, node *midplane.Node) (workload.Endpoint, error) {
	r := &rotation{}
	var opening errgroup.Group
	opening.SetLimit(32) // each waits for its members
	for i := range manyGroups {
		e := newMidplaneEndpoint(node)
		opening.Go(func() error { return e.openGroups(job, fmt.Sprint("messages-", i)) })
		r.groups = append(r.groups, e)
	}
	if err := opening.Wait(); err != nil {
		return nil, err
	}
	if job.Shape == workload.IdleGroups {
		return r.groups[0], nil
	}
	return r, nil
}

func (r *rotation) current() *midplaneEndpoint { return r.groups[r.count/turn%manyGroups] }

func (r *rotation) Send(message []byte) error {
	e := r.current()
	// All the queues together hold more than a trial has the time to drain, so a
	// group begins its turn only once its last is consumed.
	if r.count%turn == 0 && r.count >= turn*manyGroups {
		if err := e.sender.Flush(e.ctx); err != nil {
			return err
		}
	}
	r.count++
	return e.Send(message)
}

func (r *rotation) Push() error { return nil }

func (r *rotation) Receive(handle func([]byte) bool) (err error) {
	more := true
	oneTurn := func(message []byte) bool {
		r.count++
		more = handle(message)
		return more && r.count%turn != 0
	}
	for more && err == nil {
		err = r.current().Receive(oneTurn)
	}
	return err
}
