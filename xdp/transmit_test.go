package xdp

import (
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/lab"
	"github.com/midplane-net/midplane/internal/testenv"
)

// deafen stops rtnetlink's events, which the kernel may delay by a second.
func (s *station) deafen() {
	events, err := s.monitor.events.SyscallConn()
	check(s.t, err)
	check(s.t, events.Control(func(fd uintptr) {
		check(s.t, unix.SetsockoptInt(int(fd), unix.SOL_NETLINK, unix.NETLINK_DROP_MEMBERSHIP, unix.RTNLGRP_LINK))
	}))
}

func TestDroppedSendsRevealACutCable(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	a.deafen()
	for range 2 {
		check(t, a.card.Cables[0].Cut())
		for range doubtfulKicks {
			a.send(a.frame(b.MAC(), 100, 0))
		}
		if a.Carrier() {
			t.Fatalf("a carrier, after %d frames were dropped for want of one", doubtfulKicks)
		}
		check(t, a.card.Cables[0].Restore())
		a.awaitCarrier(true)
	}
}

func TestOtherDropsLeaveTheCarrierAlone(t *testing.T) {
	t.Parallel()
	card := testenv.Chassis(t, lab.Config{Cards: 1}).Cards[0]
	near, far := backToBack(t, card, 1)
	check(t, card.Do(func() error { return netlink.LinkSetMTU(&netlink.Veth{Name: far}, 600) }))
	s := open(t, card, Config{Interface: near})
	s.awaitCarrier(true)
	const frames = 10 * doubtfulKicks
	for range frames {
		if s.send(s.frame(testGroup, 1500, 0)); !s.Carrier() {
			t.Fatal("the carrier is gone")
		}
	}
	if counters := s.counters(); counters["tx_ebusy"] != frames {
		t.Errorf("send errors %v, want %d of EBUSY", counters, frames)
	}
}

func TestADisownedSocketIsReplaced(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	// One that was never bound answers ENXIO, as a driver does that has lost it.
	unbound, err := openSocket()
	check(t, err)
	check(t, unix.Dup3(unbound.fd, a.binding.transmitter.socket.fd, unix.O_CLOEXEC))
	check(t, unbound.close())

	a.send(a.frame(b.MAC(), 100, 0))
	eventually(t, "the port has new sockets", func() bool { return a.counters()["rebinds"] == 1 })
	a.awaitCarrier(true)
	exchange(a, b)
}

func TestAHungDriverIsTriedRarelyUntilItRecovers(t *testing.T) {
	t.Parallel()
	a, b := pair(t, lab.Config{}, Config{})
	poller, fd := a.newPoller(), a.binding.transmitter.socket.fd
	working, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	check(t, err)
	defer func() { check(t, unix.Close(working)) }()

	for range 2 {
		check(t, unix.Dup3(poller.wakeup, fd, unix.O_CLOEXEC)) // every sendto fails on what is no socket
		frame := a.frame(b.MAC(), 100, 0)
		a.queue(frame, 0)
		a.Kick()
		if after, stuck := a.nextRetry(); !stuck || after != retryInterval {
			t.Fatalf("stuck: %t, and first tried again after %v", stuck, after)
		}
		for range hungRetries {
			poller.Sleep(false)
		}
		if after, _ := a.nextRetry(); after != hungInterval {
			t.Fatalf("still tried again after %v", after)
		}
		check(t, unix.Dup3(working, fd, unix.O_CLOEXEC))
		poller.Sleep(false)
		b.expect(frame)
		a.awaitCompletions(1)
	}
}
