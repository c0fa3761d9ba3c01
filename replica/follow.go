package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/midplane-net/midplane"
)

var errSessionOver = errors.New("replica: the session is over")

// A follower is the standby's part in one session. Each session has a service of
// its own, so that only the standby that has its snapshot can confirm its records.
type follower struct {
	*replica
	stream, last uint64 // of the latest message
	parts        bytes.Buffer
	restored     bool
	leader       uint64 // that the snapshot came from
	whole        bool   // by the word of a standby that hands its state back
	recalledIn   uint32 // the term of an active that wants the state
}

func (r *replica) follow(ctx context.Context) error {
	beacons, err := r.node.Datagrams(r.node.Addr().Mate(), r.beaconService())
	if err != nil {
		return err
	}
	defer r.closeLater(beacons)
	for {
		if err := (&follower{replica: r}).run(ctx, beacons); !errors.Is(err, errSessionOver) {
			return err
		}
	}
}

func (f *follower) run(ctx context.Context, beacons *midplane.Sender) error {
	name := rand.Uint64()
	records, err := f.node.Listen(sessionService(name))
	if err != nil {
		return err
	}
	defer func() { _ = records.Close() }()

	session, end := context.WithCancelCause(ctx)
	var promise answer
	var helpers sync.WaitGroup
	helpers.Go(func() { end(f.sendBeacons(session, beacons, name)) })
	helpers.Go(func() { end(f.hearAnswers(session, name, &promise)) })
	for m, err := range records.Messages(session) {
		if err := f.take(m, err); err != nil {
			end(err)
			break // a record that is not applied is never confirmed
		}
	}
	helpers.Wait()
	if f.restored && promise.Leader == f.leader {
		f.wholeUntil = promise.SentAt + lease
	}
	if f.recalledIn != 0 {
		return f.handBack(ctx, name, f.recalledIn)
	}
	return context.Cause(session)
}

// take takes an item of the session's stream.
func (f *follower) take(m midplane.Message, err error) error {
	switch _, gap := errors.AsType[*midplane.GapError](err); {
	case gap:
		return errSessionOver
	case err != nil:
		return err
	case m.From != f.node.Addr().Mate():
		return nil
	case bytes.Equal(m.Data, []byte{kindRecall}):
		f.recalledIn = m.Term
		return errSessionOver
	// A repeat from a new daemon, or a new run of the active.
	case m.ID != f.last+1, f.last > 0 && m.Stream != f.stream:
		return errSessionOver
	case len(m.Data) == 0:
		return errMalformed
	}
	f.stream, f.last = m.Stream, m.ID
	switch kind, body := m.Data[0], m.Data[1:]; kind {
	case kindPart:
		f.parts.Write(body)
	case kindEnd:
		return f.restore(body, m.Term)
	case kindRecords:
		return f.apply(m.Data)
	case kindLongRun:
		run := f.parts.Bytes()
		f.parts = bytes.Buffer{}
		return f.apply(run)
	case kindWhole:
		f.whole = true
	}
	return nil
}

// restore replaces the state only once the snapshot is whole, so that the state
// is consistent whenever the active dies.
func (f *follower) restore(end []byte, term uint32) (err error) {
	if len(end) < 8 {
		return errMalformed
	}
	if f.marks, err = parseMarks(end[8:]); err != nil {
		return err
	}
	if err := f.service.Restore(&f.parts); err != nil {
		return fmt.Errorf("replica: restore: %w", err)
	}
	f.parts, f.restored, f.leader, f.wholeUntil = bytes.Buffer{}, true, binary.BigEndian.Uint64(end), 0
	f.rank.Store(uint64(standbyRank(term)))
	return nil
}

func (f *follower) apply(run []byte) error {
	if len(run) < runHeaderSize {
		return errMalformed
	}
	for rest := run[runHeaderSize:]; len(rest) > 0; {
		length, prefix := binary.Uvarint(rest)
		if prefix <= 0 || length > uint64(len(rest)-prefix) {
			return errMalformed
		}
		if err := f.service.Apply(rest[prefix:][:length]); err != nil {
			return err
		}
		rest = rest[prefix+int(length):]
	}
	f.marks.set(binary.BigEndian.Uint64(run[1:]), binary.BigEndian.Uint64(run[9:]))
	return nil
}
