package testenv

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
)

// Inject sends whole Ethernet frames from the card's end of a cable.
func Inject(cable *lab.Cable, frames ...[]byte) error {
	_, err := Flood(cable, frames, func(int) bool { return false })
	return err
}

// Flood injects the frames again and again, as fast as the calling thread can.
// After each pass it tells more how many it has sent, and ends if that says no.
func Flood(cable *lab.Cable, frames [][]byte, more func(sent int) bool) (sent int, err error) {
	fd, err := packetSocket(cable.AtCard, 0, bindToSend)
	if err != nil {
		return 0, fmt.Errorf("inject: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()
	for all := newBatch(frames); ; {
		if err := all.send(fd); err != nil {
			return sent, fmt.Errorf("inject: %w", err)
		}
		if sent += len(frames); !more(sent) {
			return sent, nil
		}
	}
}

func bindToSend(fd, index int) error {
	return errors.Join(
		// Frames in a port's queue still count against their socket.
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBytes),
		unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: index}),
	)
}
