package xdp

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// recheckInterval bounds how long a failed attachment waits, and how long a
// change goes unnoticed that rtnetlink reports late (carrier, by up to a
// second) or never (the number of queues).
const recheckInterval = 500 * time.Millisecond

// A monitor keeps a port attached to the interface of its name. After Open,
// its goroutine alone attaches, binds and publishes the port's status.
type monitor struct {
	port       *Port
	namespace  *namespace
	routes     *routeSocket
	events     *os.File
	attachment *attachment // nil while the interface is gone
	running    sync.WaitGroup
}

// openMonitor subscribes before anyone looks at the interface, so that no
// change falls between the two.
func openMonitor(p *Port) (*monitor, error) {
	ns, err := threadNamespace()
	if err != nil {
		return nil, err
	}
	routes, err := openRouteSocket()
	if err != nil {
		ns.close()
		return nil, err
	}
	events, err := subscribeToLinks()
	if err != nil {
		ns.close()
		routes.close()
		return nil, fmt.Errorf("watch the interfaces: %w", err)
	}
	return &monitor{port: p, namespace: ns, routes: routes, events: events}, nil
}

func subscribeToLinks() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "rtnetlink"), nil
}

// start attaches for the first time, on the thread that called Open.
func (m *monitor) start(iface Interface) error {
	p := m.port
	if err := m.attach(iface); err != nil {
		return err
	}
	modes := p.config.Mode.bindings(m.attachment.hook)
	err := firstSupported(modes, func(mode Mode) error {
		if err := p.allocate(iface, mode); err != nil || !iface.Up {
			return err
		}
		return p.bind(iface, mode)
	})
	if err != nil {
		return err
	}
	p.status.Store(&status{mode: modes[0]})
	// Attaching may have cost the carrier, so look again.
	m.update()
	m.running.Go(m.run)
	return nil
}

// run takes any event, and the loss of events, as a reason to look for itself.
func (m *monitor) run() {
	var event [1]byte // the kernel discards the rest
	for m.events.SetReadDeadline(time.Now().Add(recheckInterval)) == nil {
		if m.port.carrierInDoubt() { // the new deadline may have undone a hurry
			m.update()
			m.port.vainKicks.Store(0)
			m.port.wake()
			continue
		}
		if _, err := m.events.Read(event[:]); errors.Is(err, os.ErrClosed) {
			return
		}
		m.update()
	}
}

// hurry has the monitor look now. It never blocks, as asking the kernel may.
func (m *monitor) hurry() {
	_ = m.events.SetReadDeadline(time.Now()) // fails only once closed
}

func (m *monitor) update() {
	p := m.port
	iface, err := m.routes.lookup(p.config.Interface)
	switch {
	case err == nil:
		err = m.follow(iface)
	case isAny(err, unix.ENODEV, ErrUnsupported):
		m.publishLoss()
		err = errors.Join(err, m.detach())
	}

	next := *p.status.Load()
	next.err = explain(err)
	if iface.Index != 0 {
		p.program.SetMAC(iface.MAC)
		next.mac, next.mtu = iface.MAC, min(iface.MTU, p.umem.mtu())
		next.carrier = iface.Carrier && p.binding != nil
	}
	if p.binding != nil {
		next.mode = p.binding.mode
	}
	m.publish(next)
}

// follow takes down what no longer fits the interface, and builds what is missing.
func (m *monitor) follow(iface Interface) error {
	p := m.port
	var err error
	switch a, b := m.attachment, p.binding; {
	case a != nil && (a.ifindex != iface.Index || iface.Program.ID != p.program.ID() || b != nil && b.severed()):
		m.publishLoss()
		err = m.detach()
		if iface.Program.ID == p.program.ID() {
			return err // what we know of the interface is now out of date
		}
	case b != nil && (!iface.Up || iface.Queues != len(b.receivers) || b.transmitter.disowned.Load()):
		// The sockets would survive a spell down, but would hold on to the
		// frames that were queued.
		m.publishLoss()
		err = p.unbind()
	}
	if m.attachment == nil {
		if err := m.namespace.do(func() error { return m.attach(iface) }); err != nil {
			return err
		}
	}
	if p.binding == nil && iface.Up {
		return m.namespace.do(func() error { return m.rebind(iface) })
	}
	return err
}

func (m *monitor) attach(iface Interface) (err error) {
	p := m.port
	if m.attachment, err = attach(p.program, iface, p.config.Mode, p.config.pinDir(m.namespace)); err != nil {
		return err
	}
	if err := p.filters.moveTo(iface.Index); err != nil {
		return errors.Join(fmt.Errorf("set the multicast filters: %w", err), m.detach())
	}
	return nil
}

func (m *monitor) rebind(iface Interface) error {
	p := m.port
	err := firstSupported(p.config.Mode.bindings(m.attachment.hook), func(mode Mode) error { return p.bind(iface, mode) })
	if err == nil {
		p.rebinds.Add(1)
	}
	return err
}

func (m *monitor) detach() error {
	a := m.attachment
	if a == nil {
		return nil
	}
	m.attachment = nil
	return errors.Join(m.port.unbind(), m.port.filters.moveTo(0), a.link.Close())
}

// publishLoss comes before a teardown, which takes tens of milliseconds.
func (m *monitor) publishLoss() {
	next := *m.port.status.Load()
	next.carrier = false
	m.publish(next)
}

func (m *monitor) publish(next status) {
	last := m.port.status.Swap(&next)
	if last.carrier != next.carrier || last.mac != next.mac || last.mtu != next.mtu {
		m.port.wake()
	}
	if tell := m.port.config.OnError; tell != nil && next.err != nil && (last.err == nil || last.err.Error() != next.err.Error()) {
		tell(next.err)
	}
}

func (m *monitor) close() error {
	err := m.events.Close()
	m.running.Wait()
	err = errors.Join(err, m.detach())
	m.routes.close()
	m.namespace.close()
	return err
}
