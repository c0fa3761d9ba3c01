package control

import (
	"slices"
	"sync/atomic"

	"github.com/midplane-net/midplane/wire"
)

// MaxMembers is how many processors a group may name.
const MaxMembers = 2 * MaxPeers

// A Checkpoint is what a stream's next life must know of this one, beside the
// messages and its members. It holds no pointer.
type Checkpoint struct {
	Origin    wire.Origin
	Authority wire.Authority
	Deposed   bool // it takes no more messages, since its role is lost or given up
	// Unable is a receiver that would take the next life for another stream, if any is.
	Unable wire.Addr
	// These are a connection's.
	Epoch, Prior uint32
	Gap          wire.Span
	Instance     Instance
	// Resumed is where a group's predecessor ended.
	Resumed wire.History
}

// A Standing is where a receiver stands in a stream.
type Standing struct {
	Lost        wire.Span
	Addr        wire.Addr
	Reason      wire.Reason // for the loss
	Subscribers uint8
	// Due is set if a group's messages are for it, and Kept if they are kept for it too.
	Due, Kept bool
}

// A Revival takes a stream on to another incarnation.
type Revival struct {
	Checkpoint
	Members []Standing
	// The outbox begins with message First. Those below End may have been sent before.
	First, End uint64
}

// Checkpoints lie in memory that outlives a daemon. There are two, so that one is
// whole whenever its writer dies.
type Checkpoints struct {
	saved atomic.Uint32
	two   [2]struct {
		Checkpoint
		count   uint32
		members [MaxMembers]Standing
	}
}

// Save has members append the standings.
func (c *Checkpoints) Save(point Checkpoint, members func([]Standing) []Standing) {
	saved := c.saved.Load() + 1
	next := &c.two[saved%2]
	next.Checkpoint, next.count = point, uint32(len(members(next.members[:0])))
	c.saved.Store(saved)
}

// Load returns the latest. To match a count of settled messages, it must be called
// after that was read.
func (c *Checkpoints) Load() (Checkpoint, []Standing) {
	for {
		saved := c.saved.Load()
		latest := &c.two[saved%2]
		point, members := latest.Checkpoint, slices.Clone(latest.members[:min(latest.count, MaxMembers)])
		if c.saved.Load() == saved {
			return point, members
		}
	}
}
