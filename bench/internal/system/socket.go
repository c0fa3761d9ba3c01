package system

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

const (
	// port is used by every system on IP. Each worker has an address of its own.
	port = 40456
	// socketBuffer is asked of the kernel in each direction.
	socketBuffer = 4 << 20
	// batchSize is how much a system with no packing of its own writes at once.
	batchSize = 64 << 10
	// ipHeaders is the size of the IPv4 and UDP headers.
	ipHeaders = 28

	// nap is how long a receiver of bulk traffic sleeps when it has caught up.
	// Waking it for every frame would be paid for by the sender's core.
	nap = 200 * time.Microsecond
)

// group is in the range for use within one site. Aeron needs an odd address.
var group = netip.AddrFrom4([4]byte{239, 255, 77, 1})

// destination returns where the job's datagrams go.
func destination(job workload.Job) netip.Addr {
	if job.Multicast() {
		return group
	}
	if job.Sends() {
		return job.Receivers()[0].IP
	}
	return job.Stations[0].IP
}

func socketAddress(ip netip.Addr) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
}

// idle passes the time when there is nothing to receive, in the way that is
// best for the workload.
func idle(kind workload.Kind, sockets ...unix.PollFd) {
	switch kind {
	case workload.Throughput:
		workload.Sleep(nap)
	case workload.Latency, workload.RoundTrip: // spin
	default:
		_, _ = unix.Poll(sockets, -1) // whatever went wrong, the next read says so
	}
}

// An inbox cuts what is read from a socket into the messages that
// appendMessage put there.
type inbox struct {
	socket     int
	buffer     []byte
	start, end int // of what is read and not yet handled
}

func appendMessage(batch, message []byte) []byte {
	return append(binary.AppendUvarint(batch, uint64(len(message))), message...)
}

func newInbox(socket, messageSize int) *inbox {
	return &inbox{socket: socket, buffer: make([]byte, 4*batchSize+messageSize)}
}

// deliver handles the whole messages, and reports whether handle wants more.
func (in *inbox) deliver(handle func([]byte) bool) bool {
	for {
		unread := in.buffer[in.start:in.end]
		size, prefix := binary.Uvarint(unread)
		if prefix <= 0 || size > uint64(len(unread)-prefix) {
			return true
		}
		in.start += prefix + int(size)
		if !handle(unread[prefix:][:size]) {
			return false
		}
	}
}

// room returns where to read to.
func (in *inbox) room() []byte {
	if in.start > 0 {
		in.start, in.end = 0, copy(in.buffer, in.buffer[in.start:in.end])
	}
	return in.buffer[in.end:]
}

// fill reads without waiting, and reports whether anything came.
func (in *inbox) fill() (bool, error) {
	n, err := unix.Read(in.socket, in.room())
	switch {
	case errors.Is(err, unix.EAGAIN):
		return false, nil
	case err != nil:
		return false, err
	case n == 0:
		return false, errors.New("the sender hung up")
	}
	in.end += n
	return true, nil
}

// inboxes is the receiving half of an endpoint on non-blocking sockets.
type inboxes struct {
	kind    workload.Kind
	all     []*inbox
	sockets []unix.PollFd
}

func (ins *inboxes) add(socket, messageSize int) {
	ins.all = append(ins.all, newInbox(socket, messageSize))
	ins.sockets = append(ins.sockets, unix.PollFd{Fd: int32(socket), Events: unix.POLLIN})
}

func (ins *inboxes) Receive(handle func([]byte) bool) error {
	for {
		busy := false
		for _, in := range ins.all {
			if !in.deliver(handle) {
				return nil
			}
			filled, err := in.fill()
			if err != nil {
				return err
			}
			busy = busy || filled
		}
		if !busy {
			idle(ins.kind, ins.sockets...)
		}
	}
}

// writeAll waits for room as long as it takes.
func writeAll(socket int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(socket, data)
		switch {
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLOUT}}, -1) // as in idle
		case err != nil:
			return err
		default:
			data = data[n:]
		}
	}
	return nil
}
