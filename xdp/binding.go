package xdp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Most NICs put every frame that is not IP on the first queue.
const (
	firstQueueDepth = 2048
	otherQueueDepth = 512
	transmitDepth   = 2048
)

// queueDepth returns how many frames a queue wants to receive into. In zero-copy
// mode the driver first fills the NIC's own ring from them.
func queueDepth(iface Interface, mode Mode, queue int) int {
	depth := otherQueueDepth
	if queue == 0 {
		depth = firstQueueDepth
	}
	if mode == ZeroCopy {
		depth += iface.Ring
	}
	return depth
}

func totalDepth(iface Interface, mode Mode) int {
	return queueDepth(iface, mode, 0) + (iface.Queues-1)*queueDepth(iface, mode, 1)
}

// A binding is the sockets that tie a umem to an interface while it is up: one
// for each receive queue, and one that transmits on the first queue.
//
// Transmitting has a socket of its own because polling a socket also sends
// from it. A sleeper would wait there for every Kick in progress.
type binding struct {
	mode        Mode
	sockets     []*socket
	receivers   []receiver
	transmitter transmitter
	turn        int // the receiver to ask first
}

// bind never touches the pool: the fill rings start with the frames that the
// umem already holds for receiving.
func bind(m *umem, iface Interface, mode Mode) (*binding, error) {
	b := &binding{mode: mode, receivers: make([]receiver, iface.Queues)}
	if err := b.open(m, iface); err != nil {
		return nil, errors.Join(explainBind(err, m, mode), b.close())
	}
	return b, nil
}

func explainBind(err error, m *umem, mode Mode) error {
	switch {
	case mode == ZeroCopy && isAny(err, unix.EOPNOTSUPP, unix.EINVAL, unix.ENXIO, unix.ENOMEM):
		return fmt.Errorf("zero-copy mode is %w by this driver at this MTU: choose mode auto (%w)", ErrUnsupported, err)
	case m.multiBuffer() && errors.Is(err, unix.EINVAL):
		return fmt.Errorf("an MTU above %d is %w before Linux 6.6: lower it (%w)", largeChunk-frameOverhead, ErrUnsupported, err)
	}
	return err
}

func (b *binding) open(m *umem, iface Interface) error {
	// The kernel closes a dead process's descriptors from the highest down,
	// and each socket takes milliseconds. So the receivers, whose closing
	// silences the echoes, come last.
	for range 1 + iface.Queues {
		s, err := openSocket()
		if err != nil {
			return err
		}
		b.sockets = append(b.sockets, s)
	}
	sender, owner := b.sockets[0], b.sockets[1]
	if err := owner.register(m); err != nil {
		return err
	}

	frames := m.receivingFrames()
	for queue := range b.receivers {
		// An interface that came back with more queues shares the same reserve.
		depth := queueDepth(iface, b.mode, queue)
		quota := min(depth, depth*m.reserve/totalDepth(iface, b.mode))
		r := &b.receivers[queue]
		if err := r.open(b.sockets[1+queue], m, quota); err != nil {
			return err
		}
		// Some drivers stop for good if they find the fill ring empty at first.
		frames = r.prime(frames)
	}
	if err := b.transmitter.open(sender, owner, m, b.mode == ZeroCopy); err != nil {
		return err
	}
	// The kernel wants a completion ring for each queue, even if none sends.
	for _, s := range b.sockets[2:] {
		if _, err := s.completionRing(1); err != nil {
			return err
		}
	}
	return b.bindSockets(m, uint32(iface.Index))
}

func (b *binding) bindSockets(m *umem, ifindex uint32) error {
	// With neither flag the kernel would choose, and not say so.
	flags := uint16(unix.XDP_USE_NEED_WAKEUP | unix.XDP_COPY)
	if b.mode == ZeroCopy {
		flags = unix.XDP_USE_NEED_WAKEUP | unix.XDP_ZEROCOPY
	}
	if m.multiBuffer() {
		flags |= unix.XDP_USE_SG
	}
	owner := b.receivers[0].socket
	if err := owner.bind(&unix.SockaddrXDP{Flags: flags, Ifindex: ifindex}); err != nil {
		return err
	}

	shared := unix.SockaddrXDP{Flags: unix.XDP_SHARED_UMEM, Ifindex: ifindex, SharedUmemFD: uint32(owner.fd)}
	if err := b.transmitter.socket.bind(&shared); err != nil {
		return err
	}
	for queue := 1; queue < len(b.receivers); queue++ {
		shared.QueueID = uint32(queue)
		if err := b.receivers[queue].socket.bind(&shared); err != nil {
			return err
		}
	}
	if b.mode == ZeroCopy {
		return b.confirmZeroCopy()
	}
	return nil
}

// confirmZeroCopy catches drivers that accept the bind and then never send.
func (b *binding) confirmZeroCopy() error {
	s := b.transmitter.socket
	options, err := getOption[uint32](s.fd, unix.XDP_OPTIONS)
	if err != nil {
		return err
	}
	if options&unix.XDP_OPTIONS_ZEROCOPY == 0 {
		return unix.EOPNOTSUPP
	}
	if errno := s.send(); isAny(errno, unix.EOPNOTSUPP, unix.EINVAL, unix.ENXIO) {
		return errno
	}
	return nil
}

// severed reports, once, that the kernel unbound the sockets because their
// interface left the namespace.
func (b *binding) severed() bool {
	pending, err := unix.GetsockoptInt(b.receivers[0].socket.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return err != nil || pending != 0
}

func (b *binding) close() error {
	var err error
	for _, s := range b.sockets {
		err = errors.Join(err, s.close())
	}
	return err
}
