package replica

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
)

const (
	batchSize = 1024
	// A run of records is sent once it has this many bytes.
	runSize = 8 << 10
)

// A leader is the active's part. Four goroutines share it: serve handles messages,
// confirm consumes them once the standby has their records, greet hears the
// standby's beacons, and protect runs its sessions.
type leader struct {
	*replica
	id      uint64 // tells its promises from those of an earlier process
	inbox   *midplane.Receiver
	handled chan struct{} // nudges confirm
	greeted chan *session // from greet to protect

	mu      sync.Mutex
	session *session // nil while there is no standby
	last    midplane.Message
	run     []byte
	record  []byte
}

func (r *replica) lead(ctx context.Context, term uint32) (err error) {
	l := &leader{replica: r, id: rand.Uint64() | 1, handled: make(chan struct{}, 1), greeted: make(chan *session, 1)}
	r.service.Protected(false)
	unbroken := r.wholeFor(term-1) || r.wholeFor(term) // no other term lies between
	if !unbroken {
		if err := r.recoverState(ctx); err != nil {
			return err
		}
	}
	r.rank.Store(uint64(activeRank(term)))
	r.wholeUntil = math.MaxInt64
	if l.inbox, err = r.node.Listen(r.name); err != nil {
		return err
	}
	defer func() { _ = l.inbox.Close() }() // which leaves what is unconfirmed to the next active
	if !unbroken {
		// An earlier process may have made promises for as long as it had the name.
		l.bind()
	}

	ctx, fail := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { fail(l.confirm(ctx)) })
	helpers.Go(func() { fail(l.greet(ctx)) })
	helpers.Go(func() { fail(l.protect(ctx)) })
	fail(l.serve(ctx))
	helpers.Wait()
	return context.Cause(ctx)
}

func (l *leader) serve(ctx context.Context) error {
	batch := make([]midplane.Message, batchSize)
	for {
		n, err := l.inbox.Receive(ctx, batch)
		l.mu.Lock()
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			l.service.Missed(gap)
			err = nil
		} else if err == nil {
			err = l.handle(batch[:n])
		}
		l.mu.Unlock()
		if err != nil {
			return err
		}
		l.nudge()
	}
}

func (l *leader) nudge() {
	select {
	case l.handled <- struct{}{}:
	default:
	}
}

func (l *leader) handle(batch []midplane.Message) error {
	for rest := batch; len(rest) > 0; {
		n, err := l.handleRun(rest)
		if err != nil {
			return err
		}
		if len(l.run) > runHeaderSize {
			l.session.shipRun(l.run)
		}
		rest = rest[n:]
	}
	l.last = batch[len(batch)-1]
	return nil
}

// handleRun handles some messages of one stream, and leaves their records in run.
func (l *leader) handleRun(messages []midplane.Message) (n int, err error) {
	stream := messages[0].Stream
	last := l.marks.last(stream)
	l.run = append(l.run[:0], make([]byte, runHeaderSize)...)
	for ; n < len(messages) && messages[n].Stream == stream && len(l.run) < runSize; n++ {
		m := &messages[n]
		if m.ID <= last && !m.Datagram {
			continue
		}
		m.Repeat = false
		if l.record, err = l.service.Handle(*m, l.record[:0]); err != nil {
			break
		}
		l.run, last = append(binary.AppendUvarint(l.run, uint64(len(l.record))), l.record...), m.ID
	}
	l.marks.set(stream, last)
	l.run[0] = kindRecords
	binary.BigEndian.PutUint64(l.run[1:], stream)
	binary.BigEndian.PutUint64(l.run[9:], last)
	return n, err
}

func (l *leader) confirm(ctx context.Context) error {
	for {
		select {
		case <-l.handled:
		case <-ctx.Done():
			return ctx.Err()
		}
		last, err := l.secure(ctx)
		if err != nil {
			return err
		}
		if err := l.inbox.Ack(last); err != nil {
			return err
		}
	}
}

// secure returns the last message handled, once the standby has its record, or
// no standby can still believe that it has every record.
func (l *leader) secure(ctx context.Context) (midplane.Message, error) {
	s, last := l.progress()
	if s != nil && s.flush() {
		return last, nil
	}
	// Later promises do not count, since their sessions begin with a snapshot that
	// has the record. A standby that keeps failing would draw them without end.
	promised := time.Duration(l.promisedUntil.Load())
	if s == nil && l.now() >= promised {
		return last, ctx.Err()
	}
	for ; l.now() < promised && ctx.Err() == nil; time.Sleep(eagerBeacon) {
		if s, _ := l.progress(); s != nil && s.flush() {
			return last, nil
		}
	}
	if s != nil {
		select {
		case <-s.dropped:
		case <-ctx.Done():
		}
	}
	return last, cmp.Or(ctx.Err(), l.checkActive())
}

// progress returns the session, if there is one, and the last message handled.
func (l *leader) progress() (*session, midplane.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.session, l.last
}
