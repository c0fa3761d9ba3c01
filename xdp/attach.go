package xdp

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
)

// DefaultPinRoot is the default of [Config.PinRoot].
const DefaultPinRoot = "/sys/fs/bpf/midplane"

// An attachment is our program on one interface.
type attachment struct {
	link    *bpf.Link
	ifindex int
	hook    Mode
}

// attach adopts the interface's pinned link if it has one, else makes a link.
// It runs in the interface's namespace.
func attach(program *bpf.Program, iface Interface, mode Mode, pinDir string) (*attachment, error) {
	program.SetMAC(iface.MAC)
	if iface.Program.ID != 0 {
		return adopt(program, iface, mode, pinDir)
	}
	a := &attachment{ifindex: iface.Index}
	err := firstSupported(mode.hooks(iface.Driver), func(hook Mode) (err error) {
		a.hook = hook
		a.link, err = program.Attach(iface.Index, hook == Native)
		switch {
		case err == nil, isAny(err, unix.EPERM, unix.ENODEV):
			return err
		case isAny(err, unix.EBUSY, unix.EEXIST):
			return fmt.Errorf("%w: it, or a device above it, has an XDP program; `ip link` shows which", ErrBusy)
		case hook == Native:
			return fmt.Errorf("native mode is %w by driver %q at MTU %d: lower the MTU, turn off LRO, or choose mode auto (%w)",
				ErrUnsupported, iface.Driver, iface.MTU, err)
		}
		return fmt.Errorf("attach the XDP program: %w", err)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

func adopt(program *bpf.Program, iface Interface, mode Mode, pinDir string) (*attachment, error) {
	occupant := iface.Program
	link, err := program.Adopt(pinDir, occupant.ID, occupant.Hook == Native)
	if isAny(err, bpf.ErrNotPinned, bpf.ErrInUse) {
		return nil, occupied(occupant)
	}
	if err != nil {
		return nil, fmt.Errorf("adopt the program pinned in %s: %w", pinDir, err)
	}
	if mode != Auto && mode.hooks(iface.Driver)[0] != occupant.Hook {
		err := fmt.Errorf("%s mode is %w by the program pinned in %s mode: unload that, or choose mode auto",
			mode, ErrUnsupported, occupant.Hook)
		return nil, errors.Join(err, link.Close())
	}
	return &attachment{link: link, ifindex: iface.Index, hook: occupant.Hook}, nil
}

func occupied(occupant Program) error {
	occupant.identify()
	if occupant.Ours {
		return fmt.Errorf("%w by another midplane process (XDP program %d): stop it, or go through its daemon", ErrBusy, occupant.ID)
	}
	return fmt.Errorf("%w by XDP program %d (%s), which midplane will not replace: stop its owner, or use another interface",
		ErrBusy, occupant.ID, cmp.Or(occupant.Name, "name unknown"))
}

// pinDir tells namespaces apart, since they may share a file system. That
// allows no dot in a name, and an interface's name has no colon.
func (c Config) pinDir(ns *namespace) string {
	name := fmt.Sprintf("%s@%d", strings.ReplaceAll(c.Interface, ".", ":"), ns.inode)
	return filepath.Join(cmp.Or(c.PinRoot, DefaultPinRoot), name)
}

// Load attaches the XDP program and pins it. Ports then come and go on that
// interface without the reset that attaching causes on many NICs.
func Load(config Config) error {
	if err := load(config); err != nil {
		return fmt.Errorf("load on %s: %w", config.Interface, explain(err))
	}
	return nil
}

func load(config Config) (err error) {
	ns, err := threadNamespace()
	if err != nil {
		return err
	}
	defer ns.close()
	routes, err := openRouteSocket()
	if err != nil {
		return err
	}
	defer routes.close()
	iface, err := routes.lookup(config.Interface)
	if err != nil {
		return err
	}
	program, err := config.newProgram()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()

	dir := config.pinDir(ns)
	a, err := attach(program, iface, config.Mode, dir)
	if err != nil {
		return err
	}
	if err = a.link.Pin(dir); err != nil {
		err = fmt.Errorf("pin in %s, which needs a BPF file system (`mount -t bpf bpf /sys/fs/bpf`): %w", dir, err)
	}
	return errors.Join(err, a.link.Close())
}

// Unload undoes [Load]. It succeeds if nothing is loaded, and refuses while a
// port is open. Of the configuration it reads only Interface and PinRoot.
func Unload(config Config) error {
	ns, err := threadNamespace()
	if err != nil {
		return err
	}
	defer ns.close()
	switch err := bpf.Unpin(config.pinDir(ns)); {
	case err == nil, errors.Is(err, bpf.ErrNotPinned):
		return nil
	case errors.Is(err, bpf.ErrInUse):
		return fmt.Errorf("unload from %s: %w by a midplane process: stop it first", config.Interface, ErrBusy)
	default:
		return fmt.Errorf("unload from %s: %w", config.Interface, explain(err))
	}
}
