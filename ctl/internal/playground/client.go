package playground

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/vishvananda/netns"

	"github.com/midplane-net/midplane"
)

// A Lab is the directory of a lab that is up.
type Lab string

func (l Lab) call(method string, request, reply any) error {
	client, err := rpc.Dial("unix", filepath.Join(string(l), holderSocket))
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run as root", err)
	} else if err != nil {
		return fmt.Errorf("no lab is up in %s: start one with midplanectl lab up", l)
	}
	defer func() { _ = client.Close() }()
	return client.Call(service+"."+method, request, reply)
}

// Cards describes the cards.
func (l Lab) Cards() (states []CardState, err error) {
	err = l.call("List", Request{}, &states)
	return states, err
}

// Add plugs in a new card. Unless that or the lab is bare, it waits until its daemon answers.
func (l Lab) Add(card midplane.Addr, bare bool) error {
	return l.call("Add", Request{Card: card, Bare: bare}, nil)
}

// Remove kills all that runs on a card, and pulls it out.
func (l Lab) Remove(card midplane.Addr) error { return l.call("Remove", Request{Card: card}, nil) }

// Start starts a card's daemon, and waits until it answers.
func (l Lab) Start(card midplane.Addr) error { return l.call("Start", Request{Card: card}, nil) }

// Signal signals a card's daemon. After SIGTERM or SIGKILL it waits for its end.
func (l Lab) Signal(card midplane.Addr, signal syscall.Signal) error {
	return l.call("Signal", Request{Card: card, Signal: signal}, nil)
}

// Inject changes a card's cables.
func (l Lab) Inject(fault Fault) error { return l.call("Inject", fault, nil) }

// Down returns once the lab is gone.
func (l Lab) Down() error {
	if err := l.call("Down", Request{}, nil); !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return nil
}

// Exec replaces this process with a command on a card, which therefore has its
// terminal, its signals and its exit status. MIDPLANE_SOCKET leads to the card's
// daemon. The command is killed if the lab goes down.
func (l Lab) Exec(card midplane.Addr, command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	var state CardState
	if err := l.call("Enter", Request{Card: card, PID: os.Getpid()}, &state); err != nil {
		return err
	}
	namespace, err := netns.GetFromPath(state.Namespace)
	if err != nil {
		return fmt.Errorf("enter %v: %w", card, err)
	}
	runtime.LockOSThread() // for good: this thread becomes the command, or ends
	if err := errors.Join(netns.Set(namespace), namespace.Close(), os.Setenv("MIDPLANE_SOCKET", state.Socket)); err != nil {
		return fmt.Errorf("enter %v: %w", card, err)
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, command, os.Environ()))
}
