package xdp

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Counters says by name what has happened since the port was opened. It may be
// concurrent with any method.
func (p *Port) Counters() (map[string]uint64, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return nil, os.ErrClosed
	}
	counters, err := p.program.Counters()
	sockets := p.pastSockets
	if err == nil && p.binding != nil {
		err = p.binding.addStatistics(&sockets)
	}
	if err != nil {
		return nil, err
	}
	counters["rx_dropped"] = sockets.Rx_dropped // no frame to receive into, or too long for one
	counters["rx_ring_full"] = sockets.Rx_ring_full
	counters["rx_invalid"] = sockets.Rx_invalid_descs
	counters["rx_fill_ring_empty"] = sockets.Rx_fill_ring_empty_descs
	counters["tx_invalid"] = sockets.Tx_invalid_descs
	counters["tx_abandoned"] = p.abandoned.Load() // completed unsent, with the interface down or gone
	counters["rebinds"] = p.rebinds.Load()        // the port has replaced its sockets
	// Each tx_ebusy is a frame that the driver dropped; a tx_eagain loses nothing.
	for errno := range p.sendErrors {
		if n := p.sendErrors[errno].Load(); n > 0 {
			counters["tx_"+strings.ToLower(cmp.Or(unix.ErrnoName(unix.Errno(errno)), "other"))] += n
		}
	}
	return counters, nil
}

func (b *binding) addStatistics(sum *unix.XDPStatistics) error {
	for i := range b.receivers {
		sum.Rx_dropped += b.receivers[i].oversized.Load()
	}
	for _, socket := range b.sockets {
		kernel, err := getOption[unix.XDPStatistics](socket.fd, unix.XDP_STATISTICS)
		if err != nil {
			return fmt.Errorf("read a socket's statistics: %w", err)
		}
		sum.Tx_invalid_descs += kernel.Tx_invalid_descs
		// The sender reports the first queue's fill ring a second time.
		if socket != b.transmitter.socket {
			sum.Rx_dropped += kernel.Rx_dropped
			sum.Rx_ring_full += kernel.Rx_ring_full
			sum.Rx_invalid_descs += kernel.Rx_invalid_descs
			sum.Rx_fill_ring_empty_descs += kernel.Rx_fill_ring_empty_descs
		}
	}
	return nil
}

// errnoCounts counts failed calls to send. It keeps in its last slot the kernel's
// internal codes, which drivers sometimes leak.
type errnoCounts [256]atomic.Uint64

func (c *errnoCounts) add(errno unix.Errno) {
	if errno != 0 {
		c[min(int(errno), len(c)-1)].Add(1)
	}
}
