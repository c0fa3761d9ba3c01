package midplane

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/xdp"
)

// Config describes a node. Interfaces, Addr and Keys are required. For the
// rest, zero means the default.
type Config struct {
	// Interfaces names the node's one or two planes. With two, every frame goes
	// out on both, so losing either loses nothing.
	Interfaces []string
	// Addr is this processor's address, such as 1.2.1.
	Addr Addr
	// Keys holds the chassis key. A second is accepted but not used to send,
	// which lets a chassis change its key; see [Node.SetKeys].
	Keys []Key
	// Insecure runs with no key. Anyone on the network can then read and forge.
	Insecure bool

	// Mode is how to attach to the NIC. By default it is found by probing.
	Mode xdp.Mode
	// EtherType is the same on every card: by default 0x88B5.
	EtherType uint16
	// VLAN tags every frame with that id.
	VLAN uint16

	// ExternalArbiter turns the election off. The node starts as standby, and
	// only [Node.SetRole] and [Node.Switchover] change its role.
	ExternalArbiter bool
	// LinkTolerance is the longest outage that breaks no link: by default 1 s.
	LinkTolerance time.Duration
	// HangTimeout is the longest pause of an active that causes no takeover: by
	// default 1 s.
	HangTimeout time.Duration
	// ProbeInterval is how often a standby probes its active: by default 5 ms.
	ProbeInterval time.Duration
	// SwitchoverTimeout bounds each step of a planned switchover, such as the
	// applications' hooks: by default 1 s.
	SwitchoverTimeout time.Duration
	// RoleProbeEvery is how many frames of datagrams go to a logical node between
	// checks that its roles have not changed: by default 10.
	RoleProbeEvery int

	// SharedFrames is how many frames the streams of each direction may hold
	// together, beyond one each: by default 2560.
	SharedFrames int
	// MessageMemory is the same in bytes, for messages larger than a frame. It is
	// allocated on demand: by default up to 72 MiB.
	MessageMemory int

	// Transport replaces AF_XDP. Package midplanetest sets it.
	Transport driver.Transport
}

// Check returns what is wrong with the configuration, without opening anything.
func (c *Config) Check() error {
	_, err := c.settings()
	return err
}

func (c *Config) settings() (control.Settings, error) {
	keys, keyErr := wireKeys(c.Keys, c.Insecure)
	s := control.Settings{
		Addr: c.Addr, Keys: keys,
		ExternalArbiter: c.ExternalArbiter, LinkTolerance: c.LinkTolerance, HangTimeout: c.HangTimeout,
		ProbeInterval: c.ProbeInterval, SwitchoverTimeout: c.SwitchoverTimeout, RoleProbeEvery: c.RoleProbeEvery,
		SharedFrames: c.SharedFrames, MessageMemory: c.MessageMemory,
	}.WithDefaults()
	return s, errors.Join(
		c.checkInterfaces(), c.checkAddr(), keyErr, checkEtherType(cmp.Or(c.EtherType, wire.DefaultEtherType)),
		within("VLAN id", c.VLAN, 0, 4094),
		within("link tolerance", s.LinkTolerance, 100*time.Millisecond, time.Hour),
		within("hang timeout", s.HangTimeout, 100*time.Millisecond, time.Hour),
		within("probe interval", s.ProbeInterval, 250*time.Microsecond, max(s.Tick(), 10*time.Millisecond)),
		within("switchover timeout", s.SwitchoverTimeout, time.Millisecond, time.Hour),
		within("number of frames between role probes", s.RoleProbeEvery, 1, 1<<20),
		within("number of shared frames", s.SharedFrames, 16, 1<<18),
		within("message memory in bytes", s.MessageMemory, MaxMessage+1<<20, 1<<31-1),
	)
}

func (c *Config) checkInterfaces() error {
	switch n := len(c.Interfaces); {
	case c.Transport != nil:
	case n == 0 || slices.Contains(c.Interfaces, ""):
		return errors.New("midplane: no interface: name the one that faces the chassis")
	case n > wire.MaxPlanes:
		return fmt.Errorf("midplane: %d interfaces: a node has one or two", n)
	case n == 2 && c.Interfaces[0] == c.Interfaces[1]:
		return fmt.Errorf("midplane: both planes are %s: name two interfaces, or one", c.Interfaces[0])
	}
	return nil
}

func (c *Config) checkAddr() error {
	switch {
	case c.Addr == 0:
		return errors.New("midplane: no address: give this processor's, such as 1.2.1")
	case c.Addr == Any:
		return errors.New(`midplane: "any" is no processor's address: give this one's, such as 1.2.1`)
	case !c.Addr.IsProcessor():
		return fmt.Errorf("midplane: %v is no processor's address: end it in its side, as in %v", c.Addr, c.Addr.WithSide(1))
	}
	return nil
}

// checkEtherType refuses to take the kernel's own traffic away from it.
func checkEtherType(etherType uint16) error {
	const ipv4, arp, vlan, ipv6, serviceVLAN = 0x0800, 0x0806, 0x8100, 0x86dd, 0x88a8
	if etherType < 0x0600 || slices.Contains([]uint16{ipv4, arp, vlan, ipv6, serviceVLAN}, etherType) {
		return fmt.Errorf("midplane: EtherType %#04x is not free: use one such as %#04x", etherType, wire.DefaultEtherType)
	}
	return nil
}

func within[T ~int | ~int64 | ~uint16](what string, value, lowest, highest T) error {
	if value < lowest || value > highest {
		return fmt.Errorf("midplane: the %s must be from %v to %v, not %v", what, lowest, highest, value)
	}
	return nil
}

func wireKeys(keys []Key, insecure bool) ([]wire.Key, error) {
	switch {
	case insecure && len(keys) > 0:
		return nil, errors.New("midplane: both a key and insecure are set: choose one")
	case insecure:
		return []wire.Key{wire.InsecureKey}, nil
	case len(keys) == 0:
		return nil, errors.New("midplane: no chassis key: make one with midplanectl keygen and give it to every card, or run insecure")
	case len(keys) > 2:
		return nil, fmt.Errorf("midplane: %d keys: a node accepts one or two", len(keys))
	case slices.Contains(keys, Key{}):
		return nil, errors.New("midplane: a key of zeros is no secret: make one with midplanectl keygen")
	}
	return slices.Clone(keys), nil
}
