package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
)

// Connections are limited so that a process that leaks them keeps no other
// out, and so that an operator can always get in.
const (
	maxPerProcess = 64
	maxPerUser    = 256
	maxOrdinary   = 1024 // of all users without privilege together

	acceptRetry = 50 * time.Millisecond
)

// A Server shares a node with the processes that connect to it.
type Server struct {
	node         *driver.Driver
	criticalApps criticalApps

	mu       sync.Mutex
	identify func(*net.UnixConn) (identity, error)
	conns    []*serverConn
	// usages are by uid, and outlast the connections, as streams that drain do.
	usages map[int]*usage
}

// A listener is one call of Serve.
type listener struct {
	ctx         context.Context
	criticalDir criticalDir
}

// NewServer returns a server with no clients.
func NewServer(node *driver.Driver) *Server {
	return &Server{node: node, identify: identify, usages: map[int]*usage{}, criticalApps: criticalApps{node: node, byName: map[string]*criticalApp{}}}
}

// Serve serves the connections to l until ctx ends or the node stops, and then
// closes them and l.
func (s *Server) Serve(ctx context.Context, l *net.UnixListener) error {
	// The engine's goroutine sleeps in the kernel, and the runtime is slow to take
	// its processor back. With no other, each kick would wait for that.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.node.Life(), cancel)()
	running.Go(func() {
		<-ctx.Done()
		_ = l.Close()
	})
	via := &listener{ctx, criticalDirOf(l.Addr().String())}
	if err := s.criticalApps.inherit(via); err != nil {
		return err
	}
	for {
		conn, err := l.AcceptUnix()
		switch {
		case err == nil:
			if c, err := s.admit(via, conn); err == nil {
				running.Go(c.run)
			} else {
				_ = writeMessage(conn, reply{Fault: newRemoteError(err)}) // a new socket has room
				_ = conn.Close()
			}
		case ctx.Err() != nil:
			if err := context.Cause(s.node.Life()); !errors.Is(err, control.ErrClosed) {
				return err
			}
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("midplane: serve: %w", err)
		default: // out of descriptors or memory, for now
			time.Sleep(acceptRetry)
		}
	}
}

func (s *Server) admit(via *listener, conn *net.UnixConn) (*serverConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	who, err := s.identify(conn)
	if err != nil {
		return nil, fmt.Errorf("midplane: identify the client: %w", err)
	}
	if err := s.checkRoom(who); err != nil {
		return nil, err
	}
	c, err := newServerConn(via, s, conn, who)
	if err == nil {
		s.conns = append(s.conns, c)
	}
	return c, err
}

func (s *Server) checkRoom(who identity) error {
	var process, user, ordinary int
	for _, c := range s.conns {
		if c.uid == who.uid {
			user++
		}
		if c.pid == who.pid && who.pid != 0 {
			process++
		}
		if !c.privileged() {
			ordinary++
		}
	}
	if process >= maxPerProcess || user >= maxPerUser || ordinary >= maxOrdinary && !who.privileged() {
		return fmt.Errorf("%w: the daemon takes %d connections from a process, %d from a user and %d in all: close some",
			control.ErrLimit, maxPerProcess, maxPerUser, maxOrdinary)
	}
	return nil
}

func (s *Server) unregister(c *serverConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(other *serverConn) bool { return other == c })
}

func (s *Server) listConns() []*serverConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.conns)
}

// Clients lists the connected processes, by id.
func (s *Server) Clients() ([]inspect.Client, error) {
	conns := s.listConns()
	slices.SortStableFunc(conns, func(a, b *serverConn) int { return cmp.Compare(a.pid, b.pid) })
	clients := []inspect.Client{}
	for i, c := range conns {
		if i == 0 || c.identity != conns[i-1].identity {
			clients = append(clients, inspect.Client{PID: c.pid, UID: c.uid, Command: c.command, Handles: []inspect.Handle{}})
		}
		last := &clients[len(clients)-1]
		last.Handles = c.appendHandles(last.Handles)
	}
	return clients, context.Cause(s.node.Life())
}

// Evict disconnects a process for good, and waits until its handles are closed.
func (s *Server) Evict(pid int) error { return s.evict(context.Background(), pid) }

func (s *Server) evict(ctx context.Context, pid int) error {
	conns := slices.DeleteFunc(s.listConns(), func(c *serverConn) bool { return c.pid != pid })
	if len(conns) == 0 {
		return cmp.Or(context.Cause(s.node.Life()), fmt.Errorf("midplane: process %d is no client of this daemon", pid))
	}
	for _, c := range conns {
		c.dismiss(evicted)
	}
	for _, c := range conns {
		select {
		case <-c.gone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// An identity is the kernel's word on who has connected. The pid is zero for a
// process that the daemon's namespace does not show.
type identity struct {
	pid, uid int
	command  string
}

func (who identity) privileged() bool { return who.uid == 0 || who.uid == os.Geteuid() }

func identify(conn *net.UnixConn) (identity, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return identity{}, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := cmp.Or(closed, err); err != nil {
		return identity{}, err
	}
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", peer.Pid)) // it may be hidden, or gone
	return identity{int(peer.Pid), int(peer.Uid), strings.TrimSuffix(string(command), "\n")}, nil
}
