package midplane

import (
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/wire"
)

// A Message is one message of a stream.
type Message struct {
	// Data is valid until the message is consumed or its Receiver is closed, and
	// must not be changed. Copy what you keep.
	Data []byte
	// Stream and ID name the message on the whole chassis, and stay the same if
	// it is repeated. Ids count from 1. A datagram's Stream is zero.
	Stream, ID uint64
	// From is the sending processor. It sent the message in that Role, Active or
	// Standby, during the term with that counter. What is sent [AsProcessor] is never
	// the active's.
	From Addr
	Term uint32
	Role Role

	Priority Priority
	Datagram bool
	// Request is set if the sender waits for a [Receiver.Reply].
	Request bool
	// Repeat is set if this or an earlier application may have seen the message
	// before, as after a takeover. Its effects may already be in place.
	Repeat bool
	// NewSender is set on the first message that a logical node sends as active
	// from another processor than before, or after a restart. Unless the change
	// was a planned switchover, the earlier sender's last messages may be missing.
	NewSender bool

	position uint32 // in the inbox, just after it
	inboxID  uint32
}

// senders remembers who last spoke as the active of each logical node.
type senders struct {
	byNode map[Addr]wire.Tag
	latest wire.Tag // spares most look-ups
}

// describe fills in what all messages of a delivery have in common, and reports
// whether the first is from a new sender.
func (known *senders) describe(m *Message, e *control.Envelope) (isNew bool) {
	m.Stream, m.From, m.Term, m.Role, m.Priority, m.Datagram = e.Stream, e.From, e.Authority.Term, Standby, e.Priority, e.Datagram
	if !e.Authority.Active {
		return false
	}
	if m.Role = Active; e.Sender == known.latest || e.Revived {
		return false
	}
	before := known.byNode[e.From.Node()]
	known.byNode[e.From.Node()], known.latest = e.Sender, e.Sender
	return before != 0 && before != e.Sender
}

func notice(e *control.Envelope) error {
	if e.Form == control.Gap {
		return gapError(e)
	}
	moved := e.Reason == wire.ReasonWrongRole
	return &EndError{From: e.From, Stream: e.Stream, Moved: moved, Died: e.Reason != wire.ReasonClosed && !moved, MayReturn: !e.Final()}
}

func gapError(e *control.Envelope) error {
	reason := joinedLate
	switch {
	case e.Reason == handle.DaemonLost:
		reason = "this card's daemon restarted"
	case e.Reason != wire.ReasonNone && e.Reason != wire.ReasonNoReceiver:
		reason = e.Reason.String()
	case e.First == e.End:
		reason = "the end of the stream was not heard"
	}
	return &GapError{From: e.From, Stream: e.Stream, First: e.First, Last: e.End - 1, Reason: reason}
}
