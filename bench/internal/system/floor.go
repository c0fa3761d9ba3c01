package system

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/bpf"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/xdp"
)

// floor is bare AF_XDP, with no protocol: the most that one sending core can
// carry. For throughput it sends full frames, and is credited with the messages
// that a protocol could have packed into them.
var floor = &System{
	Name:       "floor",
	Kinds:      []workload.Kind{workload.Throughput, workload.Latency, workload.RoundTrip},
	Unreliable: true,
	Substitute: func(size, mtu int) (int, float64) {
		const frameOverhead, messageOverhead = 48, 2
		return mtu - floorHeader, float64(mtu-frameOverhead) / float64(size+messageOverhead)
	},
	open: openFloor,
}

const (
	ethernetHeader = 14
	// floorHeader is two zero bytes, so that the XDP program sees no probe, and
	// the message's length.
	floorHeader = 4
	floorBatch  = 64
)

var floorGroup = [6]byte{0x03, 0, 0, 0, 0, 0x77}

type floorEndpoint struct {
	kind   workload.Kind
	port   *xdp.Port
	pool   *ring.Pool
	header []byte

	outgoing  []ring.Packet
	inFlight  int
	completed [floorBatch]ring.Frame
	arrivals  [floorBatch]ring.Packet
	unhandled []ring.Packet // of arrivals
}

func openFloor(job workload.Job) (workload.Endpoint, error) {
	port, err := xdp.Open(xdp.Config{Interface: job.Station().Interface})
	if err != nil {
		return nil, err
	}
	for !port.Carrier() { // attaching resets many NICs
		time.Sleep(10 * time.Millisecond)
	}
	to := floorGroup[:]
	if len(job.To()) == 1 {
		to = job.To()[0].MAC
	}
	header := binary.BigEndian.AppendUint16(slices.Concat(to, job.Station().MAC), bpf.DefaultEtherType)
	return &floorEndpoint{kind: job.Kind, port: port, pool: port.Pool(), header: header}, port.Join(floorGroup)
}

func (e *floorEndpoint) Send(message []byte) error {
	frame, ok := e.pool.Get()
	for !ok {
		e.transmit()
		frame, ok = e.pool.Get()
	}
	buffer := e.pool.Buffer(frame)
	payload := buffer[copy(buffer, e.header):]
	binary.BigEndian.PutUint32(payload, uint32(len(message)))
	copy(payload[floorHeader:][:workload.StampSize], message) // any bytes will do for the filler
	e.outgoing = append(e.outgoing, ring.Packet{Frame: frame, Length: uint16(ethernetHeader + floorHeader + len(message))})
	if len(e.outgoing) >= floorBatch {
		e.transmit()
	}
	return nil
}

func (e *floorEndpoint) Push() error {
	for len(e.outgoing) > 0 || e.inFlight > 0 {
		e.transmit()
	}
	return nil
}

func (e *floorEndpoint) transmit() {
	queued := e.port.Transmit(e.outgoing)
	e.outgoing = slices.Delete(e.outgoing, 0, queued)
	e.port.Kick()
	done := e.port.Complete(e.completed[:])
	for _, frame := range e.completed[:done] {
		e.pool.Release(frame)
	}
	e.inFlight += queued - done
}

func (e *floorEndpoint) Receive(handle func([]byte) bool) error {
	for {
		for len(e.unhandled) > 0 {
			packet := e.unhandled[0]
			e.unhandled = e.unhandled[1:]
			payload := e.pool.Bytes(packet)[ethernetHeader:]
			more := handle(payload[floorHeader:][:binary.BigEndian.Uint32(payload)])
			e.pool.Release(packet.Frame)
			if !more {
				return nil
			}
		}
		if e.unhandled = e.arrivals[:e.port.Receive(e.arrivals[:])]; len(e.unhandled) == 0 {
			idle(e.kind)
		}
	}
}
