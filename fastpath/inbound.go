package fastpath

import (
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

type streamKey struct {
	sender wire.Tag
	lane   wire.Lane
}

// id returns what applications call the stream.
func (k streamKey) id() uint64 { return uint64(k.sender) + uint64(k.lane) }

// An inbound is the receiving end of a stream. It outlasts its sessions, so
// that a message is delivered once however often the sender joins again.
type inbound struct {
	path   *Path
	peer   *control.Peer
	key    streamKey
	name   string
	target wire.Addr // zero for a group
	group  uint16

	// The latest session.
	epoch      uint32
	active     bool
	confirmed  bool        // by the sender, or in no need of it
	reason     wire.Reason // why it is not
	conditions wire.AckConditions
	stall      time.Duration
	start      uint64 // the first message that is due
	first      wire.Seq
	authority  wire.Authority // of the latest frame
	snapshots  uint64
	follows    uint64 // the stream whose ids it goes on with

	// Every member of a group has the frames before stable. Later ones are kept.
	stable wire.Seq
	keep   *keep
	rescue *rescue // set once the sender is lost

	// window holds the frames from base on that are not yet unpacked. It has a
	// slot for each that is known to have been sent and that there is room for.
	window                 ring.Deque[slot]
	present                int
	base                   wire.Seq
	received               wire.Seq      // the first one missing
	known                  wire.Seq      // the first one not known to have been sent
	counted, countedByName time.Duration // by the censuses
	charge                 *charge
	turn                   wire.Seq // the last frame that was given its turn for memory
	unpacker

	asked, told bool // it has carried requests, and other messages
	doubt, over bool
	unlinkedAt  time.Duration
	pollSeq     wire.Seq

	taps []*tap
	// Messages below consumed are done with; it is exact only without a session.
	// Those below seen may have been shown to some application.
	consumed, seen uint64
	abandoned      wire.Span

	feedback
	reordering reordering
}

// A slot is a frame's place in the window.
type slot struct {
	payload           []byte // nil until it arrives
	frame             ring.Frame
	header            wire.Data
	seal              *wire.Seal
	missedAt, askedAt time.Duration // the first NAK for it, and the last
	asks              int
}

func (in *inbound) forRole() bool { return in.group == 0 && !in.target.IsProcessor() }

// Data takes a data frame, which it authenticates only if it is wanted.
func (p *Path) Data(from *control.Peer, seal *wire.Seal, h *wire.Header, frame ring.Frame, body []byte) {
	in := p.latest
	if in == nil || in.peer != from || in.key.lane != h.Lane {
		if in = p.byKey[streamKey{from.Incarnation.Tag(), h.Lane}]; in == nil {
			p.Counters[control.DroppedUnjoined]++
			return
		}
		p.latest = in
	}
	if cause, ok := in.wanted(h.Seq); !ok {
		p.Counters[cause]++
		return
	}
	payload, err := seal.Open(body, wire.DataHeaderSize)
	if err != nil {
		p.Counters[control.DroppedForged]++
		return
	}
	header := wire.ParseData(body)
	if in.rescue == nil && !in.admits(header.Authority) {
		p.Counters[control.DroppedFenced]++
		return
	}
	in.learn(h.Seq + 1)
	in.stabilize(header.Stable(h.Seq))
	s := in.window.At(int(h.Seq - in.base))
	s.payload, s.frame, s.header, s.seal = payload, frame, header, seal
	if late := p.Now - s.missedAt; s.asks == 1 {
		in.reordering.repaired(h.Seq, s.askedAt, p.Now, in.repairTime)
	} else if s.asks == 0 && s.missedAt != 0 {
		in.reordering.overtaken(late)
	}
	in.place(s)
}

// admits reports whether to take a frame straight from its sender.
func (in *inbound) admits(authority wire.Authority) bool {
	in.peer.Heard++
	if in.group != 0 && in.peer.Fenced(authority) {
		in.path.Slow.CorrectRole(in.peer)
		in.freeze(wire.ReasonFenced)
		return false
	}
	if !in.peer.Announced(authority) {
		return false
	}
	if authority.Term >= in.authority.Term {
		in.authority = authority
	}
	return true
}

// wanted reports whether a frame is to be kept, or else why not.
func (in *inbound) wanted(seq wire.Seq) (control.Counter, bool) {
	index := seq - in.base
	switch {
	case !in.active:
		in.owed = true
		in.touch()
		return control.DroppedUnjoined, false
	case seq.Before(in.received), index < wire.Seq(in.window.Len()) && in.window.At(int(index)).payload != nil:
		in.reordering.repeated(seq, in.path.Wire.Planes(), in.path.Now)
		return control.DroppedDuplicate, false
	}
	return control.DroppedOverShare, index < in.limit()-in.base
}

// limit returns the first frame that there is no room for. It moves as
// applications consume, and as fragments are copied out.
func (in *inbound) limit() wire.Seq {
	if in.rescue != nil { // the sender's own window has bounded these
		return in.rescue.target
	}
	queued, siblings := in.queuedFrames()
	unpacked := max(queued, in.keep.frames.Len()) // both are the latest frames
	share := in.path.receiving.FrameShare(unpacked+in.present, siblings)
	return in.base + wire.Seq(max(min(maxWindow-queued, share-unpacked), 0))
}

// offer returns the limit to tell the sender, and the window that it is drawn
// from. Busy streams are offered no more than they could all take up at once.
func (in *inbound) offer() (limit wire.Seq, window int) {
	p := in.path
	queued, siblings := in.queuedFrames()
	fair := max(min(p.SharedFrames/(p.census.busy()+1), 2*p.SharedFrames/(3*in.charge.census.busy()+1)), 1)
	window = min(fair, p.receiving.FrameShare(queued, siblings), maxWindow)
	if in.stuck() {
		return in.base, window
	}
	return earlier(in.limit(), in.base+wire.Seq(max(fair-queued, 0))), window
}

// queuedFrames returns how many frames wait for the slowest application, and how
// many of other streams do.
func (in *inbound) queuedFrames() (frames, siblings int) {
	for _, t := range in.taps {
		if t.attached {
			frames, siblings = max(frames, t.frames), max(siblings, t.receiver.frames-t.frames)
		}
	}
	return frames, siblings
}

// learn notes that every frame before next has been sent.
func (in *inbound) learn(next wire.Seq) {
	in.known = later(in.known, next)
	for end := earlier(in.known, in.limit()); (in.base + wire.Seq(in.window.Len())).Before(end); {
		in.window.Push()
	}
}

// place keeps the frame that has come to a slot, and passes on all that are now in order.
func (in *inbound) place(s *slot) {
	p := in.path
	if queued, _ := in.queuedFrames(); in.present > 0 || queued > 0 {
		in.charge.census.count(&in.countedByName, p.Now)
		p.census.count(&in.counted, p.Now)
	}
	in.noteArrival(s)
	p.hold(s.frame)
	in.present++
	for i := int(in.received - in.base); i < in.window.Len() && in.window.At(i).payload != nil; i++ {
		in.retain(in.window.At(i))
		in.received++
	}
	if in.rescue != nil {
		in.rescue.salvage.due = true
	}
	in.reviewTaps()
	in.drain()
	in.touch()
}

// drain unpacks the frames that are in order, as far as memory allows.
func (in *inbound) drain() {
	for in.confirmed && !in.early() && in.base != in.received && in.unpack(in.window.At(0)) {
		in.popSlot()
	}
}

func (in *inbound) popSlot() {
	in.vacate(in.window.At(0))
	in.window.Drop()
	in.base++
}

func (in *inbound) vacate(s *slot) {
	if s.payload != nil {
		in.path.release(s.frame)
		in.present--
		s.payload = nil
	}
}
