package testenv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
)

// socketBytes is how much a capture holds unread, and an injection unsent.
const socketBytes = 64 << 20

// A Capture records the frames that reach one end of a cable. The kernel strips their VLAN tags.
type Capture struct {
	socket *os.File
	fd     int // the socket's
	buffer [1 << 16]byte
}

// Departures starts to record what the card sends on a cable, before any fault.
func Departures(cable *lab.Cable) (*Capture, error) { return capture(cable.AtSwitch) }

// Arrivals starts to record what reaches the card's kernel on a cable.
func Arrivals(cable *lab.Cable) (*Capture, error) { return capture(cable.AtCard) }

func capture(at cableEnd) (*Capture, error) {
	fd, err := packetSocket(at, unix.SOCK_NONBLOCK, listen)
	if err != nil {
		return nil, fmt.Errorf("capture: %w", err)
	}
	return &Capture{socket: os.NewFile(uintptr(fd), "capture"), fd: fd}, nil
}

// Next returns the next frame, or [os.ErrDeadlineExceeded] if there is none and
// none comes in time.
func (c *Capture) Next(timeout time.Duration) ([]byte, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	n, err := c.socket.Read(c.buffer[:])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// Go does not even look for a frame if the reader was held up past the deadline.
		if n, err = unix.Read(c.fd, c.buffer[:]); errors.Is(err, unix.EAGAIN) {
			err = os.ErrDeadlineExceeded
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.Clone(c.buffer[:n]), nil
}

// UntilQuiet returns the frames so far, and those that come before a silence so long.
func (c *Capture) UntilQuiet(silence time.Duration) (frames [][]byte, err error) {
	for {
		frame, err := c.Next(silence)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return frames, nil
		} else if err != nil {
			return nil, err
		}
		frames = append(frames, frame)
	}
}

// Close ends the capture.
func (c *Capture) Close() error { return c.socket.Close() }

// A cableEnd is [lab.Cable.AtCard] or [lab.Cable.AtSwitch].
type cableEnd func(func(index int) error) error

// packetSocket returns a raw socket that bind has tied to one end of a cable.
func packetSocket(at cableEnd, flags int, bind func(fd, index int) error) (fd int, err error) {
	err = at(func(index int) error {
		if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|flags, 0); err != nil {
			return err
		}
		if err := bind(fd, index); err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		return nil
	})
	return fd, err
}

// listen binds a packet socket to the frames that arrive at an interface.
func listen(fd, index int) error {
	// A frame on a slow uplink arrives twice, the second time with a mark.
	const loadMark = 0xfffff000 + 20 // SKF_AD_OFF + SKF_AD_MARK
	firstArrivals := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: loadMark},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 0, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
	filter := &unix.SockFprog{Len: uint16(len(firstArrivals)), Filter: &firstArrivals[0]}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	return errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBytes),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: index}),
	)
}
