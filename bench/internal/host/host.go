package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"

	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/internal/lab"
)

// A Host is the harness's end of a connection to an [Agent], whose methods
// describe its own.
type Host struct {
	Station workload.Station
	client  *rpc.Client
}

// OnCard returns a host that runs its workers on a card of the lab.
func OnCard(card *lab.Card, mtu int, programs *system.Programs) (*Host, error) {
	cable := card.Cables[0]
	station := workload.Station{Interface: cable.Interface(), MAC: cable.MAC(), IP: cable.IP(), MTU: mtu}
	return inProcess(&Agent{station: station, programs: programs, launch: card.Start})
}

func inProcess(agent *Agent) (*Host, error) {
	near, far := net.Pipe()
	go agent.serve(far)
	return connect(near)
}

func (a *Agent) serve(conn net.Conn) {
	server := rpc.NewServer()
	if err := server.Register(a); err != nil {
		panic(err) // the methods are malformed
	}
	server.ServeConn(watchedConn{conn, a})
}

// A watchedConn stops the worker when the harness is gone. The server would
// wait for a call to Await, and that for the worker.
type watchedConn struct {
	net.Conn
	agent *Agent
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		_ = c.agent.Stop(None{}, new(Outcome)) // as a rule there is none
	}
	return n, err
}

func connect(conn net.Conn) (*Host, error) {
	h := &Host{client: rpc.NewClient(conn)}
	if err := h.client.Call("Agent.Station", None{}, &h.Station); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// Close ends the connection, and with it a remote agent.
func (h *Host) Close() error { return h.client.Close() }

// Prepare calls [Agent.Prepare].
func (h *Host) Prepare(s *system.System) error { return h.call("Prepare", s.Name, nil) }

// Start calls [Agent.Start].
func (h *Host) Start(order Order) error { return h.call("Start", order, nil) }

// Tell calls [Agent.Tell].
func (h *Host) Tell(word string) error { return h.call("Tell", word, nil) }

// Kill calls [Agent.Kill].
func (h *Host) Kill() error { return h.call("Kill", None{}, nil) }

// Peek calls [Agent.Peek].
func (h *Host) Peek() (outcome Outcome, err error) {
	err = h.call("Peek", None{}, &outcome)
	return outcome, err
}

// Stop calls [Agent.Stop].
func (h *Host) Stop() (outcome Outcome, err error) {
	err = h.call("Stop", None{}, &outcome)
	return outcome, err
}

func (h *Host) call(method string, argument, reply any) error {
	if err := h.client.Call("Agent."+method, argument, reply); err != nil {
		return fmt.Errorf("%v: %w", h.Station.IP, err)
	}
	return nil
}

// Await returns once every host's worker has said a word, or one has failed.
func Await(ctx context.Context, hosts []*Host, word string) error {
	results := make(chan error, len(hosts))
	for _, h := range hosts {
		go func() { results <- h.call("Await", word, nil) }()
	}
	for range hosts {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("a worker is not %s: %w", word, context.Cause(ctx))
		}
	}
	return nil
}
