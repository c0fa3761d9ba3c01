package xdp

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/ring"
)

const (
	maxMTU       = 9000
	minFrameSize = 60 // without the checksum

	// frameOverhead is what a frame holds besides the MTU: the kernel's
	// headroom, an Ethernet header and a VLAN tag.
	frameOverhead = unix.XDP_PACKET_HEADROOM + 14 + 4

	smallChunk = 2048
	largeChunk = 4096 // the most that every architecture allows
)

// A umem is the port's memory, and the record of which frames the kernel has.
// It outlives the sockets, so the record says what to recover from them.
//
// The kernel deals in chunks. A frame is one chunk or, for a large MTU,
// several in a row.
type umem struct {
	memory    []byte
	layout    layout
	pool      *ring.Pool
	chunkSize int
	frameSize int

	reserve   int          // the most frames that may be receiving
	receiving []bool       // by frame: we hold its reference, to receive into it
	sending   []uint8      // by frame: its descriptors that have yet to complete
	abandoned []ring.Frame // given to Transmit, never to be sent, and awaiting Complete
}

// newUMEM makes room for the frames that the caller sends from, those that it
// has received and holds, and a reserve to receive into.
func newUMEM(sending, held, reserve, mtu int, mode Mode) (*umem, error) {
	needed := min(mtu, maxMTU) + frameOverhead
	chunkSize := largeChunk
	if needed <= smallChunk && mode != ZeroCopy {
		chunkSize = smallChunk
	}
	frameSize := (needed + chunkSize - 1) / chunkSize * chunkSize
	frames := sending + held + reserve

	layout := layout{size: frames * frameSize, sending: sending * frameSize}
	memory, err := mapMemory(layout)
	if err != nil {
		return nil, fmt.Errorf("allocate %d frames of %d bytes: %w", frames, frameSize, err)
	}
	// All of it will be resident anyway, so huge pages, if any, cost nothing.
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)

	m := &umem{
		memory:    memory,
		pool:      ring.NewPool(memory, frameSize, sending),
		layout:    layout,
		chunkSize: chunkSize,
		frameSize: frameSize,
		reserve:   reserve,
		receiving: make([]bool, frames),
		sending:   make([]uint8, sending),
		abandoned: make([]ring.Frame, 0, sending),
	}
	for range reserve {
		frame, _ := m.pool.GetReceiving()
		m.receiving[frame] = true
	}
	return m, nil
}

// mtu returns the largest MTU that a frame has room for.
func (m *umem) mtu() int { return min(m.frameSize-frameOverhead, maxMTU) }

func (m *umem) multiBuffer() bool { return m.frameSize > m.chunkSize }

func (m *umem) address(frame ring.Frame) uint64 { return uint64(frame) * uint64(m.frameSize) }

func (m *umem) locate(address uint64) (frame ring.Frame, offset uint16) {
	return ring.Frame(address / uint64(m.frameSize)), uint16(address % uint64(m.frameSize))
}

// receivingFrames lists the frames that new sockets may start with.
func (m *umem) receivingFrames() []ring.Frame {
	frames := make([]ring.Frame, 0, m.reserve)
	for frame, receiving := range m.receiving {
		if receiving {
			frames = append(frames, ring.Frame(frame))
		}
	}
	return frames
}

// abandonSending completes the frames that closed sockets took with them, and
// returns their number.
func (m *umem) abandonSending() int {
	before := len(m.abandoned)
	for frame, descriptors := range m.sending {
		if descriptors > 0 {
			m.abandoned = append(m.abandoned, ring.Frame(frame))
		}
	}
	clear(m.sending)
	return len(m.abandoned) - before
}

func (m *umem) takeAbandoned(frames []ring.Frame) int {
	rest := max(len(m.abandoned)-len(frames), 0)
	n := copy(frames, m.abandoned[rest:])
	m.abandoned = m.abandoned[:rest]
	return n
}

func (m *umem) close() error { return retireMemory(m.memory, m.layout) }
