package call

import (
	"encoding/binary"
	"sync"

	"github.com/midplane-net/midplane/wire"
)

// A Caller hands the replies that come to one service to the calls that wait for them.
type Caller struct {
	token uint64

	mu    sync.Mutex // also guards its calls
	last  uint64
	calls map[uint64]*Call  // by number
	bytes map[wire.Addr]int // of all replies, by processor
}

// NewCaller returns a caller whose service is named by a random token.
func NewCaller(token uint64) *Caller {
	return &Caller{token: token, calls: map[uint64]*Call{}, bytes: map[wire.Addr]int{}}
}

// Service returns the name to listen under.
func (c *Caller) Service() string { return Destination{token: c.token}.Service() }

// Begin returns a call to a group, or else on a connection. Over is called, with
// a lock held, once it has every outcome.
func (c *Caller) Begin(group bool, over func()) *Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.calls[c.last] = &Call{caller: c, number: c.last, group: group, over: over}
	return c.calls[c.last]
}

// Receive takes a message that came to the service.
func (c *Caller) Receive(from wire.Addr, message []byte) {
	if len(message) < ReplyHeaderSize {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes[from] += len(message)
	if call := c.calls[binary.BigEndian.Uint64(message)]; call != nil {
		call.answered(from, Status(message[ReplyHeaderSize-1]), message[ReplyHeaderSize:])
	}
}
