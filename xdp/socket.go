package xdp

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel frees a queue some time after its last socket closes.
const (
	rebindPatience = 2 * time.Second
	rebindInterval = 5 * time.Millisecond
)

// A socket is an AF_XDP descriptor, and the mappings that also keep it alive.
type socket struct {
	fd       int
	layout   unix.XDPMmapOffsets
	mappings [][]byte
}

func openSocket() (*socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open an AF_XDP socket: %w", err)
	}
	s := &socket{fd: fd}
	if s.layout, err = getOption[unix.XDPMmapOffsets](fd, unix.XDP_MMAP_OFFSETS); err != nil {
		return nil, errors.Join(fmt.Errorf("read the layout of the rings: %w", err), s.close())
	}
	return s, nil
}

func (s *socket) register(m *umem) error {
	err := registerUMEM(s.fd, m.memory, m.chunkSize)
	if errors.Is(err, unix.ENOBUFS) {
		return fmt.Errorf("%w to lock %d MiB of frames: raise `ulimit -l` (LimitMEMLOCK in systemd), or grant CAP_IPC_LOCK",
			ErrPrivilege, len(m.memory)>>20+1)
	}
	if err != nil {
		return fmt.Errorf("register the frames: %w", err)
	}
	return nil
}

func (s *socket) receiveRing(size int) (sharedRing[unix.XDPDesc], error) {
	return newRing[unix.XDPDesc](s, unix.XDP_RX_RING, unix.XDP_PGOFF_RX_RING, s.layout.Rx, size)
}

func (s *socket) transmitRing(size int) (sharedRing[unix.XDPDesc], error) {
	return newRing[unix.XDPDesc](s, unix.XDP_TX_RING, unix.XDP_PGOFF_TX_RING, s.layout.Tx, size)
}

func (s *socket) fillRing(size int) (sharedRing[uint64], error) {
	return newRing[uint64](s, unix.XDP_UMEM_FILL_RING, unix.XDP_UMEM_PGOFF_FILL_RING, s.layout.Fr, size)
}

func (s *socket) completionRing(size int) (sharedRing[uint64], error) {
	return newRing[uint64](s, unix.XDP_UMEM_COMPLETION_RING, unix.XDP_UMEM_PGOFF_COMPLETION_RING, s.layout.Cr, size)
}

func (s *socket) bind(address *unix.SockaddrXDP) error {
	for deadline := time.Now().Add(rebindPatience); ; time.Sleep(rebindInterval) {
		switch err := unix.Bind(s.fd, address); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EBUSY):
			return fmt.Errorf("bind to queue %d: %w", address.QueueID, err)
		case time.Now().After(deadline):
			return fmt.Errorf("%w: another AF_XDP socket holds queue %d; stop its process", ErrBusy, address.QueueID)
		}
	}
}

// send has the kernel work on the transmit ring. In the copy modes that runs the
// driver, for at most sendBudget frames and without waiting for room. So the
// scheduler is not told: it would take the processor away at each call, and keep
// its monitor thread waking to do so. The call can still sleep while the kernel
// reclaims memory, and a collection then waits for it.
func (s *socket) send() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// wakeReceiver restarts a driver that ran out of frames. If that fails, the
// driver still asks for it the next time.
func (s *socket) wakeReceiver() {
	_, _, _ = unix.Syscall6(unix.SYS_RECVFROM, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}

func (s *socket) close() error {
	var err error
	for _, memory := range s.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	return errors.Join(err, unix.Close(s.fd))
}
