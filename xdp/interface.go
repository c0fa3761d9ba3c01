package xdp

import (
	"encoding/binary"
	"fmt"
	"iter"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
)

// An Interface is the state of a network interface at one moment.
type Interface struct {
	Name    string
	Index   int
	Driver  string
	MAC     [6]byte
	MTU     int
	Queues  int // for receiving
	Ring    int // the descriptors of each, or zero if the driver does not say
	Up      bool
	Carrier bool
	Program Program
}

// A Program is the XDP program on an interface.
type Program struct {
	ID   uint32 // zero if there is none
	Hook Mode   // Generic, or Native if it runs in the driver or the NIC

	// Name and Ours are known only to a process with CAP_SYS_ADMIN.
	Name string
	Ours bool
}

// Inspect describes an interface in the calling thread's network namespace. It
// changes nothing, and needs no privilege.
func Inspect(name string) (Interface, error) {
	routes, err := openRouteSocket()
	if err != nil {
		return Interface{}, err
	}
	defer routes.close()
	iface, err := routes.lookup(name)
	if err != nil {
		return Interface{}, fmt.Errorf("inspect %s: %w", name, explain(err))
	}
	iface.Program.identify()
	return iface, nil
}

func (p *Program) identify() {
	if p.ID != 0 {
		p.Name, p.Ours, _ = bpf.Identify(p.ID)
	}
}

// A routeSocket asks about the interfaces of the namespace it was opened in.
type routeSocket struct {
	fd     int
	buffer []byte
}

func openRouteSocket() (*routeSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	return &routeSocket{fd: fd, buffer: make([]byte, 16<<10)}, nil
}

func (r *routeSocket) close() { _ = unix.Close(r.fd) }

func (r *routeSocket) lookup(name string) (Interface, error) {
	if name == "" || len(name) >= unix.IFNAMSIZ {
		return Interface{}, unix.ENODEV
	}
	reply, err := r.getLink(name)
	if err != nil {
		return Interface{}, err
	}
	iface, err := parseLink(reply)
	if err != nil {
		return Interface{}, err
	}
	iface.Name = name
	// Not every driver answers these.
	if info, err := unix.IoctlGetEthtoolDrvinfo(r.fd, name); err == nil {
		iface.Driver = unix.ByteSliceToString(info.Driver[:])
	}
	channels := getCounts(r.fd, name, unix.ETHTOOL_GCHANNELS)
	iface.Queues = max(int(channels.rx+channels.combined), 1)
	iface.Ring = int(getCounts(r.fd, name, unix.ETHTOOL_GRINGPARAM).rx)
	return iface, nil
}

func (r *routeSocket) getLink(name string) ([]byte, error) {
	var request struct {
		Header    unix.NlMsghdr
		Link      unix.IfInfomsg
		Attribute unix.RtAttr
		Name      [unix.IFNAMSIZ]byte
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.RTM_GETLINK, Flags: unix.NLM_F_REQUEST}
	request.Attribute = unix.RtAttr{Len: unix.SizeofRtAttr + unix.IFNAMSIZ, Type: unix.IFLA_IFNAME}
	copy(request.Name[:], name)
	n, err := binary.Encode(r.buffer, binary.NativeEndian, &request)
	if err != nil {
		return nil, err
	}
	// The kernel replies before the write returns.
	if _, err := unix.Write(r.fd, r.buffer[:n]); err != nil {
		return nil, err
	}
	if n, err = unix.Read(r.fd, r.buffer); err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(r.buffer[:n])
	if err != nil {
		return nil, err
	}
	if reply := messages[0]; reply.Header.Type == unix.NLMSG_ERROR {
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(reply.Data)))
	}
	return messages[0].Data, nil
}

func parseLink(message []byte) (Interface, error) {
	var link unix.IfInfomsg
	n, err := binary.Decode(message, binary.NativeEndian, &link)
	if err != nil {
		return Interface{}, err
	}
	if link.Type != unix.ARPHRD_ETHER {
		return Interface{}, fmt.Errorf("links other than Ethernet are %w: choose another interface", ErrUnsupported)
	}
	iface := Interface{Index: int(link.Index), Up: link.Flags&unix.IFF_UP != 0, Carrier: link.Flags&unix.IFF_LOWER_UP != 0}
	for kind, value := range attributes(message[n:]) {
		switch kind {
		case unix.IFLA_ADDRESS:
			copy(iface.MAC[:], value)
		case unix.IFLA_MTU:
			iface.MTU = int(binary.NativeEndian.Uint32(value))
		case unix.IFLA_XDP:
			iface.Program = parseProgram(value)
		}
	}
	return iface, nil
}

func parseProgram(nested []byte) (program Program) {
	for kind, value := range attributes(nested) {
		switch kind {
		case unix.IFLA_XDP_SKB_PROG_ID:
			program = Program{ID: binary.NativeEndian.Uint32(value), Hook: Generic}
		case unix.IFLA_XDP_DRV_PROG_ID, unix.IFLA_XDP_HW_PROG_ID:
			program = Program{ID: binary.NativeEndian.Uint32(value), Hook: Native}
		}
	}
	return program
}

// attributes yields the type and value of each netlink attribute in b.
func attributes(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= unix.SizeofRtAttr {
			length := int(binary.NativeEndian.Uint16(b))
			kind := binary.NativeEndian.Uint16(b[2:]) &^ unix.NLA_F_NESTED
			if length < unix.SizeofRtAttr || length > len(b) || !yield(kind, b[unix.SizeofRtAttr:length]) {
				return
			}
			b = b[min((length+unix.RTA_ALIGNTO-1)&^(unix.RTA_ALIGNTO-1), len(b)):]
		}
	}
}
