package system

import (
	"bytes"
	"errors"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// A callEndpoint makes a call of each message, whose reply is the same bytes.
type callEndpoint struct {
	*midplaneEndpoint
	job workload.Job
}

func openCalls(job workload.Job, node *midplane.Node) (_ workload.Endpoint, err error) {
	e := callEndpoint{newMidplaneEndpoint(node), job}
	if !job.Sends() || !job.Shape.Spreads() {
		return e, e.openService(job)
	}
	if e.sender, err = node.Connect(midplane.Any, midplaneName); err != nil {
		return nil, err
	}
	return e, e.awaitNames(job)
}

func (e callEndpoint) Send(message []byte) error {
	if len(message) != e.job.Size {
		return e.tellEach(message)
	}
	reply, err := e.sender.Call(e.ctx, message)
	if err == nil && !bytes.Equal(reply, message) {
		return errors.New("a call got another's reply")
	}
	return err
}

// tellEach sends the end of the stream to every instance.
func (e callEndpoint) tellEach(end []byte) error {
	for _, member := range midplaneMembers(e.job) {
		conn, err := e.node.Connect(member, midplaneName)
		if err != nil {
			return err
		}
		if _, err := conn.Call(e.ctx, end); err != nil {
			return err
		}
	}
	return nil
}

func (e callEndpoint) Receive(handle func([]byte) bool) error {
	for request, err := range e.receiver.Messages(e.ctx) {
		if err != nil {
			return err
		}
		if err := e.receiver.Reply(e.ctx, request, request.Data, nil); err != nil || !handle(request.Data) {
			return err
		}
	}
	return nil
}
