// Package memory shares out, for one direction of one node, the memory for
// messages that span frames, and the frames that streams hold.
//
// All of it is charged to an [Owner]: the destination that it is sent to, or the
// name that it is received under. There is one rule:
//
//	An owner may hold half of what no other holds, and one message more by turn.
//
// Halving leaves some for everyone, however many owners stall. The message by
// turn lets the largest through when that is too little. Turns go in order, as
// many at once as fit in the room that is kept for them. A message that has stopped
// moving gives up that room, and its owner's turn too unless the owner is what it
// waits for. So nobody waits for another who is stalled or gone.
package memory

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// Retry is how often a stream that was refused memory asks again.
const Retry = time.Millisecond

const (
	// readAhead is how far a stream runs ahead of its consumer. Past it, the
	// stream may take only a message as large as all that it holds.
	readAhead = 2 << 20
	// An owner's half never falls below this part of the limit.
	leastShare = 1024
)

// A Budget is the memory of one direction.
type Budget struct {
	env *control.Env

	shared  int        // bytes that were taken out of turn
	turns   []*Buffer  // that were taken by turn
	waiting []*Account // for a turn, in order

	freeFrames int
	holders    []uint8 // by frame
}

// NewBudget returns a budget of the node's MessageMemory and SharedFrames.
func NewBudget(env *control.Env) *Budget {
	return &Budget{env: env, freeFrames: env.SharedFrames, holders: make([]uint8, env.Pool.Size())}
}

// Held returns how many frames, and bytes, all streams hold.
func (b *Budget) Held() (frames, bytes int) {
	for _, turn := range b.turns {
		bytes += len(turn.Bytes)
	}
	return b.env.SharedFrames - b.freeFrames, b.shared + bytes
}

// An Owner is what memory is charged to. Its zero value holds none.
type Owner struct {
	shared int
	turn   *Buffer
}

// An Account is the memory that one stream holds, or waits for.
type Account struct {
	budget        *Budget
	bytes         int
	owner         *Owner // while it waits for a turn
	waitsForOwner func(*Buffer) bool
}

// NewAccount returns an account that holds nothing. WaitsForOwner tells whether a
// buffer of it that has stopped moving is held up by its owner.
func (b *Budget) NewAccount(waitsForOwner func(*Buffer) bool) *Account {
	return &Account{budget: b, waitsForOwner: waitsForOwner}
}

// Reserve returns a buffer for the whole of a message, or nil if the stream must
// ask again later. Only with inTurn set may the message take its owner's turn: the
// caller vouches that it will never wait, at another processor, for memory that
// waits for this. A stream that stops asking must call StopWaiting.
func (a *Account) Reserve(owner *Owner, size int, inTurn bool) *Buffer {
	b := a.budget
	ahead, shared := a.bytes > max(readAhead, size), owner.shared+size <= b.share(owner)
	switch {
	case ahead, !shared && !inTurn:
		a.StopWaiting()
		return nil
	case !shared && !a.getsTurn(owner, size):
		return nil
	}
	a.StopWaiting()
	buffer := newBuffer(a, owner, size)
	if a.bytes, buffer.shared = a.bytes+size, shared; shared {
		b.shared, owner.shared = b.shared+size, owner.shared+size
	} else {
		b.turns, owner.turn = append(b.turns, buffer), buffer
	}
	return buffer
}

func (b *Budget) turnRoom() int { return min(b.env.MessageMemory, wire.MaxMessage) }

func (b *Budget) share(owner *Owner) int {
	return max((b.env.MessageMemory-b.turnRoom()-b.shared+owner.shared)/2, b.env.MessageMemory/leastShare)
}

// getsTurn joins the queue, and reports whether the turn has come. Streams whose
// owners are using theirs hold up nobody.
func (a *Account) getsTurn(owner *Owner, size int) bool {
	b := a.budget
	if !a.Waiting() {
		b.waiting = append(b.waiting, a)
	}
	a.owner = owner
	moving := 0
	for _, turn := range b.turns {
		if b.env.Now-turn.movedAt < b.env.LinkTolerance/2 {
			moving += len(turn.Bytes)
		} else if turn.owner.turn == turn && !turn.account.waitsForOwner(turn) {
			turn.owner.turn = nil
		}
	}
	first := slices.IndexFunc(b.waiting, func(other *Account) bool { return other.owner.turn == nil })
	return first >= 0 && b.waiting[first] == a && (moving == 0 || moving+size <= b.turnRoom())
}

// Waiting reports whether the stream is in the queue for a turn.
func (a *Account) Waiting() bool { return a.owner != nil }

// StopWaiting leaves that queue.
func (a *Account) StopWaiting() {
	if a.Waiting() {
		a.owner, a.budget.waiting = nil, control.Without(a.budget.waiting, a)
	}
}

func (a *Account) refund(buffer *Buffer) {
	b, owner, size := a.budget, buffer.owner, len(buffer.Bytes)
	if a.bytes -= size; buffer.shared {
		b.shared, owner.shared = b.shared-size, owner.shared-size
		return
	}
	if b.turns = control.Without(b.turns, buffer); owner.turn == buffer {
		owner.turn = nil
	}
}

// CountFrames notes that streams hold n more frames, or fewer if n is negative.
func (b *Budget) CountFrames(n int) { b.freeFrames -= n }

// HoldFrame keeps a frame that has arrived. It counts once, whether it waits for
// its turn, for applications, or for other members.
func (b *Budget) HoldFrame(frame ring.Frame) {
	if b.holders[frame]++; b.holders[frame] == 1 {
		b.env.Pool.Hold(frame)
		b.freeFrames--
	}
}

// ReleaseFrame undoes a HoldFrame.
func (b *Budget) ReleaseFrame(frame ring.Frame) {
	if b.holders[frame]--; b.holders[frame] == 0 {
		b.env.Pool.Release(frame)
		b.freeFrames++
	}
}

// FrameShare returns how many frames a stream that holds some may hold in all,
// given those that its siblings, the owner's other streams, hold. Half of those count
// a second time, so that no owner takes all; and every stream may hold one.
func (b *Budget) FrameShare(held, siblings int) int {
	return max((b.freeFrames+held-siblings/2)/2, 1)
}

// Overdraft returns by how many frames the one that each may hold has exceeded the budget.
func (b *Budget) Overdraft() int { return -b.freeFrames }
