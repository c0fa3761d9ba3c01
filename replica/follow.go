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

// The standby's beacon tells the active that it is there. It may be lost, and
// the active may give the standby up at any time, so it never stops.
const (
	eagerBeacon = 2 * time.Millisecond
	calmBeacon  = 250 * time.Millisecond
)

// A follower is the standby's part.
type follower struct {
	*replica
	name     uint64 // of its sessions
	stream   uint64 // of the present session
	snapshot bytes.Buffer
}

func (r *replica) follow(ctx context.Context) error {
	f := &follower{replica: r, name: rand.Uint64()}
	records, err := r.node.Listen(r.channel("records"))
	if err != nil {
		return err
	}
	// A record that is not applied by then is never confirmed, so its message
	// comes again.
	defer records.Close()

	ctx, fail := context.WithCancelCause(ctx)
	var beacon sync.WaitGroup
	beacon.Go(func() { fail(f.beacon(ctx)) })
	for m, err := range records.Messages(ctx) {
		if _, gap := errors.AsType[*midplane.GapError](err); gap {
			continue // the active has given a session up, and will start another
		}
		if err == nil {
			err = f.take(m)
		}
		if err != nil {
			records.PutBack()
			fail(err)
			break
		}
	}
	beacon.Wait()
	return context.Cause(ctx)
}

func (f *follower) beacon(ctx context.Context) error {
	beacons, err := f.node.Datagrams(f.node.Addr().Mate(), f.channel("beacon"))
	if err != nil {
		return err
	}
	defer f.closeLater(beacons)
	for interval := eagerBeacon; ; interval = min(interval+interval/4, calmBeacon) {
		if err := beacons.Send(ctx, binary.BigEndian.AppendUint64(nil, f.name)); err != nil {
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
	if len(m.Data) == 0 {
		return errMalformed
	}
	kind, body := m.Data[0], m.Data[1:]
	switch {
	case kind == kindBegin && len(body) == 8 && binary.BigEndian.Uint64(body) == f.name:
		f.stream, f.snapshot = m.Stream, bytes.Buffer{}
	case m.Stream != f.stream: // a session that the beacon is about to end
	case kind == kindPart:
		f.snapshot.Write(body)
	case kind == kindEnd:
		return f.restore(body)
	case kind == kindRecords:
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
