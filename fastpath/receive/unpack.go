package receive

import (
	"slices"

	"github.com/midplane-net/midplane/fastpath/memory"
	"github.com/midplane-net/midplane/internal/control"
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
	carried cargo

	// A message that spans frames is copied out as they come, so that it never
	// holds the window.
	account  *memory.Account
	assembly *memory.Buffer
	missing  int // bytes of it
}

// A cargo is what a stream has brought so far.
type cargo uint8

const (
	requests cargo = 1 << iota
	otherMessages
)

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
	*u = unpacker{nextID: nextID, account: u.account, carried: u.carried}
}

// unpack delivers a frame's messages. It returns false if the frame must wait
// for memory, or has ended the session.
func (s *stream) unpack(at *slot) bool {
	if !s.waiting {
		if !s.isGroup() && s.peer.Fenced(at.Header.Authority) {
			s.side.Slow.CorrectRole(s.peer)
			return s.refuse(&s.side.Counters.DroppedFenced, wire.ReasonFenced)
		}
		if !s.unpackLead(at) {
			return s.refuse(&s.side.Counters.DroppedMalformed, wire.ReasonMalformed)
		}
		// Messages that lie whole in the frame are delivered where they lie.
		if size, count := wire.WholeMessages(at.Payload[s.done:]); count > 0 {
			s.nextID += uint64(count)
			s.deliver(at, control.Packed, at.Payload[s.done:][:size], s.nextID-uint64(count), storage{frame: at.Buffer})
			s.done += size
		}
	}
	rest := at.Payload[s.done:]
	if len(rest) == 0 {
		return true
	}
	length, prefix := wire.ParsePrefix(rest)
	if prefix == 0 || length > wire.MaxMessage || prefix+length <= len(rest) {
		return s.refuse(&s.side.Counters.DroppedMalformed, wire.ReasonMalformed)
	}
	// Until its sender gives it the turn, a group's message may wait at a lower address.
	s.assembly = s.account.Reserve(s.name.owner, length, !s.isGroup() || s.session == frozen || s.turn == s.base)
	if s.waiting = s.assembly == nil; s.waiting {
		return false
	}
	s.missing = length - copy(s.assembly.Bytes, rest[prefix:])
	s.nextID++
	return true
}

func (s *stream) refuse(cause *uint64, reason wire.Reason) bool {
	*cause++
	s.leave(reason)
	return false
}

// unpackLead takes the bytes that go on with an earlier message, and reports
// whether they are what was expected.
func (s *stream) unpackLead(at *slot) bool {
	switch s.done = int(at.Header.Lead); {
	case !s.aligned:
		s.aligned = s.done < len(at.Payload)
		return s.done <= len(at.Payload)
	case s.done != min(s.missing, len(at.Payload)):
		return false
	case s.assembly == nil:
		return true
	}
	s.assembly.Moved()
	message := s.assembly.Bytes
	if s.missing -= copy(message[len(message)-s.missing:], at.Payload[:s.done]); s.missing == 0 {
		s.deliver(at, control.Single, message, s.nextID-1, storage{buffer: s.assembly})
		s.assembly.Release()
		s.assembly = nil
	}
	return true
}

// waitsForApplication reports whether it is for the applications, and not for the
// sender, that a message has stopped moving.
func (s *stream) waitsForApplication(message *memory.Buffer) bool {
	return message != s.assembly || slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.attached && !f.caughtUp() })
}

// deliver offers each application the messages from first up to nextID.
func (s *stream) deliver(at *slot, form control.Form, data []byte, first uint64, held storage) {
	if s.unacked += s.nextID - first; at.Header.Request {
		s.carried |= requests
	} else {
		s.carried |= otherMessages
	}
	for _, f := range s.feeds {
		if !f.attached || f.next >= s.nextID {
			continue
		}
		f.missedUpTo(first)
		d := control.Delivery{Data: data, Envelope: s.envelope(f.next, s.nextID)}
		d.Form, d.Authority, d.Priority, d.Request, d.Shared = form, at.Header.Authority, at.Header.Priority, at.Header.Request, len(s.feeds) > 1
		for range f.next - first { // it had these in an earlier session
			_, next := wire.MessageAt(d.Data, 0)
			d.Data = d.Data[next:]
		}
		f.push(&d, held)
	}
}

func (s *stream) envelope(first, end uint64) control.Envelope {
	return control.Envelope{
		Stream: s.origin.ID(), Sender: s.origin.Sender, Revived: s.origin.Sender != s.key.sender, From: s.peer.Addr, Target: s.terms.Target,
		First: first, End: end, Count: uint32(end - first), Repeats: s.seen,
	}
}
