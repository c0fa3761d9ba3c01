package engine

import (
	"time"

	"github.com/midplane-net/midplane/ring"
)

// A NIC is one network interface with its own frames. Calls never block, and
// only those that say so may be concurrent with others.
type NIC interface {
	// Pool returns the memory that the NIC receives into and transmits from.
	Pool() *ring.Pool

	// Receive fills packets with frames that have arrived, and returns their
	// number. The caller owns one reference to each. The NIC takes free
	// frames from the pool to replace them.
	Receive(packets []ring.Packet) int
	// Transmit queues a prefix of packets, and returns its length. It takes
	// no reference: the caller keeps each frame intact until it completes.
	Transmit(packets []ring.Packet) int
	// Complete fills frames with queued frames that the NIC has finished
	// with, sent or not, and returns their number.
	Complete(frames []ring.Frame) int

	// Kick makes the NIC send what is queued. It may be concurrent.
	Kick()
	// Readable reports whether Receive has anything. It may be concurrent.
	Readable() bool

	// Join and Leave open and close the filters for a multicast address.
	Join(group [6]byte) error
	Leave(group [6]byte) error

	// AnswerProbes has the NIC echo liveness probes for the processor at
	// addr, until the given reading of the monotonic clock.
	AnswerProbes(addr, token uint32, until time.Duration)

	// MAC, MTU and Carrier are cheap, and may change while the NIC is open.
	MAC() [6]byte
	MTU() int
	Carrier() bool
}

// A Sleeper parks the one goroutine that turns the engine when no caller does.
type Sleeper interface {
	// Sleep returns on Wake, on the alarm, on a change of carrier or, if
	// onFrames is set, once a NIC is readable. It may return early.
	Sleep(onFrames bool)
	// SetAlarm replaces the alarm. It may be concurrent with Sleep.
	SetAlarm(after time.Duration)
	// Wake ends the current or the next Sleep. It may be concurrent.
	Wake()
}
