package control

import "reflect"

// Counters are a node's statistics, each tagged with the name that users see.
type Counters struct {
	FramesReceived    uint64 `name:"frames_received"`
	FramesSent        uint64 `name:"frames_sent"`
	DataFramesSent    uint64 `name:"data_frames_sent"`
	Repairs           uint64 `name:"repairs"`
	Replays           uint64 `name:"replays"`
	Relays            uint64 `name:"relays"`
	AcksSent          uint64 `name:"acks_sent"`
	NaksSent          uint64 `name:"naks_sent"`
	PollsSent         uint64 `name:"polls_sent"`
	SecondCopies      uint64 `name:"second_copies"`
	MessagesLost      uint64 `name:"messages_lost"`
	DroppedTruncated  uint64 `name:"dropped_truncated"`
	DroppedVersion    uint64 `name:"dropped_version"`
	DroppedMalformed  uint64 `name:"dropped_malformed"`
	DroppedForeignKey uint64 `name:"dropped_foreign_key"`
	DroppedForged     uint64 `name:"dropped_forged"`
	DroppedUntrusted  uint64 `name:"dropped_untrusted"`
	DroppedReplayed   uint64 `name:"dropped_replayed"`
	DroppedUnjoined   uint64 `name:"dropped_unjoined"`
	DroppedDuplicate  uint64 `name:"dropped_duplicate"`
	DroppedOverShare  uint64 `name:"dropped_over_share"`
	DroppedFenced     uint64 `name:"dropped_fenced"`
	DroppedDatagram   uint64 `name:"dropped_datagram"`
	DroppedUnsendable uint64 `name:"dropped_unsendable"`
}

// ByName returns the values under their names.
func (c *Counters) ByName() map[string]uint64 {
	named := map[string]uint64{}
	for field, value := range reflect.ValueOf(c).Elem().Fields() {
		named[field.Tag.Get("name")] = value.Uint()
	}
	return named
}
