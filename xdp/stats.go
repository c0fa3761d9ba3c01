package xdp

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
)

// Stats counts what happened since the port was opened.
type Stats struct {
	Program bpf.Counters
	Sockets SocketStats

	// SendErrors counts failed sendto calls by the name of their errno. Each
	// EBUSY is a frame that the driver dropped; an EAGAIN loses nothing.
	SendErrors map[string]uint64
	// Abandoned counts frames completed unsent, with the interface down or gone.
	Abandoned uint64
	// Rebinds counts the times that the port has replaced its sockets.
	Rebinds uint64
}

// SocketStats sums XDP_STATISTICS over all queues.
type SocketStats struct {
	RxDropped     uint64 // no frame to receive into, or too long for one
	RxRingFull    uint64
	RxInvalid     uint64
	FillRingEmpty uint64
	TxInvalid     uint64
}

// Stats may be concurrent with any method.
func (p *Port) Stats() (Stats, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return Stats{}, os.ErrClosed
	}
	stats := Stats{
		Sockets:    p.pastSockets,
		SendErrors: p.sendErrors.byName(),
		Abandoned:  p.abandoned.Load(),
		Rebinds:    p.rebinds.Load(),
	}
	var err error
	if stats.Program, err = p.program.Counters(); err == nil && p.binding != nil {
		err = stats.Sockets.add(p.binding)
	}
	return stats, err
}

func (s *SocketStats) add(b *binding) error {
	for i := range b.receivers {
		s.RxDropped += b.receivers[i].oversized.Load()
	}
	for _, socket := range b.sockets {
		kernel, err := getOption[unix.XDPStatistics](socket.fd, unix.XDP_STATISTICS)
		if err != nil {
			return fmt.Errorf("read a socket's statistics: %w", err)
		}
		s.TxInvalid += kernel.Tx_invalid_descs
		// The sender reports the first queue's fill ring a second time.
		if socket != b.transmitter.socket {
			s.RxDropped += kernel.Rx_dropped
			s.RxRingFull += kernel.Rx_ring_full
			s.RxInvalid += kernel.Rx_invalid_descs
			s.FillRingEmpty += kernel.Rx_fill_ring_empty_descs
		}
	}
	return nil
}

// errnoCounts keeps in its last slot the kernel's internal codes, which drivers
// sometimes leak.
type errnoCounts [256]atomic.Uint64

func (c *errnoCounts) add(errno unix.Errno) {
	if errno != 0 {
		c[min(int(errno), len(c)-1)].Add(1)
	}
}

func (c *errnoCounts) byName() map[string]uint64 {
	counts := make(map[string]uint64)
	for errno := range c {
		if n := c[errno].Load(); n > 0 {
			counts[cmp.Or(unix.ErrnoName(unix.Errno(errno)), "other")] += n
		}
	}
	return counts
}
