package bpf

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// A Link holds a program on an interface. Unless it is pinned, it ends with
// the process.
type Link struct {
	link   link.Link
	pinned *pinDirectory // nil unless pinned
}

// Attach puts the program on an interface of the calling thread's network
// namespace: in its driver if native is set, else in the generic hook. It
// never replaces a program; the kernel answers EBUSY or EEXIST instead.
func (p *Program) Attach(ifindex int, native bool) (*Link, error) {
	flags := link.XDPGenericMode
	if native {
		flags = link.XDPDriverMode
	}
	p.setNative(native)
	attached, err := link.AttachXDP(link.XDPOptions{Program: p.objects.Midplane, Interface: ifindex, Flags: flags})
	if err != nil {
		return nil, err
	}
	return &Link{link: attached}, nil
}

func (p *Program) setNative(native bool) {
	var word uint32
	if native {
		word = 1
	}
	p.settings.native.Store(word)
}

// Close takes the program off the interface, unless the link is pinned.
func (l *Link) Close() error {
	if l.pinned != nil {
		return errors.Join(l.link.Close(), l.pinned.unlock())
	}
	return detach(l.link)
}

// detach frees the interface at once. Closing alone would wait for every other
// reference, such as that of a child process between fork and exec.
func detach(l link.Link) error { return errors.Join(l.Detach(), l.Close()) }

// Identify returns the name of a loaded program, and whether it is some
// version of ours. It takes CAP_SYS_ADMIN.
func Identify(id uint32) (name string, ours bool, err error) {
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
	if err != nil {
		return "", false, err
	}
	info, err := program.Info()
	if err := errors.Join(err, program.Close()); err != nil {
		return "", false, err
	}
	return info.Name, info.Name == steerProgMidplane, nil
}
