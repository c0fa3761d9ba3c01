// Package ring holds the memory that messages travel through: the frame pool,
// and the single-producer, single-consumer rings between an application and
// the engine.
package ring

import "slices"

// A Frame names one buffer of a [Pool].
type Frame uint32

// A Packet is the bytes of one frame within its buffer.
type Packet struct {
	Frame  Frame
	Offset uint16
	Length uint16
}

// A Pool cuts one block of memory into reference-counted frames. It is not
// safe for concurrent use.
//
// Each frame is for sending or for receiving, for good. Received frames are
// decrypted in place, and some drivers complete a frame before the device has
// read it: one that was used for both could leave as somebody's plaintext.
type Pool struct {
	memory    []byte
	frameSize int
	states    []frameState

	firstReceiving     Frame
	sending, receiving stack // of those that are free
}

type frameState struct {
	references uint32
	lent       bool
}

// A stack gives out the warmest frame first.
type stack []Frame

func newStack(first, end Frame) stack {
	s := make(stack, end-first)
	for i := range s {
		s[i] = end - 1 - Frame(i)
	}
	return s
}

// NewPool returns a pool of all the whole frames in memory. The first so many
// are for sending, and the rest for receiving.
func NewPool(memory []byte, frameSize, sending int) *Pool {
	count := len(memory) / frameSize
	return &Pool{
		memory: memory, frameSize: frameSize, states: make([]frameState, count), firstReceiving: Frame(sending),
		sending: newStack(0, Frame(sending)), receiving: newStack(Frame(sending), Frame(count)),
	}
}

// FrameSize returns the size of each buffer.
func (p *Pool) FrameSize() int { return p.frameSize }

// Size returns the number of frames.
func (p *Pool) Size() int { return len(p.states) }

// Free returns the number of frames for sending that nothing refers to.
func (p *Pool) Free() int { return len(p.sending) }

// FreeReceiving is the same for receiving.
func (p *Pool) FreeReceiving() int { return len(p.receiving) }

// Get takes a free frame to send from, with one reference. It must never hold
// plaintext, not even for a moment.
func (p *Pool) Get() (Frame, bool) { return p.take(&p.sending) }

// GetReceiving takes a free frame to receive into, with one reference.
func (p *Pool) GetReceiving() (Frame, bool) { return p.take(&p.receiving) }

func (p *Pool) take(free *stack) (Frame, bool) {
	last := len(*free) - 1
	if last < 0 {
		return 0, false
	}
	f := (*free)[last]
	*free = (*free)[:last]
	p.states[f].references = 1
	return f, true
}

// Hold adds a reference to a frame that already has one.
func (p *Pool) Hold(f Frame) { p.inUse(f).references++ }

// Release drops a reference. The last one frees the frame.
func (p *Pool) Release(f Frame) {
	state := p.inUse(f)
	switch state.references--; {
	case state.references > 0:
	case f < p.firstReceiving:
		p.sending = append(p.sending, f)
	default:
		p.receiving = append(p.receiving, f)
	}
}

// Lend adds a reference on behalf of a NIC that will transmit the frame. Until
// [Pool.Return] the NIC may read it at any time, so it must be neither written
// nor lent again.
func (p *Pool) Lend(f Frame) {
	p.MustBeForSending(f)
	state := p.inUse(f)
	if state.lent {
		panic("ring: frame lent twice")
	}
	state.lent = true
	state.references++
}

// MustBeForSending panics if the frame is for receiving.
func (p *Pool) MustBeForSending(f Frame) {
	if f >= p.firstReceiving {
		panic("ring: transmission of a frame that is for receiving")
	}
}

// Return ends a loan. If that frees the frame, others are given out first: a device that has
// yet to read it would otherwise lose the first of any two frames sent close together, every time.
func (p *Pool) Return(f Frame) {
	const others = 16
	p.states[f].lent = false
	if p.Release(f); p.states[f].references == 0 {
		last := len(p.sending) - 1
		p.sending = slices.Insert(p.sending[:last], max(last-others, 0), f)
	}
}

// Lent reports whether a NIC may still read the frame.
func (p *Pool) Lent(f Frame) bool { return p.states[f].lent }

// Buffer returns all of a frame's memory.
func (p *Pool) Buffer(f Frame) []byte {
	start := int(f) * p.frameSize
	return p.memory[start : start+p.frameSize : start+p.frameSize]
}

// Bytes returns a packet's bytes.
func (p *Pool) Bytes(packet Packet) []byte {
	return p.Buffer(packet.Frame)[packet.Offset:][:packet.Length]
}

func (p *Pool) inUse(f Frame) *frameState {
	state := &p.states[f]
	if state.references == 0 {
		panic("ring: use of a free frame")
	}
	return state
}

// Warm starts to bring a packet into this core's cache, to be written in place.
// Another core, or the NIC, has touched it last, and waiting for each line in turn
// would take as long as decrypting it.
func (p *Pool) Warm(packet Packet) { prefetch(p.Bytes(packet)) }

// WarmNext does the same for the first bytes of the frame that Get will return next.
func (p *Pool) WarmNext(length int) {
	if n := len(p.sending); n > 0 {
		prefetch(p.Buffer(p.sending[n-1])[:length])
	}
}
