// Package recovery is what becomes of a group when its sender is lost.
//
//	kept.go       members keep each frame until all have it
//	agreement.go  survivors complete each other's streams from those
//	history.go    each subscriber remembers where the stream ended
//	resume.go     the next sender asks them, and goes on from there
package recovery

import (
	"time"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Frame is a data frame that has been opened in place.
type Frame struct {
	Payload []byte // which its tag still follows
	Buffer  ring.Frame
	Header  wire.Data
	Seal    *wire.Seal
}

// Kept holds a group's frames, up to the first one missing, until the sender says
// that every member has them.
type Kept struct {
	budget *memory.Budget
	lane   wire.Lane
	first  wire.Seq
	frames ring.Deque[Frame]
	dropAt time.Duration // in an agreement
}

// NewKept returns an empty store for the frames of a lane.
func NewKept(budget *memory.Budget, lane wire.Lane) *Kept { return &Kept{budget: budget, lane: lane} }

// Len returns the number of frames.
func (k *Kept) Len() int { return k.frames.Len() }

// Add keeps the frame that follows the last.
func (k *Kept) Add(seq wire.Seq, frame *Frame) {
	if k.Len() == 0 {
		k.first = seq
	}
	k.budget.HoldFrame(frame.Buffer)
	*k.frames.Push() = *frame
}

// Trim frees the frames before stable.
func (k *Kept) Trim(stable wire.Seq) {
	for ; k.Len() > 0 && k.first.Before(stable); k.first++ {
		k.budget.ReleaseFrame(k.frames.At(0).Buffer)
		k.frames.Drop()
	}
}

// Clear frees every frame.
func (k *Kept) Clear() { k.Trim(k.first + wire.Seq(k.Len())) }

// relay sends a kept frame to another member, sealed again as its sender would
// now: the key that it came under may have been withdrawn.
func (all *Agreements) relay(k *Kept, seq wire.Seq, sender, to *control.Peer) {
	frame, ok := all.Pool.Get()
	if !ok {
		return
	}
	defer all.Pool.Release(frame)
	f, header := k.frames.At(int(seq-k.first)), wire.Header{Kind: wire.KindData, Source: sender.Addr, Lane: k.lane, Seq: seq}
	original := f.Seal.Imprint(f.Payload[:len(f.Payload)+wire.TagSize])
	// This fails if an application has written to the message.
	if length := sender.Seals[0].Reseal(all.Wire.Body(frame), all.scratch[:], original, header, &f.Header, f.Payload); length > 0 {
		all.Wire.Unicast(to, frame, length)
		all.Counters.Relays++
	}
}
