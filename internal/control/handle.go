package control

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// The bounds and the default of a send queue's size in bytes.
const (
	MinQueue     = 64 << 10
	DefaultQueue = 512 << 10
	MaxQueue     = 64 << 20
)

// DefaultStall is how long a receiver may consume nothing, unless its sender says otherwise.
const DefaultStall = 10 * time.Second

// A SenderSpec describes a sending handle.
type SenderSpec struct {
	Kind    inspect.StreamKind
	Name    string
	Members []wire.Addr // of a group
	Target  wire.Addr   // of a connection, or of datagrams
	PID     int
	// Open makes a group's members of whoever subscribes, beside those named.
	Open bool
	// Prefer is the instance that a connection to any begins with, if it is there.
	Prefer Instance
	// Roleless has the stream speak for the processor, whatever its role.
	Roleless bool
	// Durable says that the application keeps each message until it is settled, and
	// would take the stream on to the next daemon.
	Durable bool

	QueueBytes int
	Priority   wire.Priority
	Ack        wire.AckConditions
	Stall      time.Duration // how long a receiver may consume nothing
	MaxLag     time.Duration // of a group; zero for no limit
	Hold       time.Duration // of a connection
	// Resume has a group go on with the ids of its predecessor's stream.
	Resume    bool
	Snapshots uint64 // as in a join
	// Transient says that a connection's service is there already, and never comes
	// back. The stream ends when its receiver goes, and does not outlast a Close.
	Transient bool
	// Expendable says that the application makes good what is lost, so the node does not report it.
	Expendable bool
}

// An Instance is one listener of a service.
type Instance struct {
	Addr   wire.Addr
	Number uint32
}

// NewSenderSpec returns a spec with the default settings.
func NewSenderSpec(kind inspect.StreamKind, name string) SenderSpec {
	return SenderSpec{
		Kind: kind, Name: name,
		QueueBytes: DefaultQueue,
		Ack:        wire.AckConditions{Messages: 8192, Micros: 1000, Priority: 2},
		Stall:      DefaultStall,
		Hold:       time.Minute,
	}
}

// Check returns what is wrong with a spec, which may come from another process.
func (s *SenderSpec) Check() error {
	switch {
	case s.Kind != inspect.Group && s.Kind != inspect.Connection && s.Kind != inspect.Datagram:
		return fmt.Errorf("midplane: unknown kind of stream %q", s.Kind)
	case s.Kind == inspect.Datagram && s.Target == wire.Any:
		return errors.New("midplane: only a connection can go to any instance: give datagrams an address")
	case (s.Open || s.Target == wire.Any) && Private(s.Name):
		return fmt.Errorf("midplane: names that begin with %q are not in the directory", PrivatePrefix)
	case s.Transient && s.Target == wire.Any:
		return errors.New("midplane: a connection to any instance holds its messages for the next")
	case s.Roleless && s.Resume:
		return errors.New("midplane: a group resumes as its node's active, so it cannot speak for its processor")
	case s.Kind != inspect.Group && !s.Target.Valid() && s.Target != wire.Any:
		return fmt.Errorf("midplane: %v is no address to send to", s.Target)
	case s.QueueBytes < MinQueue || s.QueueBytes > MaxQueue || bits.OnesCount(uint(s.QueueBytes)) != 1:
		return fmt.Errorf("midplane: a queue size must be a power of two from 64 KiB to 64 MiB, not %d", s.QueueBytes)
	case s.Priority > wire.MaxPriority || s.Ack.Priority > wire.MaxPriority:
		return fmt.Errorf("midplane: a priority must be at most %d", wire.MaxPriority)
	case s.Kind != inspect.Group && (s.Resume || s.Snapshots != 0):
		return errors.New("midplane: only a group can resume, or have snapshots")
	case s.Stall <= 0 || s.Hold <= 0 || s.MaxLag < 0:
		return fmt.Errorf("midplane: stall, hold and lag times must be positive, not %v, %v and %v", s.Stall, s.Hold, s.MaxLag)
	}
	return cmp.Or(checkName(s.Name), CheckMembers(s.Members))
}

// CheckMembers returns what is wrong with a list of a group's members.
func CheckMembers(members []wire.Addr) error {
	if len(members) > MaxPeers {
		return fmt.Errorf("%w: a group has at most %d members", ErrLimit, MaxPeers)
	}
	for _, addr := range members {
		if !addr.IsProcessor() && addr != addr.Node() {
			return fmt.Errorf("midplane: %v cannot be a member: name a processor or a logical node", addr)
		}
	}
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > wire.MaxName {
		return fmt.Errorf("midplane: a name must have 1 to %d bytes, not %d", wire.MaxName, len(name))
	}
	return nil
}

// A ReceiverSpec describes a receiving handle.
type ReceiverSpec struct {
	Name  string
	Group bool // a subscription, not a service
	// Eager has each session begin with a gap, even an empty one, so that the
	// application need not wait for a message to learn where it stands.
	Eager bool
	// Ends asks for a notice when a stream is over, or its sender lost.
	Ends bool
	// Returns says that the application outlives its daemon. It gets those notices
	// too, and unless it is eager one when a session begins.
	Returns bool
	// Shared lets other listeners that say so be instances of the service beside it.
	Shared bool
	PID    int
}

// Check returns what is wrong with a spec.
func (s *ReceiverSpec) Check() error {
	if s.Group && s.Shared {
		return errors.New("midplane: only a listener can be an instance: every subscriber gets every message")
	}
	return checkName(s.Name)
}

// The bits of an outbox's state word.
const (
	// StateOpen allows the first message: a group has its members.
	StateOpen uint32 = 1 << iota
	// StateComplete says that no member is awaited.
	StateComplete
	// StateLossy says that some member may have lost a message.
	StateLossy
	// StateShut says that the stream takes no more messages.
	StateShut
	// StateRetired says that, after a switchover, it finishes those that it has
	// whether or not it is closed.
	StateRetired
	// StateEnded says that the engine has finished with the outbox.
	StateEnded
	// StateOverdue says that a shut stream has long made no progress. It goes on,
	// but whoever closes it is to wait no more.
	StateOverdue
	// StateUnread says that a member's application has yet to consume the notice
	// that began its session, and so perhaps to ask for a snapshot.
	StateUnread

	// StateChange is added whenever a member may have joined, or ceased to be awaited,
	// and whenever a connection to any instance has others to choose from.
	StateChange uint32 = 1 << 16
)

// StateUrgent is the bit of an inbox's state word that asks for a kick as soon
// as the application has caught up, because a sender or a switchover waits.
const StateUrgent uint32 = 1

// An outbox holds messages just as a frame does, each behind a short prefix.
// One longer than MaxInline, or with a Marking, goes in chunks.
const (
	MaxInline       = 16 << 10
	ChunkHeaderSize = 13
	chunkEscape     = 0xffff
)

// A Marking sets one message apart. It is carried by the header of the frames,
// which the message then has to itself.
type Marking struct {
	Priority wire.Priority
	Request  bool
}

const requestBit = 0x80

// A Chunk is the header of a piece of a message in an outbox. A record that
// does not continue an unfinished message discards it.
type Chunk struct {
	Marking
	Total, Offset uint32
	Size          uint16
}

// AbortChunk continues no message.
var AbortChunk = Chunk{Offset: wire.MaxMessage + 1}

// Bytes returns the header as it lies in an outbox.
func (c Chunk) Bytes() (b [ChunkHeaderSize]byte) {
	binary.BigEndian.PutUint16(b[:], chunkEscape)
	if b[2] = byte(c.Priority); c.Request {
		b[2] |= requestBit
	}
	binary.BigEndian.PutUint32(b[3:], c.Total)
	binary.BigEndian.PutUint32(b[7:], c.Offset)
	binary.BigEndian.PutUint16(b[11:], c.Size)
	return b
}

// ParseChunk reads the chunk header at the start of b, if there is one.
func ParseChunk(b []byte) (Chunk, bool) {
	if len(b) < ChunkHeaderSize || binary.BigEndian.Uint16(b) != chunkEscape {
		return Chunk{}, false
	}
	return Chunk{
		Marking: Marking{Priority: wire.Priority(b[2] &^ requestBit), Request: b[2]&requestBit != 0},
		Total:   binary.BigEndian.Uint32(b[3:]),
		Offset:  binary.BigEndian.Uint32(b[7:]),
		Size:    binary.BigEndian.Uint16(b[11:]),
	}, true
}

// ParseRecord returns the size of the message or the chunk at the start of b, as it lies
// in an outbox, and whether a message ends with it.
func ParseRecord(b []byte) (size int, last bool) {
	if chunk, ok := ParseChunk(b); ok {
		return ChunkHeaderSize + int(chunk.Size), chunk != AbortChunk && chunk.Offset+uint32(chunk.Size) >= chunk.Total
	}
	length, prefix := wire.ParsePrefix(b)
	return prefix + length, true
}

// A Form says what a Delivery holds.
type Form uint8

// The forms.
const (
	Packed Form = iota // Data is Count messages, each behind a short prefix
	Single             // Data is one message
	// Gap has no data: the messages from First up to End are missing. If that is
	// none, and the receiver is not eager, any from First on may be.
	Gap
	Begin // no data: a session begins, at First
	// End has no data: the stream is over if its Reason is that the sender closed it
	// or died, or for one that has moved the wrong role. Otherwise the sender is lost, and may come back.
	End
)

// Notice reports whether the delivery tells of messages, and has none.
func (f Form) Notice() bool { return f >= Gap }

// Marker reports whether it only marks a place, so that no application is slow for
// leaving it unconsumed.
func (f Form) Marker() bool { return f > Gap }

// A Delivery is the next items for a receiving application: messages of one
// stream, or one notice of a gap.
type Delivery struct {
	Data []byte
	Envelope
}

// An Envelope describes a Delivery. It holds no pointer.
type Envelope struct {
	Stream     uint64 // differs between any two streams
	Sender     wire.Tag
	First, End uint64 // ids
	Repeats    uint64 // ids below it may have been seen before
	Snapshots  uint64 // of a gap, as in the join
	From       wire.Addr
	Count      uint32 // of items
	// Generation is the inbox's when the delivery was made. If it is addressed
	// to a role, a later generation revokes it.
	Generation uint32
	Target     wire.Addr // zero for a group
	Authority  wire.Authority
	Form       Form
	Priority   wire.Priority
	Reason     wire.Reason // of a gap
	Datagram   bool
	Request    bool
	Shared     bool // with other subscribers on this processor
	Revived    bool // the stream has outlived Sender, in which it began
	// Local is set on a notice that the engine knows nothing of, and so does not count.
	Local bool
}

// Final reports whether the delivery is a stream's last. With no reason, it is only for
// the bookmarks: a connection that has moved is now forgotten.
func (e *Envelope) Final() bool {
	return e.Form == End && (e.Reason == wire.ReasonClosed || e.Reason == wire.ReasonDied || e.Reason == wire.ReasonNone)
}

// ForRole reports whether the delivery is addressed to a role.
func (e *Envelope) ForRole() bool { return e.Target != 0 && !e.Target.IsProcessor() }

// Leased reports whether the delivery's items may be taken only under the lease.
func (e *Envelope) Leased() bool { return e.Target == e.Target.Node() }

// A Sink takes a receiving handle's deliveries, in order. Push returns false
// if it has no room yet, and is then given the same delivery later.
type Sink interface{ Push(*Delivery) bool }

// A Source is the application's end of a Sink.
type Source interface{ Pop(*Delivery) bool }
