package control

// A Counter names one of a node's statistics.
type Counter uint8

// The counters.
const (
	FramesReceived Counter = iota
	FramesSent
	DataFramesSent
	Repairs
	Replays
	Relays
	AcksSent
	NaksSent
	PollsSent
	SecondCopies
	MessagesLost
	DroppedTruncated
	DroppedVersion
	DroppedMalformed
	DroppedForeignKey
	DroppedForged
	DroppedUntrusted
	DroppedReplayed
	DroppedUnjoined
	DroppedDuplicate
	DroppedOverShare
	DroppedFenced
	DroppedDatagram
	DroppedUnsendable
	counters
)

var counterNames = [counters]string{
	FramesReceived:    "frames_received",
	FramesSent:        "frames_sent",
	DataFramesSent:    "data_frames_sent",
	Repairs:           "repairs",
	Replays:           "replays",
	Relays:            "relays",
	AcksSent:          "acks_sent",
	NaksSent:          "naks_sent",
	PollsSent:         "polls_sent",
	SecondCopies:      "second_copies",
	MessagesLost:      "messages_lost",
	DroppedTruncated:  "dropped_truncated",
	DroppedVersion:    "dropped_version",
	DroppedMalformed:  "dropped_malformed",
	DroppedForeignKey: "dropped_foreign_key",
	DroppedForged:     "dropped_forged",
	DroppedUntrusted:  "dropped_untrusted",
	DroppedReplayed:   "dropped_replayed",
	DroppedUnjoined:   "dropped_unjoined",
	DroppedDuplicate:  "dropped_duplicate",
	DroppedOverShare:  "dropped_over_share",
	DroppedFenced:     "dropped_fenced",
	DroppedDatagram:   "dropped_datagram",
	DroppedUnsendable: "dropped_unsendable",
}

// Counters holds a value for each Counter.
type Counters [counters]uint64

// ByName returns the values under the names that users see.
func (c *Counters) ByName() map[string]uint64 {
	named := make(map[string]uint64, len(c))
	for counter, value := range c {
		named[counterNames[counter]] = value
	}
	return named
}
