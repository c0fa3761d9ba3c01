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
	batchSize = 256
	// A run of records is sent once it has this many bytes.
	runSize = 8 << 10
)

// A leader is the active's part. Four goroutines share it: serve handles messages,
// confirm consumes them once the standby has their records, greet hears the
// standby's beacons, and protect looks after the standby.
type leader struct {
	*replica
	id      uint64 // tells its promises from those of an earlier process
	inbox   *midplane.Receiver
	window  *window
	handled chan struct{} // nudges confirm
	greeted chan *standby // from greet to protect

	mu           sync.Mutex // also held around each call of the service
	standby      *standby   // nil while there is none
	strikes      int
	benchedUntil time.Duration
	inHand       inHand
	run          []byte
	record       []byte
}

// inHand describes the messages that are handled, and that confirm has yet to see.
type inHand struct {
	count int
	since time.Duration
	last  midplane.Message
}

// lead serves in a term that began at that time.
func (r *replica) lead(ctx context.Context, term uint32, began time.Duration) (err error) {
	l := &leader{replica: r, id: rand.Uint64() | 1, window: newWindow(), handled: make(chan struct{}, 1), greeted: make(chan *standby, 1)}
	defer r.step.Store(nil)
	r.service.Protected(false)
	unbroken := r.wholeFor(term-1, began) || r.wholeFor(term, began) // no other term lies between
	if !unbroken {
		if err := r.recoverState(ctx); err != nil {
			return err
		}
	}
	r.rank.Store(uint64(servedRank(term)))
	r.servedFrom, r.wholeUntil = r.now(), math.MaxInt64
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
	defer helpers.Wait()
	defer fail(nil)
	return reason(ctx, l.serve(ctx))
}

func (l *leader) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *leader) serve(ctx context.Context) error {
	batch := make([]midplane.Message, batchSize)
	for {
		room, err := l.window.room(ctx)
		if err != nil {
			return err
		}
		n, err := l.inbox.Receive(ctx, batch[:min(room, batchSize)])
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
		nudge(l.handled)
		l.yield()
	}
}

func (l *leader) handle(batch []midplane.Message) error {
	if l.window.taken(len(batch)); l.inHand.count == 0 {
		l.inHand.since = l.now()
	}
	for rest := batch; len(rest) > 0; {
		// The standby shows progress only between runs, so they follow its pace.
		n, err := l.handleRun(rest[:min(len(rest), int(l.window.size.Load()))])
		if err != nil {
			return err
		}
		if len(l.run) > runHeaderSize {
			l.ship(l.run)
		}
		rest = rest[n:]
	}
	l.inHand.count, l.inHand.last = l.inHand.count+len(batch), batch[len(batch)-1]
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
		var round inHand
		if l.locked(func() { round, l.inHand.count = l.inHand, 0 }); round.count == 0 {
			continue
		}
		if err := l.secure(ctx); err != nil {
			return err
		}
		if err := l.inbox.Ack(round.last); err != nil {
			return err
		}
		l.window.consumed(round.count, l.now()-round.since)
	}
}

// secure returns once the standby has the records of all that was handled, or no
// standby can still believe that it has every record.
func (l *leader) secure(ctx context.Context) error {
	step := l.step.Load()
	if step.flush() {
		return nil
	}
	// Later promises do not count, since a lockstep begins with every record. A
	// standby that keeps failing would draw them without end.
	promised := time.Duration(l.promisedUntil.Load())
	if step == nil && l.now() >= promised {
		return ctx.Err()
	}
	for l.now() < promised && sleep(ctx, eagerBeacon) == nil {
		if l.step.Load().flush() {
			return nil
		}
	}
	if step != nil {
		select {
		case <-step.dropped:
		case <-ctx.Done():
		}
	}
	return cmp.Or(ctx.Err(), l.checkActive())
}
