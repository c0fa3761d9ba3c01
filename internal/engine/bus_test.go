package engine

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Bus is a network that is not Ethernet. Its slots have numbers from one, and a
// frame's last two bytes before its body are those of its receiver and its sender.
// Zero is every slot, groups included, and nothing echoes probes.
type Bus struct {
	Headroom int

	mu    sync.Mutex
	slots []*slot
	dead  bool
}

// Plug returns the plane of one more slot. It calls arrived for each frame.
func (b *Bus) Plug(settings *control.Settings, arrived func()) Plane {
	const frameSize = 1024
	b.mu.Lock()
	defer b.mu.Unlock()
	pool := ring.NewPool(make([]byte, settings.Frames()*frameSize), frameSize, settings.SendFrames())
	s := &slot{bus: b, number: byte(len(b.slots) + 1), pool: pool, arrived: arrived}
	b.slots = append(b.slots, s)
	return s
}

// Kill has the bus carry nothing more.
func (b *Bus) Kill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dead = true
}

type slot struct {
	bus       *Bus
	number    byte
	pool      *ring.Pool
	arrived   func()
	completed []ring.Frame
	inbox     [][]byte // under the bus's lock
}

// The number is in an endpoint's last byte, where no MAC would be.
const numberAt = len(control.Endpoint{}) - 1

func endpointOf(number byte) control.Endpoint { return control.Endpoint{numberAt: number} }

func (s *slot) Local() control.Endpoint                   { return endpointOf(s.number) }
func (s *slot) Name(e control.Endpoint) string            { return fmt.Sprint("slot ", e[numberAt]) }
func (s *slot) Group(wire.Addr, uint16) control.Endpoint  { return control.Endpoint{} }
func (s *slot) Join(control.Endpoint) error               { return nil }
func (s *slot) Leave(control.Endpoint) error              { return nil }
func (s *slot) Headroom() int                             { return s.bus.Headroom }
func (s *slot) Pool() *ring.Pool                          { return s.pool }
func (s *slot) MTU() int                                  { return 900 }
func (s *slot) Carrier() bool                             { return true }
func (s *slot) Kick()                                     {}
func (s *slot) AnswerProbes(_, _ uint32, _ time.Duration) {}

func (s *slot) Advertise(hello *wire.Hello, local control.Endpoint) {
	hello.MACs = append(hello.MACs, wire.MAC{local[numberAt]})
}

func (s *slot) Advertised(hello *wire.Hello, n int) control.Endpoint {
	return endpointOf(hello.MACs[min(n, len(hello.MACs)-1)][0])
}

func (s *slot) Wrap(frame []byte, to, from control.Endpoint) {
	copy(frame[s.Headroom()-2:], []byte{to[numberAt], from[numberAt]})
}

func (s *slot) Unwrap(frame []byte) (control.Endpoint, []byte, error) {
	return endpointOf(frame[s.Headroom()-1]), frame[s.Headroom():], nil
}

func (s *slot) Transmit(packets []ring.Packet) int {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	for _, packet := range packets {
		frame := s.pool.Bytes(packet)
		for _, other := range s.bus.slots {
			if to := frame[s.Headroom()-2]; !s.bus.dead && other != s && (to == 0 || to == other.number) {
				other.inbox = append(other.inbox, slices.Clone(frame))
				other.arrived()
			}
		}
		s.completed = append(s.completed, packet.Frame)
	}
	return len(packets)
}

func (s *slot) Complete(frames []ring.Frame) int {
	n := copy(frames, s.completed)
	s.completed = s.completed[n:]
	return n
}

func (s *slot) Readable() bool {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	return len(s.inbox) > 0
}

func (s *slot) Receive(packets []ring.Packet) int {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	n := min(len(packets), len(s.inbox), s.pool.FreeReceiving())
	for i, bytes := range s.inbox[:n] {
		frame, _ := s.pool.GetReceiving()
		packets[i] = ring.Packet{Frame: frame, Length: uint16(copy(s.pool.Buffer(frame), bytes))}
	}
	s.inbox = s.inbox[n:]
	return n
}
