// Package ring holds the memory that messages travel through: the frame pool,
// and the single-producer, single-consumer rings between an application and
// the engine.
package ring

// A Frame names one buffer of a [Pool].
type Frame uint32

// A Packet is the bytes of one Ethernet frame within its buffer.
type Packet struct {
	Frame  Frame
	Offset uint16
	Length uint16
}

// A Pool cuts one block of memory into reference-counted frames. It is not
// safe for concurrent use.
type Pool struct {
	memory    []byte
	frameSize int
	free      []Frame // a stack, so that the next frame is the warmest
	states    []frameState
}

type frameState struct {
	references uint32
	lent       bool
}

// NewPool returns a pool of all the whole frames in memory.
func NewPool(memory []byte, frameSize int) *Pool {
	count := len(memory) / frameSize
	p := &Pool{memory: memory, frameSize: frameSize, free: make([]Frame, count), states: make([]frameState, count)}
	for i := range p.free {
		p.free[i] = Frame(count - 1 - i)
	}
	return p
}

// FrameSize returns the size of each buffer.
func (p *Pool) FrameSize() int { return p.frameSize }

// Size returns the number of frames.
func (p *Pool) Size() int { return len(p.states) }

// Free returns the number of frames that nothing refers to.
func (p *Pool) Free() int { return len(p.free) }

// Get takes a free frame, with one reference.
func (p *Pool) Get() (Frame, bool) {
	if len(p.free) == 0 {
		return 0, false
	}
	f := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.states[f].references = 1
	return f, true
}

// Hold adds a reference to a frame that already has one.
func (p *Pool) Hold(f Frame) { p.inUse(f).references++ }

// Release drops a reference. The last one frees the frame.
func (p *Pool) Release(f Frame) {
	state := p.inUse(f)
	state.references--
	if state.references == 0 {
		p.free = append(p.free, f)
	}
}

// Lend adds a reference on behalf of a NIC that will transmit the frame. Until
// [Pool.Return] the NIC may read it at any time, so it must be neither written
// nor lent again.
func (p *Pool) Lend(f Frame) {
	state := p.inUse(f)
	if state.lent {
		panic("ring: frame lent twice")
	}
	state.lent = true
	state.references++
}

// Return ends a loan.
func (p *Pool) Return(f Frame) {
	p.states[f].lent = false
	p.Release(f)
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
	if n := len(p.free); n > 0 {
		prefetch(p.Buffer(p.free[n-1])[:length])
	}
}
