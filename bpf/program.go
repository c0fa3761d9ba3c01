// Package bpf loads and configures midplane's XDP program, steer.c.
//
// The program sends frames of one EtherType to the AF_XDP socket of their
// receive queue, drops those meant for other cards, answers liveness probes
// without waking anyone, and passes all other traffic to the kernel.
//
// The compiled objects are committed. Rebuilding them takes clang and
// llvm-strip, and gives the same bytes with the same version of clang.
package bpf

//go:generate go tool bpf2go -target bpfel,bpfeb -tags linux -type cause steer steer.c -- -nostdinc -Wall -Wextra -Werror

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultEtherType is the first of the two that IEEE 802 keeps for local use.
const DefaultEtherType = 0x88B5

// Config says which frames are ours.
type Config struct {
	// EtherType defaults to [DefaultEtherType].
	EtherType uint16
	// VLAN, unless zero, leaves frames tagged for other VLANs to the kernel.
	VLAN uint16
}

func (c Config) validate() error {
	switch c.EtherType {
	case unix.ETH_P_IP, unix.ETH_P_ARP, unix.ETH_P_IPV6, unix.ETH_P_8021Q, unix.ETH_P_8021AD:
		return fmt.Errorf("EtherType %#04x carries the kernel's own traffic: choose one such as %#04x", c.EtherType, DefaultEtherType)
	}
	if c.EtherType < unix.ETH_P_802_3_MIN {
		return fmt.Errorf("EtherType %#04x would be read as a length: choose one such as %#04x", c.EtherType, DefaultEtherType)
	}
	if c.VLAN > 4094 {
		return fmt.Errorf("VLAN %d does not exist: choose 1 to 4094, or 0 for none", c.VLAN)
	}
	return nil
}

// A Program is one instance of the XDP program, with maps of its own. Its
// methods may be concurrent, except for Close.
type Program struct {
	objects  steerObjects
	id       uint32
	settings *settings
}

// New loads the program into the kernel, which takes CAP_BPF and CAP_NET_ADMIN.
func New(config Config) (*Program, error) {
	config.EtherType = cmp.Or(config.EtherType, DefaultEtherType)
	if err := config.validate(); err != nil {
		return nil, err
	}
	p := new(Program)
	if err := p.load(); err != nil {
		return nil, fmt.Errorf("load the XDP program: %w", err)
	}
	info, err := p.objects.Midplane.Info()
	if err == nil {
		id, _ := info.ID()
		p.id = uint32(id)
		p.settings, err = mapSettings(p.objects.Settings.FD())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("set up the XDP program: %w", err), p.objects.Close())
	}
	p.settings.etherType, p.settings.vlan = config.EtherType, config.VLAN
	return p, nil
}

func (p *Program) load() error {
	spec, err := loadSteer()
	if err != nil {
		return err
	}
	err = spec.LoadAndAssign(&p.objects, nil)
	if errors.Is(err, unix.EINVAL) {
		// Kernels before 5.18 know no frames of several buffers.
		spec.Programs[steerProgMidplane].Flags &^= unix.BPF_F_XDP_HAS_FRAGS
		err = spec.LoadAndAssign(&p.objects, nil)
	}
	return err
}

// ID returns the number under which the kernel lists the program.
func (p *Program) ID() uint32 { return p.id }

// SetMAC sets the unicast address that the program accepts and answers from.
func (p *Program) SetMAC(mac [6]byte) { p.settings.mac.Store(macWord(mac)) }

// AnswerProbes has the program echo probes for addr that carry this token or
// none, until the given reading of CLOCK_MONOTONIC. It makes no system call.
func (p *Program) AnswerProbes(addr, token uint32, until time.Duration) {
	p.settings.identity.Store(uint64(addr)<<32 | uint64(token))
	p.settings.deadline.Store(uint64(max(until, 0)))
}

// Join admits frames sent to a multicast address.
func (p *Program) Join(group [6]byte) error {
	err := p.objects.Groups.Put(macWord(group), uint8(1))
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("all %d multicast filters are in use: leave a group first", p.objects.Groups.MaxEntries())
	}
	return err
}

// Leave undoes Join.
func (p *Program) Leave(group [6]byte) error { return p.objects.Groups.Delete(macWord(group)) }

// SetSocket directs a receive queue to the AF_XDP socket bound to it, for as
// long as that socket is open.
func (p *Program) SetSocket(queue, fd int) error {
	return p.objects.Sockets.Put(uint32(queue), uint32(fd))
}

// Close lets go of the program. It runs on while a [Link] holds it, but
// answers no more probes.
func (p *Program) Close() error {
	p.settings.deadline.Store(0)
	return errors.Join(p.settings.unmap(), p.objects.Close())
}

func macWord(mac [6]byte) uint64 {
	var word [8]byte
	copy(word[:], mac[:])
	return binary.NativeEndian.Uint64(word[:])
}
