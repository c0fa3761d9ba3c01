package xdp

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
)

// Join admits frames sent to a multicast address, until as many calls to
// Leave. It holds across re-attachment.
func (p *Port) Join(group [6]byte) error {
	if err := p.filters.join(group); err != nil {
		return fmt.Errorf("join %s on %s: %w", net.HardwareAddr(group[:]), p.config.Interface, err)
	}
	return nil
}

// Leave undoes one Join.
func (p *Port) Leave(group [6]byte) error {
	if err := p.filters.leave(group); err != nil {
		return fmt.Errorf("leave %s on %s: %w", net.HardwareAddr(group[:]), p.config.Interface, err)
	}
	return nil
}

// filters keeps two sets of multicast addresses in step: the program's, and
// the NIC's, which sees each frame first. The NIC's entries belong to a packet
// socket that receives nothing, so they end with the process.
type filters struct {
	program *bpf.Program
	fd      int

	mu           sync.Mutex
	joins        map[[6]byte]int
	ifindex      int  // zero while there is no interface
	allMulticast bool // the NIC refused an address, and now admits them all
}

func openFilters(program *bpf.Program) (*filters, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	return &filters{program: program, fd: fd, joins: make(map[[6]byte]int)}, nil
}

func (f *filters) join(group [6]byte) error {
	if group[0]&1 == 0 {
		return errors.New("not a multicast address")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.joins[group] == 0 {
		if err := f.program.Join(group); err != nil {
			return err
		}
		if err := f.admit(group); err != nil {
			return errors.Join(err, f.program.Leave(group))
		}
	}
	f.joins[group]++
	return nil
}

func (f *filters) leave(group [6]byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch f.joins[group] {
	case 0:
		return nil
	case 1:
		delete(f.joins, group)
		f.drop(unix.PACKET_MR_MULTICAST, group[:])
		return f.program.Leave(group)
	}
	f.joins[group]--
	return nil
}

// moveTo takes the NIC's entries to another interface, or to none.
func (f *filters) moveTo(ifindex int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for group := range f.joins {
		f.drop(unix.PACKET_MR_MULTICAST, group[:])
	}
	f.drop(unix.PACKET_MR_ALLMULTI, nil)
	f.ifindex, f.allMulticast = ifindex, false
	for group := range f.joins {
		if err := f.admit(group); err != nil {
			return err
		}
	}
	return nil
}

func (f *filters) admit(group [6]byte) error {
	if f.ifindex == 0 || f.allMulticast {
		return nil
	}
	err := f.membership(unix.PACKET_ADD_MEMBERSHIP, unix.PACKET_MR_MULTICAST, group[:])
	if err != nil {
		err = f.membership(unix.PACKET_ADD_MEMBERSHIP, unix.PACKET_MR_ALLMULTI, nil)
		f.allMulticast = err == nil
	}
	if errors.Is(err, unix.ENODEV) {
		return nil // the interface has just gone, and moveTo will follow
	}
	return err
}

// drop fails only if there is no such entry, which is as good.
func (f *filters) drop(kind uint16, address []byte) {
	_ = f.membership(unix.PACKET_DROP_MEMBERSHIP, kind, address)
}

func (f *filters) membership(option int, kind uint16, address []byte) error {
	request := unix.PacketMreq{Ifindex: int32(f.ifindex), Type: kind, Alen: uint16(len(address))}
	copy(request.Address[:], address)
	return unix.SetsockoptPacketMreq(f.fd, unix.SOL_PACKET, option, &request)
}

func (f *filters) close() error { return unix.Close(f.fd) }
