package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
)

// withRequest runs a call that sends a request, and has its answer put in out.
func withRequest[T any](h C.midplane_sender, data C.const_bytes, size C.size_t, out *T, timeoutMS C.int,
	call func(context.Context, *sender, []byte) (int, error),
) C.int {
	return with(h.id, func(s *sender) (int, error) {
		request, err := bytesAt("request", data, size)
		switch {
		case err != nil:
			return 0, err
		case out == nil:
			return 0, null("the pointer to the answer")
		}
		ctx, done := s.within(int(timeoutMS))
		defer done()
		return call(ctx, s, request)
	})
}

//export midplane_call
func midplane_call(h C.midplane_sender, data C.const_bytes, size C.size_t, out *C.mutable_iovec, timeoutMS C.int) C.int {
	return withRequest(h, data, size, out, timeoutMS, func(ctx context.Context, s *sender, request []byte) (int, error) {
		reply, err := s.Call(ctx, request)
		if err != nil {
			return 0, err
		}
		var b block
		b.reset(len(reply))
		setPointer(&out.iov_base, b.put(reply))
		out.iov_len = C.size_t(len(reply))
		return 0, nil
	})
}

//export midplane_ask
func midplane_ask(h C.midplane_sender, data C.const_bytes, size C.size_t, out **C.midplane_outcome, timeoutMS C.int) C.int {
	return withRequest(h, data, size, out, timeoutMS, func(ctx context.Context, s *sender, request []byte) (int, error) {
		if s.group == nil {
			return 0, errNoGroup
		}
		outcomes, err := s.group.Ask(ctx, request)
		if err != nil {
			return 0, err
		}
		total := 0
		for i, o := range outcomes {
			if o.Err != nil {
				outcomes[i].Reply = append([]byte(describe(o.Err)), 0)
			}
			total += padded(len(outcomes[i].Reply))
		}
		exported, b := newOutcomes(out, len(outcomes), total)
		for i, o := range outcomes {
			c := &exported[i]
			c.code, c.data, c.size = codeOf(o.Err), b.put(o.Reply), C.size_t(len(o.Reply))
			if o.Err != nil {
				c.size-- // a string's length leaves out its NUL
			}
			setText(c.addr[:], o.Addr.String())
		}
		return len(outcomes), nil
	})
}

//export midplane_reply
func midplane_reply(h C.midplane_receiver, index C.size_t, data C.const_bytes, size C.size_t, timeoutMS C.int) C.int {
	return withReceiver(h, func(r *receiver) (int, error) {
		reply, err := bytesAt("data", data, size)
		if err != nil {
			return 0, err
		}
		return 0, r.answer(index, reply, nil, timeoutMS)
	})
}

//export midplane_refuse
func midplane_refuse(h C.midplane_receiver, index C.size_t, reason *C.const_char, timeoutMS C.int) C.int {
	return withReceiver(h, func(r *receiver) (int, error) {
		if reason == nil {
			return 0, null("reason")
		}
		return 0, r.answer(index, nil, errors.New(goString(reason)), timeoutMS)
	})
}

func (r *receiver) answer(index C.size_t, reply []byte, failure error, timeoutMS C.int) error {
	if index >= C.size_t(len(r.batch)) || !r.batch[index].Request {
		return invalid("the batch has no request at index %d", index)
	}
	ctx, done := r.within(int(timeoutMS))
	defer done()
	return r.Reply(ctx, r.batch[index], reply, failure)
}
