package netconn

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/midplane-net/midplane"
)

// Each end of a connection receives under a private name, so one that is not read holds
// up no other. A call to the service exchanges the names:
//
//	dialer                     listener
//	  |-- hello (a request) ----->|
//	  |<------ hello (its reply) -|  or an empty reply, if the backlog is full
//	  |-- grant ----------------->|  each stream begins with one
//	  |<------------------ grant -|
//
// On those streams a message of normal priority is data, and any other is a signal.
const (
	signal = midplane.Elevated

	// The window is what may be written and not yet read. Its receiver has promised
	// to take that much, and it fits in the send queue, so a write waits only for a grant.
	queueSize = 1 << 20
	window    = queueSize * 7 / 8
	// overhead is what a message of data costs of the window, beside its bytes.
	overhead = 4
	maxData  = midplane.MaxClaim

	// handshakeTime bounds a dial, and what an abandoned one holds at the listener.
	handshakeTime = 10 * time.Second
)

// A grant is a signal that widens the window. One of nothing says that no more data follows.
type grant uint32

const finish grant = 0

func (g grant) bytes() []byte { return binary.BigEndian.AppendUint32(nil, uint32(g)) }

func parseGrant(b []byte) (grant, error) {
	if len(b) < 4 {
		return 0, reset("the peer sent a signal of %d bytes", len(b))
	}
	return grant(binary.BigEndian.Uint32(b)), nil
}

// A port is the random part of a private name.
type port uint64

func newPort() port { return port(rand.Uint64()) }

func (p port) name() string { return fmt.Sprintf("midplane/conn/%016x", uint64(p)) }

// A hello has the address that was dialed or, in a reply, the processor that answers.
type hello struct {
	Magic [8]byte
	Addr  midplane.Addr
	Port  port
}

var magic = [8]byte([]byte("netconn1"))

func (h hello) bytes() []byte {
	h.Magic = magic
	b, _ := binary.Append(nil, binary.BigEndian, h) // its size is fixed
	return b
}

func parseHello(b []byte) (h hello, ok bool) {
	_, err := binary.Decode(b, binary.BigEndian, &h)
	return h, err == nil && h.Magic == magic
}

func isRole(addr midplane.Addr) bool { return addr.Valid() && !addr.IsProcessor() }
