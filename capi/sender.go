package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"sync/atomic"

	"github.com/midplane-net/midplane"
)

var errNoGroup = invalid("the sender is not a group")

type sender struct {
	*midplane.Sender
	lifetime
	group     *midplane.Group // if it is one
	unflushed atomic.Pointer[midplane.DeliveryError]
}

func (s *sender) close() error {
	s.end()
	return s.Close()
}

//export midplane_new_group
func midplane_new_group(h C.midplane_node, group, list *C.const_char, o *C.const_options, out *C.midplane_sender) C.int {
	return openOn(h, out, func(n *node) (resource, error) {
		name, badName := parseName(group)
		members, badMembers := parseMembers(list)
		options, badOptions := parseOptions(o)
		if err := errors.Join(badName, badMembers, badOptions); err != nil {
			return nil, err
		}
		g, err := n.NewGroup(name, members, options...)
		if err != nil {
			return nil, err
		}
		return &sender{Sender: g.Sender, lifetime: newLifetime(), group: g}, nil
	})
}

//export midplane_connect
func midplane_connect(h C.midplane_node, to, service *C.const_char, o *C.const_options, out *C.midplane_sender) C.int {
	return openOn(h, out, func(n *node) (resource, error) { return unicast(n.Connect, to, service, o) })
}

//export midplane_datagrams
func midplane_datagrams(h C.midplane_node, to, service *C.const_char, o *C.const_options, out *C.midplane_sender) C.int {
	return openOn(h, out, func(n *node) (resource, error) {
		if goString(to) == midplane.Any.String() {
			return nil, errAny
		}
		return unicast(n.Datagrams, to, service, o)
	})
}

func unicast(open func(midplane.Addr, string, ...midplane.Option) (*midplane.Sender, error), to, service *C.const_char, o *C.const_options) (resource, error) {
	addr, badAddr := parseAddr(goString(to))
	name, badName := parseName(service)
	options, badOptions := parseOptions(o)
	if err := errors.Join(badAddr, badName, badOptions); err != nil {
		return nil, err
	}
	s, err := open(addr, name, options...)
	return &sender{Sender: s, lifetime: newLifetime()}, err
}

//export midplane_add_members
func midplane_add_members(h C.midplane_sender, list *C.const_char, timeoutMS C.int) C.int {
	return changeMembers(h, list, func(s *sender, members []midplane.Addr) error {
		ctx, done := s.within(int(timeoutMS))
		defer done()
		return s.group.Add(ctx, members...)
	})
}

//export midplane_remove_members
func midplane_remove_members(h C.midplane_sender, list *C.const_char) C.int {
	return changeMembers(h, list, func(s *sender, members []midplane.Addr) error { return s.group.Remove(members...) })
}

func changeMembers(h C.midplane_sender, list *C.const_char, change func(*sender, []midplane.Addr) error) C.int {
	return with(h.id, func(s *sender) (int, error) {
		if s.group == nil {
			return 0, errNoGroup
		}
		members, err := parseMembers(list)
		if err != nil {
			return 0, err
		}
		return 0, change(s, members)
	})
}

//export midplane_send
func midplane_send(h C.midplane_sender, first *C.const_iovec, count C.size_t, sent *C.size_t, timeoutMS C.int) C.int {
	queued := 0
	code := with(h.id, func(s *sender) (int, error) {
		messages, err := array("messages", first, count)
		if err != nil {
			return 0, err
		}
		ctx, done := s.within(int(timeoutMS))
		defer done()
		for _, m := range messages {
			data, err := bytesAt("a message's data", C.const_bytes(m.iov_base), m.iov_len)
			if err == nil {
				err = s.Send(ctx, data)
			}
			if err != nil {
				return 0, err
			}
			queued++
		}
		return 0, nil
	})
	if sent != nil {
		*sent = C.size_t(queued)
	}
	return code
}

//export midplane_flush
func midplane_flush(h C.midplane_sender, timeoutMS C.int) C.int {
	return with(h.id, func(s *sender) (int, error) {
		ctx, done := s.within(int(timeoutMS))
		defer done()
		err := s.Flush(ctx)
		unflushed, _ := errors.AsType[*midplane.DeliveryError](err)
		s.unflushed.Store(unflushed)
		return 0, err
	})
}

//export midplane_shortfalls
func midplane_shortfalls(h C.midplane_sender, first *C.midplane_shortfall, capacity C.size_t) C.int {
	return with(h.id, func(s *sender) (int, error) {
		out, err := array("shortfalls", first, capacity)
		unflushed := s.unflushed.Load()
		if err != nil || unflushed == nil {
			return 0, err
		}
		for i, r := range unflushed.Receivers[:min(len(out), len(unflushed.Receivers))] {
			out[i] = C.midplane_shortfall{first: C.uint64_t(r.First), last: C.uint64_t(r.Last), lost: C.bool(r.Lost)}
			setText(out[i].addr[:], r.Addr.String())
			setText(out[i].reason[:], r.Reason)
		}
		return len(unflushed.Receivers), nil
	})
}

//export midplane_forgive
func midplane_forgive(h C.midplane_sender) C.int {
	return with(h.id, func(s *sender) (int, error) {
		if unflushed := s.unflushed.Load(); unflushed != nil {
			return 0, s.Forgive(unflushed)
		}
		return 0, nil
	})
}

//export midplane_close_sender
func midplane_close_sender(h C.midplane_sender) C.int {
	return result(0, release[*sender](uint64(h.id)))
}
