package engine

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Plane is one of a node's networks: a device, and the way in which frames are
// addressed there. The engine only stores and compares its endpoints.
type Plane interface {
	Device

	// Local returns this processor's endpoint. It is cheap, and may change.
	Local() control.Endpoint
	// Name writes an endpoint for people.
	Name(control.Endpoint) string
	// Advertise adds this processor's endpoint to a hello. Advertised returns the
	// one that a hello gives for its sender's nth plane, or else for its last.
	Advertise(hello *wire.Hello, local control.Endpoint)
	Advertised(hello *wire.Hello, n int) control.Endpoint

	// Group returns the endpoint of a group's members. What is sent there, or to
	// everyone, arrives from Join until as many calls to Leave.
	Group(sender wire.Addr, id uint16) control.Endpoint
	Join(group control.Endpoint) error
	Leave(group control.Endpoint) error

	// Headroom is how many bytes come before the body of a frame that is to be
	// sent. It never changes, and Wrap fills them in.
	Headroom() int
	Wrap(frame []byte, to, from control.Endpoint)
	// Unwrap finds the body of a frame that has arrived.
	Unwrap(frame []byte) (from control.Endpoint, body []byte, err error)
}

// A Device is a NIC, or what stands for one, with its own frames. Calls never
// block, and only those that say so may be concurrent with others.
type Device interface {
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

	// AnswerProbes has the NIC echo liveness probes for the processor at
	// addr, until the given reading of the monotonic clock.
	AnswerProbes(addr, token uint32, until time.Duration)

	// MTU, the longest body, and Carrier are cheap, and may change.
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
