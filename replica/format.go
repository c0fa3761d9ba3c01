package replica

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
)

// Each message of a feed begins with one of these.
const (
	kindPart    = iota // of a snapshot, or of a long run
	kindEnd            // of the snapshot: the leader's id, and the marks
	kindRecords        // a run: the stream, the id of its last message, and records behind their lengths
	kindProbe          // nothing: consuming it shows that the standby is still there
	kindRecall         // nothing: the active asks for the standby's state
	kindWhole          // nothing: the snapshot that the standby hands back lacks nothing
	kindLongRun        // nothing: the parts were a run that no message could hold
)

const (
	runHeaderSize = 17
	partSize      = 64 << 10
)

var errMalformed = errors.New("replica: malformed message from the mate")

// maxMarks is twice as many streams as a node receives at once.
const maxMarks = 4096

// marks holds, for each stream, the last message that has taken effect. They are
// part of the replicated state, since a takeover repeats what was unconfirmed.
type marks struct {
	byStream map[uint64]mark
	clock    uint64
}

type mark struct{ id, usedAt uint64 }

func (m *marks) last(stream uint64) uint64 { return m.byStream[stream].id }

func (m *marks) set(stream, id uint64) {
	if m.byStream == nil {
		m.byStream = map[uint64]mark{}
	}
	m.clock++
	m.byStream[stream] = mark{id, m.clock}
	if len(m.byStream) > 2*maxMarks {
		for _, stale := range m.streams()[:maxMarks] {
			delete(m.byStream, stale)
		}
	}
}

// streams returns the streams, the least recently used first.
func (m *marks) streams() []uint64 {
	return slices.SortedFunc(maps.Keys(m.byStream), func(a, b uint64) int {
		return cmp.Compare(m.byStream[a].usedAt, m.byStream[b].usedAt)
	})
}

func (m *marks) appendTo(b []byte) []byte {
	for _, stream := range m.streams() {
		b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, stream), m.last(stream))
	}
	return b
}

func parseMarks(b []byte) (m marks, err error) {
	if len(b)%16 != 0 {
		return m, errMalformed
	}
	for entry := range slices.Chunk(b, 16) {
		m.set(binary.BigEndian.Uint64(entry), binary.BigEndian.Uint64(entry[8:]))
	}
	return m, nil
}
