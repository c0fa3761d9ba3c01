package midplane

import "github.com/midplane-net/midplane/wire"

// An Addr names one processor ("1.2.1"), the active of a logical node ("1.2"),
// or its standby ("1.2.standby").
type Addr = wire.Addr

// Any is the address of whichever processor has an instance of a service: see
// [Node.Connect]. It is written "any".
const Any = wire.Any

// ParseAddr reads an address in any of its forms.
func ParseAddr(text string) (Addr, error) { return wire.ParseAddr(text) }

// MustParseAddr is like [ParseAddr], for constants. It panics on an error.
func MustParseAddr(text string) Addr {
	addr, err := ParseAddr(text)
	if err != nil {
		panic(err)
	}
	return addr
}

// A Role is what a processor currently is to its logical node.
type Role = wire.Role

// The roles.
const (
	Starting  = wire.Starting  // listening for an active, before it takes any role
	Active    = wire.Active    // serves the logical node
	Standby   = wire.Standby   // ready to take over
	Suspended = wire.Suspended // an active that is reconfirming its role; its handles wait
)
