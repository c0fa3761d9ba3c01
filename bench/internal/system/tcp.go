package system

import (
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

var (
	tcp    = &System{Name: "tcp", Kinds: messageKinds, Shapes: tcpShapes, BothCores: tcpUsesBothCores, open: openTCP}
	tcpTSO = &System{Name: "tcp-tso", Kinds: throughputOnly, Shapes: tcpShapes, BothCores: tcpUsesBothCores, Offload: true, open: openTCP}

	tcpShapes = []workload.Shape{workload.NetConn}
)

// Writing on two cores is faster, except on a fabric that drops.
func tcpUsesBothCores(job workload.Job) bool { return job.Kind == workload.Throughput && !job.Drops() }

// A tcpEndpoint has one connection for each station on the other side, and
// writes the same batches to all of them.
type tcpEndpoint struct {
	inboxes
	connections []int
	batch       []byte

	// With cores to spare, each connection has a goroutine that writes the
	// previous batch while the next one fills.
	previous []byte
	writers  []chan []byte
	written  chan error
}

func openTCP(job workload.Job) (workload.Endpoint, error) {
	if job.Shape == workload.NetConn {
		return openTCPConn(job)
	}
	connect := acceptTCP
	if job.Sends() {
		connect = dialTCP
	}
	connections, err := connect(job)
	if err != nil {
		return nil, err
	}
	e := &tcpEndpoint{kind: job.Kind, connections: connections}
	for _, socket := range connections {
		// Loss barely slows BBR. A kernel without it keeps its default.
		_ = unix.SetsockoptString(socket, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
		if err := errors.Join(unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), unix.SetNonblock(socket, true)); err != nil {
			return nil, err
		}
		e.add(socket, job.Size)
	}
	if job.Sends() && job.Kind == workload.Throughput && runtime.NumCPU() > 1 {
		e.startWriters()
	}
	return e, nil
}

func dialTCP(job workload.Job) ([]int, error) {
	var connections []int
	for receivers := job.Receivers(); len(connections) < len(receivers); {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err != nil {
			return nil, err
		}
		switch err := unix.Connect(socket, socketAddress(receivers[len(connections)].IP)); {
		case err == nil:
			connections = append(connections, socket)
		case errors.Is(err, unix.ECONNREFUSED): // it is still starting
			_ = unix.Close(socket)
			time.Sleep(5 * time.Millisecond)
		default:
			return nil, err
		}
	}
	return connections, nil
}

func acceptTCP(job workload.Job) ([]int, error) {
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(listener, socketAddress(job.Station().IP)),
		unix.Listen(listener, job.Senders),
	); err != nil {
		return nil, err
	}
	connections := make([]int, job.Senders)
	for i := range connections {
		if connections[i], _, err = unix.Accept(listener); err != nil {
			return nil, err
		}
	}
	return connections, nil
}

func (e *tcpEndpoint) startWriters() {
	e.written = make(chan error, len(e.connections))
	for _, socket := range e.connections {
		batches := make(chan []byte, 1)
		e.writers = append(e.writers, batches)
		e.written <- nil
		go func() {
			for batch := range batches {
				e.written <- writeAll(socket, batch)
			}
		}()
	}
}

func (e *tcpEndpoint) Send(message []byte) error {
	if e.batch = appendMessage(e.batch, message); len(e.batch) < batchSize {
		return nil
	}
	return e.Push()
}

func (e *tcpEndpoint) Push() error {
	if e.writers != nil {
		return e.handToWriters()
	}
	for _, socket := range e.connections {
		if err := writeAll(socket, e.batch); err != nil {
			return err
		}
	}
	e.batch = e.batch[:0]
	return nil
}

func (e *tcpEndpoint) handToWriters() error {
	for range e.writers {
		if err := <-e.written; err != nil {
			return err
		}
	}
	for _, writer := range e.writers {
		writer <- e.batch
	}
	e.batch, e.previous = e.previous[:0], e.batch
	return nil
}
