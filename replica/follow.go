package replica

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
)

// The standby's beacon names the session that it wants, and says that it is
// alive. Beacons may be lost, so at first they come fast.
const (
	eagerBeacon = 2 * time.Millisecond
	calmBeacon  = maxSilence / 10
)

var errSessionOver = errors.New("replica: the session is over")

// A follower is the standby's part in one session. Each session has a service of
// its own, so that only the standby that has its snapshot can confirm its records.
type follower struct {
	*replica
	stream, last uint64 // of the latest message
	snapshot     bytes.Buffer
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

	ctx, fail := context.WithCancelCause(ctx)
	var beaconing sync.WaitGroup
	beaconing.Go(func() { fail(beacon(ctx, beacons, name)) })
	for m, err := range records.Messages(ctx) {
		if _, gap := errors.AsType[*midplane.GapError](err); gap {
			err = errSessionOver
		} else if err == nil {
			err = f.take(m)
		}
		if err != nil {
			records.PutBack() // a record that is not applied is never confirmed
			fail(err)
			break
		}
	}
	beaconing.Wait()
	return context.Cause(ctx)
}

func beacon(ctx context.Context, beacons *midplane.Sender, name uint64) error {
	for interval := eagerBeacon; ; interval = min(interval+interval/4, calmBeacon) {
		if err := beacons.Send(ctx, binary.BigEndian.AppendUint64(nil, name)); err != nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *follower) take(m midplane.Message) error {
	switch {
	case m.From != f.node.Addr().Mate():
		return nil
	// A dismissal, a repeat from a new daemon, or a new run of the active.
	case m.Datagram, m.ID != f.last+1, f.last > 0 && m.Stream != f.stream:
		return errSessionOver
	case len(m.Data) == 0:
		return errMalformed
	}
	f.stream, f.last = m.Stream, m.ID
	switch kind, body := m.Data[0], m.Data[1:]; kind {
	case kindPart:
		f.snapshot.Write(body)
	case kindEnd:
		return f.restore(body)
	case kindRecords:
		return f.apply(m.Data)
	}
	return nil
}

// restore replaces the state only once the snapshot is whole, so that the state
// is consistent whenever the active dies.
func (f *follower) restore(encoded []byte) (err error) {
	if f.marks, err = parseMarks(encoded); err != nil {
		return err
	}
	if err := f.service.Restore(&f.snapshot); err != nil {
		return fmt.Errorf("replica: restore: %w", err)
	}
	f.snapshot = bytes.Buffer{}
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
