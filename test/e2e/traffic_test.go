package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/midplane-net/midplane"
)

// noise holds every payload, each at an offset that its id fixes.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, midplane.MaxMessage+1<<17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

func payloadOf(id uint64, size int) []byte { return noise()[id%65521:][:size] }

// A sizing gives the size of each message of a stream.
type sizing func(id uint64) int

func fixedSize(size int) sizing { return func(uint64) int { return size } }

// mixedSizes are mostly small, with some that span frames and some that span chunks.
var mixedSizes sizing = func(id uint64) int {
	switch {
	case id%1000 == 0:
		return 70_000
	case id%50 == 0:
		return 3000
	}
	return int(id % 200)
}

func (s sizing) payload(id uint64) []byte { return payloadOf(id, s(id)) }

func (s sizing) send(ctx context.Context, sender *midplane.Sender, first, last uint64) error {
	for id := first; id <= last; id++ {
		if err := sender.Send(ctx, s.payload(id)); err != nil {
			return fmt.Errorf("send message %d: %w", id, err)
		}
	}
	return nil
}

func (s sizing) check(m midplane.Message, id uint64) error {
	if m.ID != id || !bytes.Equal(m.Data, s.payload(id)) {
		return fmt.Errorf("got message %d with %d bytes from %v, want message %d with its own %d", m.ID, len(m.Data), m.From, id, s(id))
	}
	return nil
}

// consume expects exactly those messages, none of them a repeat.
func (s sizing) consume(ctx context.Context, receiver *midplane.Receiver, first, last uint64) error {
	id := first
	for m, err := range receiver.Messages(ctx) {
		if err != nil {
			return fmt.Errorf("receive message %d: %w", id, err)
		}
		if m.Repeat {
			return fmt.Errorf("message %d is flagged as a repeat", m.ID)
		}
		if err := s.check(m, id); err != nil {
			return err
		}
		if id == last {
			return receiver.Ack(m)
		}
		id++
	}
	return errors.New("the loop ended with no error")
}

func (r *rig) send(sender *midplane.Sender, first, last uint64) {
	r.Helper()
	r.ok(mixedSizes.send(r.ctx, sender, first, last))
}

func (r *rig) consume(receiver *midplane.Receiver, first, last uint64) {
	r.Helper()
	r.ok(mixedSizes.consume(r.ctx, receiver, first, last))
}

// transfer takes messages from a sender to all its receivers, and flushes.
func (r *rig) transfer(sender *midplane.Sender, first, last uint64, receivers ...*midplane.Receiver) {
	r.Helper()
	r.transferSized(mixedSizes, sender, first, last, receivers...)
}

func (r *rig) transferSized(s sizing, sender *midplane.Sender, first, last uint64, receivers ...*midplane.Receiver) {
	r.Helper()
	for _, receiver := range receivers {
		r.spawn(func() error { return s.consume(r.ctx, receiver, first, last) })
	}
	r.ok(s.send(r.ctx, sender, first, last))
	r.ok(sender.Flush(r.ctx))
	r.join()
}

// during keeps an exact stream flowing to one receiver from before a fault until after it.
func (r *rig) during(sender *midplane.Sender, receiver *midplane.Receiver, fault func()) {
	r.Helper()
	const burst = 200
	var over atomic.Bool
	r.transfer(sender, 1, burst, receiver)
	r.spawn(func() error {
		for first, more := uint64(burst+1), true; more; first += burst {
			more = !over.Load()
			s, last := mixedSizes, first+burst-1
			if err := s.send(r.ctx, sender, first, last); err != nil {
				return err
			}
			if err := s.consume(r.ctx, receiver, first, last); err != nil {
				return err
			}
		}
		return sender.Flush(r.ctx)
	})
	fault()
	over.Store(true)
	r.join()
}

// nextOf consumes one item, and returns a copy.
func nextOf(ctx context.Context, receiver *midplane.Receiver) (m midplane.Message, err error) {
	for m, err = range receiver.Messages(ctx) {
		if err != nil {
			break
		}
		kept := m
		kept.Data = bytes.Clone(m.Data)
		return kept, receiver.Ack(m)
	}
	return m, err
}

// next consumes one message, which must have that id.
func (r *rig) next(receiver *midplane.Receiver, id uint64) midplane.Message {
	r.Helper()
	m, err := nextOf(r.ctx, receiver)
	r.ok(err)
	r.ok(mixedSizes.check(m, id))
	return m
}

// hold takes messages from the first on, and leaves them unconsumed.
func (r *rig) hold(receiver *midplane.Receiver, count int) []midplane.Message {
	r.Helper()
	batch := make([]midplane.Message, count)
	for taken := 0; taken < count; {
		n, err := receiver.Receive(r.ctx, batch[taken:])
		r.ok(err)
		taken += n
	}
	return batch
}

func (r *rig) gap(receiver *midplane.Receiver, first, last uint64) {
	r.Helper()
	for next := first; next <= last; { // a member that had to join twice is told in two parts
		m, err := nextOf(r.ctx, receiver)
		gap, ok := errors.AsType[*midplane.GapError](err)
		if !ok || gap.First != next || gap.Last > last {
			r.Fatalf("got message %d and error %v, want a gap from %d to %d", m.ID, err, next, last)
		}
		next = gap.Last + 1
	}
}

// resume expects exactly those messages, of which any may be flagged as repeats.
func (r *rig) resume(receiver *midplane.Receiver, first, last uint64) {
	r.Helper()
	for id := first; id <= last; id++ {
		r.next(receiver, id)
	}
}

// catchUp expects each of those messages either to come or to be in a gap.
func (r *rig) catchUp(receiver *midplane.Receiver, first, last uint64) {
	r.Helper()
	for id := first; id <= last; id++ {
		m, err := nextOf(r.ctx, receiver)
		if gap, ok := errors.AsType[*midplane.GapError](err); ok && gap.First == id {
			id = gap.Last
		} else {
			r.ok(errors.Join(err, mixedSizes.check(m, id)))
		}
	}
}

func (r *rig) silent(receiver *midplane.Receiver) {
	r.Helper()
	if m, err := nextOf(r.briefly(), receiver); !errors.Is(err, context.DeadlineExceeded) {
		r.Fatalf("got message %d from %v and error %v, want nothing", m.ID, m.From, err)
	}
}
