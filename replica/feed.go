package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/midplane-net/midplane"
)

// A feed takes one snapshot to the mate, and the records after it. The standby
// names it by a token, and it goes to a service of that name, so that only the
// process that has the snapshot can confirm the records. Anything that breaks it
// ends it for good.

var errFeedOver = errors.New("replica: the feed is over")

func feedService(token uint64) string { return fmt.Sprintf("midplane/replica/session/%016x", token) }

// connect opens a feed. Its service listens already, and never comes back.
func (r *replica) connect(token uint64) (*midplane.Sender, error) {
	return r.node.Connect(r.node.Addr().Mate(), feedService(token), midplane.WithHoldTime(2*maxSilence))
}

// snapshot returns the messages that carry the state.
func (r *replica) snapshot(leader uint64) ([][]byte, error) {
	var state parts
	if err := r.service.Snapshot(&state); err != nil {
		return nil, fmt.Errorf("replica: snapshot: %w", err)
	}
	return append(state, r.marks.appendTo(binary.BigEndian.AppendUint64([]byte{kindEnd}, leader))), nil
}

// parts are the messages that carry bytes of any length.
type parts [][]byte

func (p *parts) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, partSize) {
		if n := len(*p); n > 0 && len((*p)[n-1]) < partSize {
			(*p)[n-1] = append((*p)[n-1], piece...)
		} else {
			*p = append(*p, append([]byte{kindPart}, piece...))
		}
	}
	return len(data), nil
}

// deliver returns once the mate has consumed the messages, and all before them.
func deliver(ctx context.Context, feed *midplane.Sender, messages ...[]byte) error {
	for _, message := range messages {
		if err := feed.Send(ctx, message); err != nil {
			return err
		}
	}
	return feed.Flush(ctx)
}

// An intake is the receiving end of a feed.
type intake struct {
	*replica
	stream, last uint64 // of the latest message
	parts        bytes.Buffer
	restored     bool
	leader       uint64 // that the snapshot came from
	whole        bool   // by the word of a standby that hands its state back
}

// take takes an item of the feed.
func (in *intake) take(m midplane.Message, err error) error {
	switch _, gap := errors.AsType[*midplane.GapError](err); {
	case gap:
		return errFeedOver
	case err != nil:
		return err
	case m.From != in.node.Addr().Mate():
		return nil
	// A repeat from a new daemon, or a new run of the active.
	case m.ID != in.last+1, in.last > 0 && m.Stream != in.stream:
		return errFeedOver
	case len(m.Data) == 0:
		return errMalformed
	}
	in.stream, in.last = m.Stream, m.ID
	switch kind, body := m.Data[0], m.Data[1:]; kind {
	case kindPart:
		in.parts.Write(body)
	case kindEnd:
		return in.restore(body, m.Term)
	case kindRecords:
		return in.apply(m.Data)
	case kindLongRun:
		run := in.parts.Bytes()
		in.parts = bytes.Buffer{}
		return in.apply(run)
	case kindWhole:
		in.whole = true
	}
	return nil
}

// restore replaces the state only once the snapshot is whole, so that the state
// is consistent whenever the active dies.
func (in *intake) restore(end []byte, term uint32) (err error) {
	if len(end) < 8 {
		return errMalformed
	}
	if in.marks, err = parseMarks(end[8:]); err != nil {
		return err
	}
	if err := in.service.Restore(&in.parts); err != nil {
		return fmt.Errorf("replica: restore: %w", err)
	}
	in.parts, in.restored, in.leader, in.wholeUntil = bytes.Buffer{}, true, binary.BigEndian.Uint64(end), 0
	in.rank.Store(uint64(copyRank(term)))
	return nil
}

func (in *intake) apply(run []byte) error {
	if len(run) < runHeaderSize {
		return errMalformed
	}
	for rest := run[runHeaderSize:]; len(rest) > 0; {
		length, prefix := binary.Uvarint(rest)
		if prefix <= 0 || length > uint64(len(rest)-prefix) {
			return errMalformed
		}
		if err := in.service.Apply(rest[prefix:][:length]); err != nil {
			return err
		}
		rest = rest[prefix+int(length):]
	}
	in.marks.set(binary.BigEndian.Uint64(run[1:]), binary.BigEndian.Uint64(run[9:]))
	return nil
}
