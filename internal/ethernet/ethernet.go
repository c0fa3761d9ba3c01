// Package ethernet makes a plane of a NIC. It is all that a node knows of MACs,
// EtherTypes and VLANs.
package ethernet

import (
	"cmp"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/wire"
)

// A NIC is a device that moves whole Ethernet frames.
type NIC interface {
	engine.Device
	// MAC is cheap, and may change while the NIC is open.
	MAC() [6]byte
	// Join and Leave count the users of the filter for a multicast address.
	Join(group [6]byte) error
	Leave(group [6]byte) error
}

// New returns the plane that a NIC is on. An EtherType of zero is the default.
func New(nic NIC, framing wire.Ethernet) engine.Plane {
	framing.EtherType = cmp.Or(framing.EtherType, wire.DefaultEtherType)
	return &plane{nic, framing}
}

type plane struct {
	NIC
	framing wire.Ethernet
}

// An endpoint holds a MAC behind a one, since the zero endpoint is everyone.
func endpointOf(mac wire.MAC) control.Endpoint {
	e := control.Endpoint{1}
	copy(e[1:], mac[:])
	return e
}

func macOf(e control.Endpoint) wire.MAC {
	if e[0] == 0 {
		return wire.ChassisMAC
	}
	return wire.MAC(e[1:])
}

func (p *plane) Local() control.Endpoint        { return endpointOf(p.MAC()) }
func (p *plane) Name(e control.Endpoint) string { return macOf(e).String() }

func (p *plane) Group(sender wire.Addr, id uint16) control.Endpoint {
	return endpointOf(wire.GroupMAC(sender, id))
}

func (p *plane) Join(group control.Endpoint) error  { return p.NIC.Join(macOf(group)) }
func (p *plane) Leave(group control.Endpoint) error { return p.NIC.Leave(macOf(group)) }

func (p *plane) Advertise(hello *wire.Hello, local control.Endpoint) {
	hello.MACs = append(hello.MACs, macOf(local))
}

func (p *plane) Advertised(hello *wire.Hello, n int) control.Endpoint {
	return endpointOf(hello.MACs[min(n, len(hello.MACs)-1)])
}

func (p *plane) Headroom() int { return p.framing.Size() }

func (p *plane) Wrap(frame []byte, to, from control.Endpoint) {
	p.framing.Put(frame, macOf(to), macOf(from))
}

func (p *plane) Unwrap(frame []byte) (from control.Endpoint, body []byte, err error) {
	source, body, err := wire.StripEthernet(frame)
	return endpointOf(source), body, err
}
