package xdp

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// A namespace is an open network namespace.
type namespace struct {
	file  *os.File
	inode uint64
}

func threadNamespace() (*namespace, error) {
	file, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, fmt.Errorf("find the network namespace: %w", err)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &namespace{file: file, inode: stat.Ino}, nil
}

// do runs f in the namespace.
func (n *namespace) do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := threadNamespace()
	if err != nil {
		return err
	}
	defer home.close()
	// Even entering one's own namespace takes CAP_SYS_ADMIN.
	if home.inode == n.inode {
		return f()
	}
	if err := n.enter(); err != nil {
		return fmt.Errorf("enter the port's network namespace: %w", err)
	}
	defer func() {
		if home.enter() != nil {
			runtime.LockOSThread() // no other goroutine may have this thread now
		}
	}()
	return f()
}

func (n *namespace) enter() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }

func (n *namespace) close() { _ = n.file.Close() }
