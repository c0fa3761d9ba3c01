package xdp

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// The errors of this package wrap these, and add the cure.
var (
	// ErrNoInterface means that the network namespace has no such interface.
	ErrNoInterface = errors.New("no such interface")
	// ErrPrivilege means that the process lacks a capability, or may not lock
	// enough memory.
	ErrPrivilege = errors.New("not enough privilege")
	// ErrBusy means that another XDP program or AF_XDP socket has the interface.
	ErrBusy = errors.New("interface is in use")
	// ErrUnsupported means that the kernel or the driver cannot do what was asked.
	ErrUnsupported = errors.New("not supported")
)

// explain adds the cure to the errors that any system call may return.
func explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: run as root, or with CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK (%w)", ErrPrivilege, err)
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%w: `ip link` lists those of this network namespace", ErrNoInterface)
	case errors.Is(err, unix.EAFNOSUPPORT):
		return fmt.Errorf("%w: use a kernel built with CONFIG_XDP_SOCKETS and CONFIG_PACKET (%w)", ErrUnsupported, err)
	}
	return err
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
