// Package wire is midplane's format on Ethernet: addresses, frame layout,
// control records and sealing. All integers are big-endian.
package wire

import (
	"fmt"
	"net"
	"strconv"
	"strings"
)

// An Addr names a processor ("1.2.1"), or whichever processor of a logical
// node is active ("1.2") or standby ("1.2.standby"). Its four bytes are the
// shelf, the node (two) and the side. The zero Addr is invalid.
type Addr uint32

// The values of an address's last byte that select by role, not by side.
const (
	sideActive  = 3
	sideStandby = 4
)

// Any stands for whichever processor has an instance of a service. It is written
// "any", is not Valid, and is never on the wire as a stream's target.
const Any Addr = 5

// ParseAddr reads an address in any form that [Addr.String] writes.
func ParseAddr(text string) (Addr, error) {
	if text == "any" {
		return Any, nil
	}
	parts := strings.Split(text, ".")
	if len(parts) == 2 {
		parts = append(parts, "active")
	}
	if len(parts) != 3 {
		return 0, fmt.Errorf("bad address %q: write shelf.node.side, such as 1.2.1, or shelf.node for a pair", text)
	}
	shelf, err := strconv.ParseUint(parts[0], 10, 8)
	if err != nil {
		return 0, fmt.Errorf("bad address %q: the shelf must be a number from 0 to 255", text)
	}
	node, err := strconv.ParseUint(parts[1], 10, 16)
	if err != nil {
		return 0, fmt.Errorf("bad address %q: the node must be a number from 0 to 65535", text)
	}
	side, ok := sideByName[parts[2]]
	if !ok {
		return 0, fmt.Errorf("bad address %q: the side must be 1, 2, active or standby", text)
	}
	return Addr(shelf<<24|node<<8) | side, nil
}

var sideByName = map[string]Addr{"1": 1, "2": 2, "active": sideActive, "standby": sideStandby}

// Valid reports whether a is one of the three kinds of address.
func (a Addr) Valid() bool { return a.Side() >= 1 && a.Side() <= sideStandby }

// IsProcessor reports whether a names one processor, whatever its role.
func (a Addr) IsProcessor() bool { return a.Side() == 1 || a.Side() == 2 }

// Side returns the last byte: for a processor, 1 or 2.
func (a Addr) Side() uint8 { return uint8(a) }

// WithSide returns the processor on that side of a's logical node.
func (a Addr) WithSide(side uint8) Addr { return a&^0xff | Addr(side) }

// Node returns a's logical node, which is also the address of its active.
func (a Addr) Node() Addr { return a.WithSide(sideActive) }

// Standby returns the address of the standby of a's logical node.
func (a Addr) Standby() Addr { return a.WithSide(sideStandby) }

// Mate returns the other processor of a processor's logical node.
func (a Addr) Mate() Addr { return a ^ 3 }

// Processors returns both processors of a's logical node.
func (a Addr) Processors() [2]Addr { return [2]Addr{a.WithSide(1), a.WithSide(2)} }

func (a Addr) String() string {
	if a == Any {
		return "any"
	}
	node := fmt.Sprintf("%d.%d", a>>24, uint16(a>>8))
	switch a.Side() {
	case sideActive:
		return node
	case sideStandby:
		return node + ".standby"
	}
	return fmt.Sprintf("%s.%d", node, a.Side())
}

// MarshalText writes the zero Addr as no text, and others as String does.
func (a Addr) MarshalText() ([]byte, error) {
	if a == 0 {
		return nil, nil
	}
	return []byte(a.String()), nil
}

// UnmarshalText undoes [Addr.MarshalText].
func (a *Addr) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*a = 0
		return nil
	}
	*a, err = ParseAddr(string(text))
	return err
}

// A MAC is an Ethernet address.
type MAC [6]byte

// ChassisMAC is the multicast address that every processor listens to.
var ChassisMAC = MAC{0x07, 'm', 'i', 'd', 'p', 'l'}

// MaxGroupID is the highest id that a processor can give one of its groups.
const MaxGroupID = 1<<15 - 1

// GroupMAC returns the locally administered multicast address of a group. It
// holds the sender's whole address, so ids need no agreement between senders.
func GroupMAC(sender Addr, id uint16) MAC {
	return MAC{0x03, byte(sender >> 24), byte(sender >> 16), byte(sender >> 8), (sender.Side()-1)<<7 | byte(id>>8)&0x7f, byte(id)}
}

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }
