package xdp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// retryInterval is how long a sleep may last while a port is stuck.
	retryInterval = 250 * time.Microsecond
	// A driver that completes nothing in hungRetries is tried every hungInterval.
	hungRetries  = 100
	hungInterval = 10 * time.Millisecond
)

var eventfdIncrement = binary.NativeEndian.AppendUint64(nil, 1)

// A Poller parks one goroutine until its ports need it. It waits in the kernel
// and not in Go's poller, whose timers round up to a millisecond.
//
// The wake-up and the alarm are edge-triggered members of one epoll set, so
// neither is ever read.
type Poller struct {
	ports   []*Port
	signals int // the epoll set
	wakeup  int // an eventfd
	alarm   int // a timerfd
	woken   atomic.Bool

	mu     sync.RWMutex // keeps Close from a port's Wake
	closed bool

	// These belong to Sleep.
	polled  []unix.PollFd
	events  [2]unix.EpollEvent
	timeout unix.Timespec
}

// NewPoller returns a poller for the ports. A port has one poller at a time.
func NewPoller(ports ...*Port) (*Poller, error) {
	p := &Poller{signals: -1, wakeup: -1, alarm: -1}
	if err := p.open(ports); err != nil {
		return nil, errors.Join(fmt.Errorf("open a poller: %w", err), p.Close())
	}
	return p, nil
}

func (p *Poller) open(ports []*Port) (err error) {
	if p.signals, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	if p.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	if p.alarm, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return err
	}
	for _, port := range ports {
		if !port.poller.CompareAndSwap(nil, p) {
			return fmt.Errorf("%s has one already", port.config.Interface)
		}
		p.ports = append(p.ports, port)
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	return errors.Join(
		unix.EpollCtl(p.signals, unix.EPOLL_CTL_ADD, p.wakeup, &event),
		unix.EpollCtl(p.signals, unix.EPOLL_CTL_ADD, p.alarm, &event),
	)
}

// Sleep returns on Wake, on the alarm, on a change to a port's carrier, MAC or
// MTU or, if onFrames is set, once a port is readable. It may return early.
func (p *Poller) Sleep(onFrames bool) {
	var timeout *unix.Timespec
	p.polled = append(p.polled[:0], unix.PollFd{Fd: int32(p.signals), Events: unix.POLLIN})
	for _, port := range p.ports {
		if onFrames {
			p.polled = port.appendReceivers(p.polled)
		}
		if after, stuck := port.nextRetry(); stuck && (timeout == nil || int64(after) < timeout.Nano()) {
			p.timeout = unix.NsecToTimespec(int64(after))
			timeout = &p.timeout
		}
	}
	// An interrupted call is one more early return.
	if ppoll(p.polled, timeout) && p.polled[0].Revents != 0 {
		_, _ = unix.EpollWait(p.signals, p.events[:], 0)
		p.woken.Store(false)
	}
	if timeout != nil {
		for _, port := range p.ports {
			port.Kick()
		}
	}
}

// SetAlarm replaces the alarm. It may be concurrent.
func (p *Poller) SetAlarm(after time.Duration) {
	// Zero would disarm the timer, and no other value can fail.
	alarm := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(after, 1)))}
	_ = unix.TimerfdSettime(p.alarm, 0, &alarm, nil)
}

// Wake ends the current or the next Sleep. It may be concurrent.
func (p *Poller) Wake() {
	if p.woken.Load() || p.woken.Swap(true) {
		return
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if !p.closed {
		_, _ = unix.Write(p.wakeup, eventfdIncrement) // fails only after 2^64 writes
	}
}

// Close must not overlap Sleep or SetAlarm. It leaves the ports open.
func (p *Poller) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return os.ErrClosed
	}
	p.closed = true
	for _, port := range p.ports {
		port.poller.Store(nil)
	}
	var err error
	for _, fd := range []int{p.signals, p.wakeup, p.alarm} {
		if fd >= 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// appendReceivers adds the port's sockets. They may close at any moment, but
// the port wakes the poller first.
func (p *Port) appendReceivers(polled []unix.PollFd) []unix.PollFd {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if b := p.binding; b != nil {
		for i := range b.receivers {
			polled = append(polled, unix.PollFd{Fd: int32(b.receivers[i].socket.fd), Events: unix.POLLIN})
		}
	}
	return polled
}

// nextRetry reports whether the port is stuck, and if so when to try again.
func (p *Port) nextRetry() (after time.Duration, stuck bool) {
	if p.starved.Load() {
		return retryInterval, true
	}
	if !p.backlogged.Load() || !p.Carrier() {
		return 0, false
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if b := p.binding; b != nil && b.transmitter.countRetry() > hungRetries {
		return hungInterval, true
	}
	return retryInterval, true
}
