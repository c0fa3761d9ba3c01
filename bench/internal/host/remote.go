package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"time"

	"github.com/midplane-net/midplane/bench/internal/system"
	"github.com/midplane-net/midplane/bench/internal/workload"
)

// joinPatience is how long an agent waits for its harness to start listening.
const joinPatience = time.Minute

// Gather returns count hosts: this machine, then the others in the order in
// which they [Join] at the address.
func Gather(ctx context.Context, iface, address string, count int, programs *system.Programs) ([]*Host, error) {
	agent, err := agentOn(iface, programs)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	self, err := inProcess(agent)
	if err != nil {
		return nil, err
	}
	hosts := []*Host{self}
	for len(hosts) < count {
		h, err := accept(listener)
		if err != nil {
			return nil, errors.Join(err, CloseAll(hosts))
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

func accept(listener net.Listener) (*Host, error) {
	conn, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	return connect(conn)
}

// CloseAll closes every host.
func CloseAll(hosts []*Host) (err error) {
	for _, h := range hosts {
		err = errors.Join(err, h.Close())
	}
	return err
}

// Join runs workers on an interface for the harness at the address, until that
// hangs up. The agent dials out, so that it takes orders from nobody else.
func Join(ctx context.Context, iface, address string, programs *system.Programs) error {
	agent, err := agentOn(iface, programs)
	if err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			agent.serve(conn)
			return ctx.Err()
		}
		if ctx.Err() != nil || time.Since(start) > joinPatience {
			return err
		}
	}
}

func agentOn(name string, programs *system.Programs) (*Agent, error) {
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return nil, fmt.Errorf("interface %q: %w", name, err)
	}
	addresses, err := iface.Addrs()
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() {
			return &Agent{
				station:  workload.Station{Interface: name, MAC: iface.HardwareAddr, IP: prefix.Addr(), MTU: iface.MTU},
				programs: programs,
				launch:   func(cmd *exec.Cmd, _ ...int) error { return cmd.Start() }, // the machine is the worker's own
			}, nil
		}
	}
	return nil, fmt.Errorf("interface %s needs an IPv4 address, for the systems that use IP", name)
}
