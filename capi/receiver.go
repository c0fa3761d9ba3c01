package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"slices"

	"github.com/midplane-net/midplane"
)

// maxBatch bounds what a caller's capacity makes the library allocate.
const maxBatch = 4096

type receiver struct {
	*midplane.Receiver
	*feed[midplane.Message]

	batch    []midplane.Message // the last that was handed out
	consumed int                // of batch
	copies   block              // of its data
	gap      *midplane.GapError

	// Formatting an address costs more than a message, so the last one is kept.
	from     midplane.Addr
	fromText [C.MIDPLANE_ADDR_SIZE]C.char
}

func newReceiver(open func(string) (*midplane.Receiver, error), text *C.const_char) (resource, error) {
	name, err := parseName(text)
	if err != nil {
		return nil, err
	}
	r, err := open(name)
	if err != nil {
		return nil, err
	}
	return &receiver{Receiver: r, feed: newFeed(r.Receive)}, nil
}

func (r *receiver) close() error {
	err := r.stop()
	r.copies.free()
	return errors.Join(err, r.Close())
}

func withReceiver(h C.midplane_receiver, call func(*receiver) (int, error)) C.int {
	return with(h.id, func(r *receiver) (int, error) { return r.use(func() (int, error) { return call(r) }) })
}

//export midplane_subscribe
func midplane_subscribe(h C.midplane_node, group *C.const_char, out *C.midplane_receiver) C.int {
	return openOn(h, out, func(n *node) (resource, error) { return newReceiver(n.Subscribe, group) })
}

//export midplane_listen
func midplane_listen(h C.midplane_node, service *C.const_char, out *C.midplane_receiver) C.int {
	return openOn(h, out, func(n *node) (resource, error) { return newReceiver(n.Listen, service) })
}

//export midplane_receive
func midplane_receive(h C.midplane_receiver, first *C.midplane_message, capacity C.size_t, timeoutMS C.int) C.int {
	return withReceiver(h, func(r *receiver) (int, error) {
		out, err := array("batch", first, min(capacity, maxBatch))
		if err != nil || len(out) == 0 {
			return 0, invalid("the batch must have room for a message")
		}
		if err := r.consume(len(r.batch)); err != nil {
			return 0, err
		}
		r.batch = slices.Grow(r.batch[:0], len(out))
		n, err := r.next(r.batch[:len(out)], int(timeoutMS))
		r.batch, r.consumed = r.batch[:n], 0
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			r.gap = gap
		}
		r.export(out)
		return n, err
	})
}

func (r *receiver) consume(count int) error {
	if count <= r.consumed {
		return nil
	}
	r.consumed = count
	return r.Ack(r.batch[count-1])
}

func (r *receiver) export(out []C.midplane_message) {
	size := 0
	for i := range r.batch {
		size += padded(len(r.batch[i].Data))
	}
	r.copies.reset(size)
	for i := range r.batch {
		m, c := &r.batch[i], &out[i]
		if m.From != r.from {
			r.from = m.From
			setText(r.fromText[:], m.From.String())
		}
		setPointer(&c.data, r.copies.put(m.Data))
		c.size, c.stream, c.id = C.size_t(len(m.Data)), C.uint64_t(m.Stream), C.uint64_t(m.ID)
		c.from, c.role, c.term = r.fromText, C.midplane_role(m.Role), C.uint32_t(m.Term)
		c.priority, c.datagram, c.request = C.midplane_priority(m.Priority), C.bool(m.Datagram), C.bool(m.Request)
		c.repeat, c.new_sender = C.bool(m.Repeat), C.bool(m.NewSender)
	}
}

//export midplane_ack
func midplane_ack(h C.midplane_receiver, count C.size_t) C.int {
	return withReceiver(h, func(r *receiver) (int, error) {
		if count > C.size_t(len(r.batch)) {
			return 0, invalid("cannot consume %d messages of a batch of %d", count, len(r.batch))
		}
		return 0, r.consume(int(count))
	})
}

//export midplane_last_gap
func midplane_last_gap(h C.midplane_receiver, out *C.midplane_gap) C.int {
	return withReceiver(h, func(r *receiver) (int, error) {
		switch {
		case out == nil:
			return 0, null("gap")
		case r.gap == nil:
			return 0, invalid("the receiver has had no gap")
		}
		*out = C.midplane_gap{stream: C.uint64_t(r.gap.Stream), first: C.uint64_t(r.gap.First), last: C.uint64_t(r.gap.Last)}
		setText(out.from[:], r.gap.From.String())
		setText(out.reason[:], r.gap.Reason)
		return 0, nil
	})
}

//export midplane_receiver_fd
func midplane_receiver_fd(h C.midplane_receiver) C.int {
	return withReceiver(h, (*receiver).descriptor)
}

//export midplane_close_receiver
func midplane_close_receiver(h C.midplane_receiver) C.int {
	return result(0, release[*receiver](uint64(h.id)))
}
