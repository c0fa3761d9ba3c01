// Package playground keeps a chassis of daemons running between commands. Its
// namespaces have no names, so one process holds them, and the others ask it.
package playground

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
)

// The files of a lab's directory, besides each card's.
const (
	holderSocket = "lab.sock"
	keyFile      = "chassis.key"
)

// Options describe a lab.
type Options struct {
	// Dir is made for the lab, and removed with it.
	Dir         string
	Cards       []midplane.Addr
	Planes, MTU int
	// Bare leaves the daemons for the user to start.
	Bare bool
	// Daemon returns the command that runs a daemon from a configuration file.
	Daemon func(configFile string) *exec.Cmd
}

// A holder owns a lab. Its exported methods are the remote calls.
type holder struct {
	Options
	down context.CancelFunc

	mu      sync.Mutex
	chassis *lab.Chassis
	cards   []*card
	guests  []*os.Process // that entered a card, and must not outlive it
	closed  bool
}

// Hold builds a lab, and keeps it while use runs. That must return once ctx has
// ended, as it does when a client takes the lab down. The process must then exit:
// clients learn that all is gone from the end of their connections.
func Hold(ctx context.Context, options Options, use func(ctx context.Context) error) (err error) {
	h := &holder{Options: options}
	ctx, h.down = context.WithCancel(ctx)
	defer h.down()

	if h.chassis, err = lab.New(lab.Config{Cards: len(h.Cards), Planes: h.Planes, MTU: h.MTU}); err != nil {
		return err
	}
	if err := claimDirectory(h.Dir); err != nil {
		return errors.Join(err, h.chassis.Close())
	}
	defer func() { err = errors.Join(err, h.dismantle()) }()
	listener, err := net.Listen("unix", filepath.Join(h.Dir, holderSocket))
	if err != nil {
		return fmt.Errorf("%w; choose a shorter --dir", err)
	}
	server := rpc.NewServer()
	if err := errors.Join(server.RegisterName(service, h), h.powerUp()); err != nil {
		return err
	}
	go func() {
		server.Accept(listener)
		h.down()
	}()
	return use(ctx)
}

// claimDirectory makes the lab's directory. It replaces an empty one, or that of
// a lab whose holder was killed, and no other.
func claimDirectory(dir string) error {
	socket := filepath.Join(dir, holderSocket)
	info, _ := os.Lstat(socket)
	switch conn, err := net.Dial("unix", socket); {
	case err == nil:
		return errors.Join(fmt.Errorf("a lab is already up in %s: take it down, or choose another --dir", dir), conn.Close())
	case errors.Is(err, syscall.ECONNREFUSED) && info != nil && info.Mode().Type() == fs.ModeSocket:
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	default:
		_ = syscall.Rmdir(dir) // Mkdir says what is in the way
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.Mkdir(dir, 0o700)); err != nil {
		return fmt.Errorf("%w; the lab removes its directory, so --dir must be new or empty", err)
	}
	return nil
}

// powerUp starts the daemons in order, so that the first of two mates is active.
func (h *holder) powerUp() error {
	if err := midplane.WriteKeyFile(filepath.Join(h.Dir, keyFile), midplane.NewKey()); err != nil {
		return err
	}
	for i, addr := range h.Cards {
		if err := h.install(h.chassis.Cards[i], addr, h.Bare); err != nil {
			return err
		}
	}
	return nil
}

// install gives a card its address and, unless it is to be bare, a daemon.
func (h *holder) install(slot *lab.Card, addr midplane.Addr, bare bool) error {
	c := &card{Card: slot, addr: addr, files: filepath.Join(h.Dir, addr.String())}
	h.cards = append(h.cards, c)
	if err := c.writeConfig(); err != nil || bare {
		return err
	}
	return c.start(h.Daemon)
}

// remove leaves only the card's log.
func (h *holder) remove(c *card) error {
	h.cards = slices.DeleteFunc(h.cards, func(other *card) bool { return other == c })
	if c.killResidents(); c.daemon != nil {
		<-c.exited
	}
	return errors.Join(h.chassis.RemoveCard(c.Card), os.RemoveAll(c.configFile()), os.RemoveAll(c.socket()), os.RemoveAll(c.socket()+".critical"))
}

func (h *holder) dismantle() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, guest := range h.guests {
		_ = guest.Kill() // fails only for one that has ended
	}
	for _, c := range h.cards {
		c.killResidents()
	}
	err := h.chassis.Close()
	for _, c := range h.cards {
		if c.daemon != nil {
			<-c.exited
		}
	}
	return errors.Join(err, os.RemoveAll(h.Dir))
}

// with runs f on a card, under the lock.
func (h *holder) with(addr midplane.Addr, f func(*card) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c, err := h.find(addr)
	if err != nil {
		return err
	}
	return f(c)
}

func (h *holder) find(addr midplane.Addr) (*card, error) {
	if h.closed {
		return nil, errors.New("the lab is going down")
	}
	var others []midplane.Addr
	for _, c := range h.cards {
		if c.addr == addr {
			return c, nil
		}
		others = append(others, c.addr)
	}
	return nil, fmt.Errorf("the lab has no card %v, only %v", addr, others)
}
