// Package xdp moves Ethernet frames of one EtherType through AF_XDP sockets.
// It knows nothing of what they carry.
//
// A [Port] owns a pool of frames for as long as it is open. Beneath that, its
// program and sockets follow the interface: when it goes down and up, or is
// deleted and made again, the port attaches again by itself.
package xdp

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/bpf"
	"github.com/midplane-net/midplane/ring"
)

const (
	defaultFrames = 4096
	maxFrames     = 1 << 22
)

// Config describes a port. Only Interface is required.
type Config struct {
	Interface string
	// EtherType defaults to [bpf.DefaultEtherType].
	EtherType uint16
	// VLAN, unless zero, leaves frames tagged for other VLANs to the kernel,
	// and keeps the echoes of probes on this one.
	VLAN uint16
	Mode Mode
	// Frames is how many frames there are to send from, by default 4096.
	Frames int
	// ReceiveFrames is how many received frames the caller may hold at once
	// without taking from those that the port keeps to receive into.
	ReceiveFrames int
	// PinRoot is where [Load] pins programs, by default [DefaultPinRoot].
	PinRoot string
	// OnError, if set, is told each time that [Port.Err] becomes another error.
	// It may be called from any goroutine, and must not block.
	OnError func(error)
}

func (c Config) newProgram() (*bpf.Program, error) {
	if c.Mode > ZeroCopy {
		return nil, fmt.Errorf("unknown XDP mode %d", uint32(c.Mode))
	}
	return bpf.New(bpf.Config{EtherType: c.EtherType, VLAN: c.VLAN})
}

// A Port is an open network interface. Receive, Transmit and Complete share
// the pool, so calls to them must not overlap. Any other method may be called
// at any time before Close.
type Port struct {
	config  Config
	program *bpf.Program
	filters *filters
	umem    *umem
	monitor *monitor

	// Every user of the rings holds mu for reading. The monitor takes it for
	// writing, briefly, to change the fields below or the umem's records.
	mu          sync.RWMutex
	binding     *binding // nil while the interface is down or gone
	pastSockets unix.XDPStatistics
	closed      bool

	status atomic.Pointer[status]
	poller atomic.Pointer[Poller]

	// No descriptor signals the end of these, so the poller keeps checking.
	backlogged atomic.Bool // Kick left frames queued
	starved    atomic.Bool // a queue has no frame to receive into

	vainKicks  atomic.Int32 // in a row, since the monitor last checked the carrier for them
	sendErrors errnoCounts
	abandoned  atomic.Uint64
	rebinds    atomic.Uint64
}

// status is what the monitor last found.
type status struct {
	mac     [6]byte
	mtu     int
	mode    Mode
	carrier bool
	err     error
}

// Open opens an interface in the calling thread's network namespace, and stays
// with that namespace. The interface need not be up.
func Open(config Config) (*Port, error) {
	if config.Frames == 0 {
		config.Frames = defaultFrames
	}
	for _, frames := range []int{config.Frames, config.ReceiveFrames} {
		if frames < 0 || frames > maxFrames {
			return nil, fmt.Errorf("open %s: %d frames: choose 1 to %d", config.Interface, frames, maxFrames)
		}
	}
	p := &Port{config: config}
	if err := p.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", config.Interface, explain(err)), p.Close())
	}
	return p, nil
}

func (p *Port) open() (err error) {
	if p.monitor, err = openMonitor(p); err != nil {
		return err
	}
	iface, err := p.monitor.routes.lookup(p.config.Interface)
	if err != nil {
		return err
	}
	if p.program, err = p.config.newProgram(); err != nil {
		return err
	}
	if p.filters, err = openFilters(p.program); err != nil {
		return err
	}
	return p.monitor.start(iface)
}

// allocate replaces the umem with one that suits the mode. Once Open has
// returned, the umem never changes.
func (p *Port) allocate(iface Interface, mode Mode) (err error) {
	if p.umem != nil {
		if err := p.umem.close(); err != nil {
			return err
		}
	}
	p.umem, err = newUMEM(p.config.Frames, p.config.ReceiveFrames, totalDepth(iface, mode), iface.MTU, mode)
	return err
}

// bind gives the port sockets. It runs in the interface's namespace.
func (p *Port) bind(iface Interface, mode Mode) error {
	b, err := bind(p.umem, iface, mode)
	if err != nil {
		return err
	}
	for queue := range b.receivers {
		if err := p.program.SetSocket(queue, b.receivers[queue].socket.fd); err != nil {
			return errors.Join(fmt.Errorf("steer queue %d: %w", queue, err), b.close())
		}
	}
	p.mu.Lock()
	p.binding = b
	p.mu.Unlock()
	p.wake()
	return nil
}

// unbind closes the sockets, and recovers the frames that they held.
func (p *Port) unbind() error {
	b := p.binding
	if b == nil {
		return nil
	}
	p.mu.Lock()
	p.binding = nil
	err := b.addStatistics(&p.pastSockets)
	p.backlogged.Store(false)
	p.starved.Store(false)
	p.mu.Unlock()

	p.wake() // a sleeper would keep the sockets open
	err = errors.Join(err, b.close())

	p.mu.Lock()
	p.abandoned.Add(uint64(p.umem.abandonSending()))
	p.mu.Unlock()
	p.wake()
	return err
}

func (p *Port) wake() {
	if poller := p.poller.Load(); poller != nil {
		poller.Wake()
	}
}

// setStuck sets backlogged or starved, and tells a sleeper when one begins.
func (p *Port) setStuck(condition *atomic.Bool, stuck bool) {
	if condition.Load() != stuck {
		condition.Store(stuck)
		if stuck {
			p.wake()
		}
	}
}

// Pool returns the memory that the port receives into and transmits from. It
// is the same until Close, which frees it.
func (p *Port) Pool() *ring.Pool { return p.umem.pool }

// AnswerProbes has the kernel echo liveness probes for addr that carry this
// token or none, until the given reading of CLOCK_MONOTONIC.
func (p *Port) AnswerProbes(addr, token uint32, until time.Duration) {
	p.program.AnswerProbes(addr, token, until)
}

// Mode returns the mode in use, which is never Auto.
func (p *Port) Mode() Mode { return p.status.Load().mode }

// MAC returns the interface's address.
func (p *Port) MAC() [6]byte { return p.status.Load().mac }

// MTU returns the interface's MTU, or less if a frame has no room for that.
// Frames are sized for the MTU at Open.
func (p *Port) MTU() int { return p.status.Load().mtu }

// Carrier reports whether the port is attached to an interface that has a link.
func (p *Port) Carrier() bool { return p.status.Load().carrier }

// Err returns what keeps the port from attaching again, if anything does.
func (p *Port) Err() error { return p.status.Load().err }

// Close detaches from the interface and frees the pool. A pinned program stays.
func (p *Port) Close() error {
	p.mu.Lock()
	wasClosed := p.closed
	p.closed = true
	p.mu.Unlock()
	if wasClosed {
		return os.ErrClosed
	}

	var err error
	if p.monitor != nil {
		err = p.monitor.close()
	}
	if p.filters != nil {
		err = errors.Join(err, p.filters.close())
	}
	if p.program != nil {
		err = errors.Join(err, p.program.Close())
	}
	if p.umem != nil {
		err = errors.Join(err, p.umem.close())
	}
	return err
}
