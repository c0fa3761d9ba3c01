package netconn

import "github.com/midplane-net/midplane"

const network = "midplane"

// An Addr is one end of a connection. It is written like a host and a port: "1.2.1:web".
type Addr struct {
	Addr    midplane.Addr
	Service string
}

// Network returns "midplane".
func (Addr) Network() string { return network }

func (a Addr) String() string { return a.Addr.String() + ":" + a.Service }
