package fastpath

import (
	"slices"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// An unpacker turns a session's payloads, in order, back into messages.
type unpacker struct {
	nextID uint64 // of the next message to begin
	// aligned is unset until a message boundary has passed. A session may start
	// inside a message that is not due.
	aligned bool
	// done is how much of the oldest frame is unpacked, if it waits for memory.
	done    int
	waiting bool

	// A message that spans frames is copied out as they come, so that it never
	// holds the window.
	account  *memory.Account
	assembly *memory.Buffer
	missing  int // bytes of it
}

// whole returns the id below which all messages have been unpacked.
func (u *unpacker) whole() uint64 {
	if u.missing > 0 {
		return u.nextID - 1
	}
	return u.nextID
}

func (u *unpacker) reset(nextID uint64) {
	u.assembly.Release()
	u.account.StopWaiting()
	*u = unpacker{nextID: nextID, account: u.account}
}

// unpack delivers a frame's messages. It returns false if the frame must wait
// for memory, or has ended the session.
func (in *inbound) unpack(s *slot) bool {
	if !in.waiting {
		if in.group == 0 && in.peer.Fenced(s.header.Authority) {
			in.path.Counters[control.DroppedFenced]++
			in.path.Slow.CorrectRole(in.peer)
			in.leave(wire.ReasonFenced)
			return false
		}
		if !in.unpackLead(s) {
			return in.malformed()
		}
		in.unpackWhole(s)
	}
	rest := s.payload[in.done:]
	if len(rest) == 0 {
		return true
	}
	length, prefix := wire.ParsePrefix(rest)
	if prefix == 0 || length > wire.MaxMessage || prefix+length <= len(rest) {
		return in.malformed()
	}
	in.assembly = in.account.Reserve(in.charge.owner, length, !in.outOfTurn(), in.path.Now)
	if in.waiting = in.assembly == nil; in.waiting {
		return false
	}
	in.missing = length - copy(in.assembly.Bytes, rest[prefix:])
	in.nextID++
	return true
}

// unpackLead takes the bytes that go on with an earlier message, and reports
// whether they are what was expected.
func (in *inbound) unpackLead(s *slot) bool {
	in.done = int(s.header.Lead)
	if !in.aligned {
		in.aligned = in.done < len(s.payload)
		return in.done <= len(s.payload)
	}
	if in.done != min(in.missing, len(s.payload)) {
		return false
	}
	if in.assembly == nil {
		return true
	}
	in.assembly.MovedAt = in.path.Now
	message := in.assembly.Bytes
	in.missing -= copy(message[len(message)-in.missing:], s.payload[:in.done])
	if in.missing == 0 {
		in.deliver(s, control.Single, message, in.nextID-1, storage{buffer: in.assembly})
		in.assembly.Release()
		in.assembly = nil
	}
	return true
}

// unpackWhole delivers the messages that lie whole in a frame, where they lie.
func (in *inbound) unpackWhole(s *slot) {
	size, count := wire.WholeMessages(s.payload[in.done:])
	if count > 0 {
		in.nextID += uint64(count)
		in.deliver(s, control.Packed, s.payload[in.done:][:size], in.nextID-uint64(count), storage{frame: s.frame})
		in.done += size
	}
}

func (in *inbound) malformed() bool {
	in.path.Counters[control.DroppedMalformed]++
	in.leave(wire.ReasonMalformed)
	return false
}

// deliver offers each application the messages from first up to nextID.
func (in *inbound) deliver(s *slot, form control.Form, data []byte, first uint64, held storage) {
	in.unacked += in.nextID - first
	in.asked, in.told = in.asked || s.header.Request, in.told || !s.header.Request
	for _, t := range in.taps {
		if !t.attached || t.next >= in.nextID {
			continue
		}
		t.missedUpTo(first)
		d := control.Delivery{Data: data, Envelope: in.envelope(t.next, in.nextID)}
		d.Form, d.Authority, d.Priority, d.Request = form, s.header.Authority, s.header.Priority, s.header.Request
		d.Shared = in.group != 0 && len(in.taps) > 1
		for range t.next - first { // it had these in an earlier session
			_, next := wire.MessageAt(d.Data, 0)
			d.Data = d.Data[next:]
		}
		t.push(&d, held)
	}
}

func (in *inbound) envelope(first, end uint64) control.Envelope {
	return control.Envelope{
		Stream: in.key.id(), Sender: in.key.sender, From: in.peer.Addr, Target: in.target,
		First: first, End: end, Count: uint32(end - first), Repeats: in.seen,
	}
}

// A storage is where a delivery's bytes are: in a buffer, or else in a frame.
type storage struct {
	frame  ring.Frame
	buffer *memory.Buffer
}

func (in *inbound) waitsForApplication(b *memory.Buffer) bool {
	return b != in.assembly || slices.ContainsFunc(in.taps, func(t *tap) bool { return t.attached && t.pending > 0 })
}
