// Package inspect holds what a node reports about itself. All of it is plain
// data, ready for JSON.
package inspect

import (
	"time"

	"github.com/midplane-net/midplane/wire"
)

// Status is a snapshot of a node.
type Status struct {
	Addr wire.Addr `json:"addr"`
	// Time is by the node's own clock, as are those of its events.
	Time time.Time `json:"time"`
	Role wire.Role `json:"role"`
	// Term is the counter of the highest term known for the logical node.
	Term uint32 `json:"term"`
	// NoWitness is set while the mate is silent and the processor does not take
	// over, because no witness answers either: it may be the one that is cut off.
	NoWitness bool `json:"no_witness,omitempty"`
	// Release and Keys are as in a Peer.
	Release  string   `json:"release"`
	Keys     string   `json:"keys"`
	Settings Settings `json:"settings"`
	// Transport is "memory", or "AF_XDP" and the mode, as in "AF_XDP (generic)".
	Transport string  `json:"transport"`
	Planes    []Plane `json:"planes"`
	// Frames is the size of the frame pool. The NIC's share is not free.
	Frames     int `json:"frames"`
	FreeFrames int `json:"free_frames"`
	// LastEvent is the number of the latest event.
	LastEvent uint64 `json:"last_event"`
	// Counters count frames, and dropped frames by cause, since the start.
	Counters map[string]uint64 `json:"counters"`
}

// Settings are the part of a node's configuration that all cards should share.
type Settings struct {
	// Arbiter is "election" or "external".
	Arbiter           string        `json:"arbiter"`
	LinkTolerance     time.Duration `json:"link_tolerance_ns"`
	HangTimeout       time.Duration `json:"hang_timeout_ns"`
	ProbeInterval     time.Duration `json:"probe_interval_ns"`
	SwitchoverTimeout time.Duration `json:"switchover_timeout_ns"`
}

// A Plane is one of a node's interfaces.
type Plane struct {
	Interface string `json:"interface"`
	MAC       string `json:"mac"`
	MTU       int    `json:"mtu"`
	Carrier   bool   `json:"carrier"`
	// Counters are those of the XDP program and the sockets.
	Counters map[string]uint64 `json:"counters,omitempty"`
}

// A Peer is another processor, as a node knows it.
type Peer struct {
	Addr wire.Addr `json:"addr"`
	// Incarnation differs each time that the processor starts.
	Incarnation string `json:"incarnation"`
	// Up is whether it has been heard from lately.
	Up bool `json:"up"`
	// Role and Term are what it last said of itself.
	Role wire.Role `json:"role"`
	Term uint32    `json:"term"`
	// Link is "none", "opening", "accepted" or "up".
	Link string `json:"link"`
	MAC  string `json:"mac"`
	MTU  int    `json:"mtu"`
	// Release is the version of midplane that it runs.
	Release string `json:"release"`
	// Keys are the fingerprints of the keys that it accepts, with a space between.
	// The first seals. A card of 0.1.0 does not tell.
	Keys string `json:"keys"`
}

// A StreamKind is "group", "connection" or "datagram".
type StreamKind string

// The kinds of stream.
const (
	Group      StreamKind = "group"
	Connection StreamKind = "connection"
	Datagram   StreamKind = "datagram"
)

// A Stream is one sender's ordered messages, seen from either end. Messages
// have ids from 1, and each mark is the id of the last one to get that far.
type Stream struct {
	Name     string     `json:"name"`
	Kind     StreamKind `json:"kind"`
	Outgoing bool       `json:"outgoing"`
	From     wire.Addr  `json:"from"`
	To       wire.Addr  `json:"to,omitempty"` // zero for a group
	// PID is the sending process, if it is on this processor.
	PID int `json:"pid,omitempty"`
	// Sent is the last message to be put in a frame or, at the receiving end,
	// to be taken out of one.
	Sent uint64 `json:"sent"`
	// Resumed, if set, is the stream that this one goes on from.
	Resumed Ending `json:"resumed,omitzero"`
	// QueuedBytes wait in the send queue, behind Sent.
	QueuedBytes int `json:"queued_bytes"`
	// OldestAge is how long the oldest unconsumed message has been waiting.
	OldestAge time.Duration `json:"oldest_age_ns"`
	// Blocked says what holds the stream up, if anything.
	Blocked string `json:"blocked,omitempty"`
	// Members are the receiving processors or, at the receiving end, the
	// receiving applications.
	Members []Member `json:"members"`
}

// An Ending says where a group's stream ended for all its surviving members.
type Ending struct {
	From   wire.Addr `json:"from"`
	Term   uint32    `json:"term"`
	Stream uint64    `json:"stream"`
	Last   uint64    `json:"last"` // the id of its last message
}

// A Member is one receiver of a stream.
type Member struct {
	Addr wire.Addr `json:"addr"`
	// PID is the receiving process. A sender learns it for the process that is
	// furthest behind.
	PID    int  `json:"pid,omitempty"`
	Joined bool `json:"joined"`
	// Reason says why it is not joined.
	Reason string `json:"reason,omitempty"`
	// Awaited is set while a first send, or an Add, waits for it.
	Awaited bool `json:"awaited,omitempty"`
	// Returning is set while its messages are kept for it, after a restart of its
	// daemon or the sender's.
	Returning bool `json:"returning,omitempty"`
	// Sent is the last message that may have reached it.
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
	Consumed uint64 `json:"consumed"`
	// Repairs counts the frames that were sent to it again.
	Repairs uint64 `json:"repairs"`
	// It may never consume the messages from LostFirst to LostLast, unless
	// they are zero.
	LostFirst  uint64 `json:"lost_first,omitempty"`
	LostLast   uint64 `json:"lost_last,omitempty"`
	LostReason string `json:"lost_reason,omitempty"`
}

// An EventKind says what happened.
type EventKind string

// The kinds of event.
const (
	RoleChanged      EventKind = "role"
	RolesOverlapped  EventKind = "overlap" // both mates were active for a while
	SwitchoverFailed EventKind = "switchover-failed"
	NoWitness        EventKind = "no-witness" // the field of Status has become true
	PeerUp           EventKind = "peer-up"
	PeerDown         EventKind = "peer-down"
	PeerRestarted    EventKind = "peer-restarted"
	PeerRoleChanged  EventKind = "peer-role"
	LinkUp           EventKind = "link-up"
	LinkDown         EventKind = "link-down"
	MemberDropped    EventKind = "member-dropped"
	MemberRejoined   EventKind = "member-rejoined"
	MessagesLost     EventKind = "messages-lost"
	CarrierChanged   EventKind = "carrier"
	DuplicateAddress EventKind = "duplicate-address"
	ForeignKey       EventKind = "foreign-key"
	// A client adds these to its daemon's events, and so does whoever follows another card's.
	DaemonLost EventKind = "daemon-lost"
	DaemonBack EventKind = "daemon-back"
)

// An Event is something that happened to a node, with its reason.
type Event struct {
	// Seq numbers a node's events from 1.
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Addr is the processor that the event is about. For events about
	// processors, Role and Term are its own.
	Addr   wire.Addr `json:"addr,omitempty"`
	Role   wire.Role `json:"role"`
	Term   uint32    `json:"term"`
	Stream string    `json:"stream,omitempty"`
	Reason string    `json:"reason,omitempty"`
}
