package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// keepReminder is how long frames are kept with no news before the member asks
// whether it still must.
const keepReminder = 100 * time.Millisecond

// A keep holds a group's frames, up to the first one missing, until the sender
// says that every member has them. If the sender dies first, the members
// complete each other's streams from their keeps.
type keep struct {
	path   *Path
	lane   wire.Lane
	first  wire.Seq
	frames ring.Deque[slot]
	dropAt time.Duration // in a salvage
}

func (k *keep) add(s *slot) {
	k.path.hold(s.frame)
	*k.frames.Push() = *s
}

// trim frees the frames before stable.
func (k *keep) trim(stable wire.Seq) {
	for ; k.frames.Len() > 0 && k.first.Before(stable); k.first++ {
		k.path.release(k.frames.At(0).frame)
		k.frames.Drop()
	}
}

func (k *keep) end() wire.Seq { return k.first + wire.Seq(k.frames.Len()) }

func (k *keep) holding() wire.Holding {
	return wire.Holding{Lane: k.lane, Range: wire.Range{First: k.first, Count: uint16(k.frames.Len())}}
}

// relay sends a kept frame to another member, sealed again as its sender would
// now: the key that it came under may have been withdrawn.
func (k *keep) relay(seq wire.Seq, sender, to *control.Peer) {
	p, s := k.path, k.frames.At(int(seq-k.first))
	frame, ok := p.Pool.Get()
	if !ok {
		return
	}
	defer p.Pool.Release(frame)
	header := wire.Header{Kind: wire.KindData, Source: sender.Addr, Lane: k.lane, Seq: seq}
	original := imprint{s.seal, [wire.TagSize]byte(s.payload[len(s.payload):][:wire.TagSize])}
	length, same := original.reseal(p.Wire.Body(frame), p.scratch, sender.Seals[0], header, &s.header, s.payload)
	if !same {
		return
	}
	p.Wire.Unicast(to, frame, length)
	p.Counters[control.Relays]++
}

// stabilize notes that every member has the frames before stable.
func (in *inbound) stabilize(stable wire.Seq) {
	if in.stable.Before(stable) {
		in.stable, in.keepingSince = stable, 0
		in.keep.trim(stable)
	}
}

// retain keeps the frame that has just come into order, unless it is stable.
func (in *inbound) retain(s *slot) {
	if in.group == 0 || in.received.Before(in.stable) {
		return
	}
	if in.keep.frames.Len() == 0 {
		in.keep.first = in.received
	}
	in.keep.add(s)
}

// early reports whether this member has joined ahead of frames that another
// still lacks. It delivers nothing yet, since if the sender died it could
// consume what the others cannot reach.
func (in *inbound) early() bool { return in.stable.Before(in.first) }

// remindIfDue has the next ACK ask about kept frames, and returns when that is due.
func (in *inbound) remindIfDue() time.Duration {
	now := in.path.Now
	if in.keep.frames.Len() == 0 && !in.early() {
		in.keepingSince = 0
		return control.Never
	}
	if in.keepingSince != 0 && now >= in.keepingSince+keepReminder {
		in.owed, in.reminding, in.keepingSince = true, true, 0
	}
	if in.keepingSince == 0 {
		in.keepingSince = now
	}
	return in.keepingSince + keepReminder
}
