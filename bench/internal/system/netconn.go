package system

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/netconn"
)

// A connEndpoint makes one Write of each message. It is the same over midplane and TCP.
type connEndpoint struct {
	conn    net.Conn
	inbox   *inbox
	message []byte
}

func openNetconn(job workload.Job, node *midplane.Node) (workload.Endpoint, error) {
	ctx := context.Background()
	if job.Sends() {
		if err := newMidplaneEndpoint(node).awaitNames(job); err != nil {
			return nil, err
		}
	}
	return openConn(job,
		func() (net.Listener, error) { return netconn.Listen(ctx, node, midplaneName) },
		func() (net.Conn, error) { return netconn.Dial(ctx, node, midplaneMembers(job)[0].Node(), midplaneName) })
}

func openTCPConn(job workload.Job) (workload.Endpoint, error) {
	address := netip.AddrPortFrom(job.Receivers()[0].IP, port).String()
	return openConn(job,
		func() (net.Listener, error) { return net.Listen("tcp", address) },
		func() (net.Conn, error) { return net.Dial("tcp", address) })
}

func openConn(job workload.Job, listen func() (net.Listener, error), dial func() (net.Conn, error)) (_ workload.Endpoint, err error) {
	e := &connEndpoint{inbox: newInbox(-1, job.Size)}
	if job.Sends() {
		for e.conn, err = dial(); errors.Is(err, syscall.ECONNREFUSED); e.conn, err = dial() {
			time.Sleep(5 * time.Millisecond) // it is still starting
		}
		return e, err
	}
	listener, err := listen()
	if err == nil {
		e.conn, err = listener.Accept()
	}
	return e, err
}

func (e *connEndpoint) Send(message []byte) error {
	e.message = appendMessage(e.message[:0], message)
	_, err := e.conn.Write(e.message)
	return err
}

func (e *connEndpoint) Push() error { return nil }

func (e *connEndpoint) Receive(handle func([]byte) bool) error {
	for e.inbox.deliver(handle) {
		n, err := e.conn.Read(e.inbox.room())
		if err != nil {
			return err
		}
		e.inbox.end += n
	}
	return nil
}
