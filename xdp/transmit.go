package xdp

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/ring"
)

// kickPatience is how many calls in a row may send nothing before a Kick
// leaves the rest for later.
const kickPatience = 3

// sendBudget bounds how long one call keeps the garbage collector waiting.
const sendBudget = 64

// doubtfulKicks in a row whose every frame is dropped put the carrier in doubt.
const doubtfulKicks = 3

// Transmit queues a prefix of packets for the next Kick, and returns its
// length. It takes no reference: the caller must neither write nor queue a
// frame again until Complete has returned it. A driver may read a frame even
// after that, so one that was received into is never sent: that is a panic.
//
// Packets leave as they are, so the caller writes the VLAN tag, if any. One
// shorter than 60 bytes is padded with zeros, in its frame.
func (p *Port) Transmit(packets []ring.Packet) int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	// Without carrier a zero-copy driver may sit on frames, where the copy
	// modes drop them.
	if b := p.binding; b != nil && (b.mode != ZeroCopy || p.Carrier()) {
		return b.transmitter.transmit(packets)
	}
	for _, packet := range packets {
		p.umem.abandoned = append(p.umem.abandoned, packet.Frame)
	}
	p.abandoned.Add(uint64(len(packets)))
	return len(packets)
}

// Complete fills frames with queued frames that the NIC has finished with,
// sent or not, and returns their number.
//
// When the driver drops every frame, Complete holds them back until the carrier
// has been checked. So a caller that waits for each frame cannot take its own
// cut cable for a silent peer, however late rtnetlink reports it.
func (p *Port) Complete(frames []ring.Frame) int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	n := p.umem.takeAbandoned(frames)
	if b := p.binding; b != nil && !p.carrierInDoubt() {
		n += b.transmitter.complete(frames[n:])
	}
	return n
}

// Kick sends what is queued. It may be concurrent: if another goroutine is
// kicking, that one sends our frames too. What the driver has no room for
// stays queued, and the port's [Poller] tries again shortly.
func (p *Port) Kick() {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.binding == nil {
		return
	}
	t := &p.binding.transmitter
	if t.idle() && !p.backlogged.Load() {
		return
	}
	if t.kicks.Add(1) > 1 {
		return
	}
	for served := int32(1); served > 0; served = t.kicks.Add(-served) {
		before, droppedBefore := t.queued.consumer.Load(), p.sendErrors[unix.EBUSY].Load()
		p.setStuck(&p.backlogged, !t.flush(&p.sendErrors))
		p.noteKick(uint64(t.queued.consumer.Load()-before), p.sendErrors[unix.EBUSY].Load()-droppedBefore)
	}
}

// noteKick takes how many frames the driver took, and how many of those it
// dropped. Drops alone prove nothing, since a full queue causes them too.
func (p *Port) noteKick(taken, dropped uint64) {
	switch {
	case taken > dropped || !p.Carrier():
		if p.vainKicks.Load() != 0 {
			p.vainKicks.Store(0)
		}
	case dropped > 0 && p.vainKicks.Add(1) == doubtfulKicks:
		p.monitor.hurry()
	}
}

func (p *Port) carrierInDoubt() bool { return p.vainKicks.Load() >= doubtfulKicks }

type transmitter struct {
	socket      *socket
	umem        *umem
	zeroCopy    bool
	queued      sharedRing[unix.XDPDesc]
	completed   sharedRing[uint64]
	outstanding int          // descriptors queued and not yet seen complete
	kicks       atomic.Int32 // requests; whoever makes the first serves them all
	disowned    atomic.Bool  // the driver no longer knows the socket

	// These belong to the poller.
	retries        int
	completedSoFar uint32
}

// open takes the completion ring from the socket that owns the queue.
func (t *transmitter) open(s, owner *socket, m *umem, zeroCopy bool) (err error) {
	t.socket, t.umem, t.zeroCopy = s, m, zeroCopy
	if t.queued, err = s.transmitRing(transmitDepth); err != nil {
		return err
	}
	// A kernel without this option sends 32 frames a call, and flush loops.
	_ = unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_MAX_TX_SKB_BUDGET, sendBudget)
	t.completed, err = owner.completionRing(transmitDepth)
	return err
}

func (t *transmitter) transmit(packets []ring.Packet) int {
	chunksPerFrame := t.umem.frameSize / t.umem.chunkSize
	n := 0
	for ; n < len(packets) && t.outstanding+chunksPerFrame <= transmitDepth; n++ {
		t.enqueue(packets[n])
	}
	if n > 0 {
		t.queued.submit()
	}
	return n
}

func (t *transmitter) enqueue(packet ring.Packet) {
	m := t.umem
	m.pool.MustBeForSending(packet.Frame)
	// Slicing also keeps out descriptors that the kernel would never complete.
	bytes := m.pool.Buffer(packet.Frame)[packet.Offset:][:max(packet.Length, minFrameSize)]
	clear(bytes[packet.Length:])

	address := m.address(packet.Frame) + uint64(packet.Offset)
	for left := len(bytes); left > 0; {
		length := min(left, m.chunkSize-int(address)&(m.chunkSize-1))
		descriptor := unix.XDPDesc{Addr: address, Len: uint32(length)}
		if left -= length; left > 0 {
			descriptor.Options = unix.XDP_PKT_CONTD
		}
		*t.queued.next() = descriptor
		address += uint64(length)
		m.sending[packet.Frame]++
		t.outstanding++
	}
}

func (t *transmitter) complete(frames []ring.Frame) int {
	available := t.completed.available()
	if available == 0 {
		return 0
	}
	n := 0
	for ; available > 0 && n < len(frames); available-- {
		frame, _ := t.umem.locate(*t.completed.next())
		t.outstanding--
		if t.umem.sending[frame]--; t.umem.sending[frame] == 0 {
			frames[n] = frame
			n++
		}
	}
	t.completed.release()
	return n
}

// idle reports whether the kernel needs no more kicks. A zero-copy driver may
// need one to complete frames that it has already taken.
func (t *transmitter) idle() bool {
	if t.zeroCopy {
		return t.queued.producer.Load() == t.completed.producer.Load()
	}
	return t.queued.empty()
}

// countRetry returns how many there have been since a frame last completed.
func (t *transmitter) countRetry() int {
	if completed := t.completed.producer.Load(); completed != t.completedSoFar {
		t.completedSoFar, t.retries = completed, 0
	}
	t.retries++
	return t.retries
}

func (t *transmitter) send() unix.Errno {
	errno := t.socket.send()
	if errno == unix.ENXIO {
		t.disowned.Store(true)
	}
	return errno
}

// flush reports whether it left the transmitter idle.
func (t *transmitter) flush(failures *errnoCounts) bool {
	if t.zeroCopy {
		// The call only schedules the driver, so repeating it gains nothing.
		if !t.idle() && t.queued.needsWakeup() {
			failures.add(t.send())
		}
		return t.idle()
	}
	for fruitless := 0; !t.idle(); {
		if fruitless == kickPatience {
			return false
		}
		before := t.queued.consumer.Load()
		errno := t.send()
		progressed := t.queued.consumer.Load() != before
		if progressed {
			fruitless = 0
		} else {
			fruitless++
		}
		if errno != unix.EAGAIN || !progressed {
			failures.add(errno)
		}
		switch errno {
		case 0, unix.EINTR:
		case unix.EAGAIN, unix.ENOBUFS, unix.ENOMEM: // the frames are still queued
		case unix.EBUSY: // one frame was dropped and completed; the rest may pass
		default: // the interface is down or gone, which the monitor will find
			return false
		}
	}
	return true
}
