package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

var (
	// ErrNotPinned means that a directory holds no such link.
	ErrNotPinned = errors.New("no midplane program is pinned")
	// ErrInUse means that a pinned link has been adopted, and not yet closed.
	ErrInUse = errors.New("the pinned program is in use")
)

// Pin keeps the link, and through it the program and its maps, beyond this
// process. The directory is on a BPF file system, and serves one interface.
func (l *Link) Pin(dir string) error {
	if l.pinned != nil {
		return nil
	}
	// What is pinned there outlived its interface, or we could not have attached.
	if err := Unpin(dir); err != nil && !errors.Is(err, ErrNotPinned) {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	pinned, err := lockPinDirectory(dir)
	if err != nil {
		return err
	}
	if err := l.link.Pin(pinned.linkPath()); err != nil {
		return errors.Join(err, pinned.unlock(), os.Remove(dir))
	}
	l.pinned = pinned
	return nil
}

// Adopt takes the place of the program with the given ID on the link pinned in
// dir; native says where that link is attached. The swap is atomic and resets
// no NIC. Nothing of the old program survives it, so it may be of any version.
func (p *Program) Adopt(dir string, id uint32, native bool) (*Link, error) {
	l, err := openPinned(dir)
	if err != nil {
		return nil, err
	}
	info, err := l.link.Info()
	if err == nil && uint32(info.Program) != id {
		err = ErrNotPinned
	}
	if err == nil {
		p.setNative(native)
		err = l.link.Update(p.objects.Midplane)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Unpin detaches the link pinned in dir, and removes the directory.
func Unpin(dir string) error {
	l, err := openPinned(dir)
	if err != nil {
		return err
	}
	return errors.Join(l.link.Unpin(), detach(l.link), os.Remove(dir), l.pinned.unlock())
}

func openPinned(dir string) (*Link, error) {
	pinned, err := lockPinDirectory(dir)
	if err != nil {
		return nil, missingAsNotPinned(err)
	}
	attached, err := link.LoadPinnedLink(pinned.linkPath(), nil)
	if err != nil {
		return nil, errors.Join(missingAsNotPinned(err), pinned.unlock())
	}
	return &Link{link: attached, pinned: pinned}, nil
}

func missingAsNotPinned(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotPinned
	}
	return err
}

// A pinDirectory is locked while its link is open, so that a second process
// cannot swap the program from under the first.
type pinDirectory struct{ file *os.File }

func lockPinDirectory(dir string) (*pinDirectory, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	switch err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil, errors.Join(ErrInUse, file.Close())
	case err != nil:
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), file.Close())
	}
	return &pinDirectory{file}, nil
}

func (d *pinDirectory) linkPath() string { return filepath.Join(d.file.Name(), "link") }

func (d *pinDirectory) unlock() error {
	return errors.Join(unix.Flock(int(d.file.Fd()), unix.LOCK_UN), d.file.Close())
}
