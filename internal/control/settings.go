package control

import (
	"cmp"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// Release is the version of this code, as hellos tell it.
const Release = "0.2.0-dev"

// FirstRelease is that of a card whose hellos tell none.
const FirstRelease = "0.1.0"

// Limits that no setting changes.
const (
	// MaxPeers leaves room above a full chassis for cards that were removed.
	MaxPeers = 256
	// MaxStreams is how many streams a node sends, and how many it receives.
	MaxStreams = 2048
	// MaxNames is how many listeners and subscriptions a node has together.
	MaxNames = 2048
)

// Settings are a node's configuration, already checked.
type Settings struct {
	Addr wire.Addr
	Keys []wire.Key // the first seals; all are accepted

	ExternalArbiter   bool
	LinkTolerance     time.Duration
	HangTimeout       time.Duration
	ProbeInterval     time.Duration
	SwitchoverTimeout time.Duration
	// RoleProbeEvery is how many datagram frames go to a logical node between
	// probes of its other processor.
	RoleProbeEvery int

	// SharedFrames is what the streams of one direction may hold together,
	// beyond their guaranteed frame each.
	SharedFrames int
	// MessageMemory is the same in bytes, for messages that span frames.
	MessageMemory int

	// Without switches ways of correcting a route off, so that a test can show
	// each to work alone.
	Without Correction
}

// WithDefaults returns s with each zero setting replaced by its default.
func (s Settings) WithDefaults() Settings {
	s.LinkTolerance = cmp.Or(s.LinkTolerance, time.Second)
	s.HangTimeout = cmp.Or(s.HangTimeout, time.Second)
	s.ProbeInterval = cmp.Or(s.ProbeInterval, 5*time.Millisecond)
	s.SwitchoverTimeout = cmp.Or(s.SwitchoverTimeout, time.Second)
	s.RoleProbeEvery = cmp.Or(s.RoleProbeEvery, 10)
	s.SharedFrames = cmp.Or(s.SharedFrames, 2560)
	s.MessageMemory = cmp.Or(s.MessageMemory, 72<<20)
	return s
}

// Describe returns the settings that all cards should share.
func (s *Settings) Describe() inspect.Settings {
	d := inspect.Settings{
		Arbiter: "election", LinkTolerance: s.LinkTolerance, HangTimeout: s.HangTimeout,
		ProbeInterval: s.ProbeInterval, SwitchoverTimeout: s.SwitchoverTimeout,
	}
	if s.ExternalArbiter {
		d.Arbiter = "external"
	}
	return d
}

// SendFrames returns how many frames a node may have in use for sending.
func (s *Settings) SendFrames() int {
	const forControl = 768
	return MaxStreams + s.SharedFrames + forControl
}

// ReceiveFrames returns how many received frames a node may hold.
func (s *Settings) ReceiveFrames() int {
	const notYetTaken = 384 // a batch from a NIC, or what a turn sends to the node itself
	return MaxStreams + s.SharedFrames + notYetTaken
}

// Frames returns how many frames a node may hold at once.
func (s *Settings) Frames() int { return s.SendFrames() + s.ReceiveFrames() }

// Tick returns the period of a node's housekeeping, which is also the longest
// that an idle engine goes without a turn.
func (s *Settings) Tick() time.Duration { return min(s.LinkTolerance, s.HangTimeout) / 10 }

// Linger is for how many link tolerances a stream that may have another life is remembered.
const Linger = 60

// Grace returns how long a daemon that restarts, and its clients, are waited for. It
// is as long as a link takes to break.
func (s *Settings) Grace() time.Duration { return s.LinkTolerance * 7 / 5 }

// A Correction is a way in which a node learns which of two mates is active.
type Correction uint16

// The corrections.
const (
	ByHandshake Correction = 1 << iota
	ByKeepalive
	ByRoleUpdate
	ByLinkBreak
	ByParkTimer
	ByRoleProbe
	ByRestore
	ByHello

	AllCorrections = ByHello<<1 - 1
)

// Uses reports whether a correction is on.
func (s *Settings) Uses(c Correction) bool { return s.Without&c == 0 }
