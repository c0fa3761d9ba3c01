package lab

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Inject sends whole Ethernet frames from the card's end of the cable.
func (c *Cable) Inject(frames ...[]byte) error {
	_, err := c.Flood(frames, func(int) bool { return false })
	return err
}

// Flood injects the frames again and again, as fast as the calling thread can.
// After each pass it tells more how many it has sent, and ends if that says no.
func (c *Cable) Flood(frames [][]byte, more func(sent int) bool) (sent int, err error) {
	var fd int
	if err := c.change("inject", func() (err error) {
		fd, err = c.sendingSocket()
		return err
	}); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()
	for all := newBatch(frames); ; {
		if err := all.send(fd); err != nil {
			return sent, fmt.Errorf("lab: card %d, %s: inject: %w", c.card.index, c.Interface(), err)
		}
		if sent += len(frames); !more(sent) {
			return sent, nil
		}
	}
}

func (c *Cable) sendingSocket() (int, error) {
	link, err := c.card.namespace.LinkByName(c.Interface())
	if err != nil {
		return 0, err
	}
	fd, err := c.card.namespace.packetSocket(0)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(
		// Frames in a port's queue still count against their socket.
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBytes),
		unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}),
	); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}
