package system

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

var udp = &System{
	Name:       "udp",
	Kinds:      messageKinds,
	Unreliable: true,
	maxSize:    func(mtu int) int { return mtu - ipHeaders - binary.MaxVarintLen16 },
	open:       func(job workload.Job) (workload.Endpoint, error) { return openUDP(job, destination(job)) },
}

// A udpEndpoint packs messages into datagrams, and writes many datagrams at
// once for the kernel to cut apart.
type udpEndpoint struct {
	inboxes
	socket int
	batch  []byte
	full   int // the size of a whole batch
}

func openUDP(job workload.Job, to netip.Addr) (*udpEndpoint, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	const maxDatagrams = 64 // in one write
	station := job.Station()
	packed := len(appendMessage(nil, make([]byte, job.Size)))
	datagram := (station.MTU - ipHeaders) / packed * packed
	e := &udpEndpoint{
		kind:   job.Kind,
		socket: socket,
		full:   min((batchSize-1-ipHeaders)/datagram, maxDatagrams) * datagram,
	}
	e.add(socket, job.Size)

	err = errors.Join(
		unix.BindToDevice(socket, station.Interface),
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4*socketBuffer),
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer),
		unix.SetsockoptInt(socket, unix.IPPROTO_UDP, unix.UDP_SEGMENT, datagram),
		unix.Bind(socket, socketAddress(netip.IPv4Unspecified())),
	)
	switch {
	case job.To() != nil:
		err = errors.Join(err, unix.Connect(socket, socketAddress(to)))
	case to.IsMulticast():
		membership := &unix.IPMreq{Multiaddr: to.As4(), Interface: station.IP.As4()}
		err = errors.Join(err, unix.SetsockoptIPMreq(socket, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, membership))
	}
	return e, err
}

func (e *udpEndpoint) Send(message []byte) error {
	if e.batch = appendMessage(e.batch, message); len(e.batch) < e.full {
		return nil
	}
	return e.Push()
}

func (e *udpEndpoint) Push() error {
	err := writeAll(e.socket, e.batch)
	e.batch = e.batch[:0]
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil // the receiver is gone, which is a loss like any other
	}
	return err
}
