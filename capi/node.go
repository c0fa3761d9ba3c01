package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/midplane-net/midplane"
)

type node struct {
	*midplane.Node
	lifetime
}

func (n *node) close() error {
	n.end()
	return n.Close()
}

// The kinds of handle differ only in name.
type handle interface{ ~struct{ id C.uint64_t } }

// issue gives C a handle to what open returns, or a zero one with an error.
func issue[H handle](out *H, owner C.uint64_t, open func() (resource, error)) error {
	if out == nil {
		return null("the pointer to the new handle")
	}
	var id uint64
	r, err := open()
	if err == nil {
		id, err = register(r, uint64(owner))
	}
	*out = H{id: C.uint64_t(id)}
	return err
}

// openOn is issue for the handles that a node owns.
func openOn[H handle](h C.midplane_node, out *H, open func(*node) (resource, error)) C.int {
	return result(0, issue(out, h.id, func() (resource, error) {
		n, err := lookup[*node](uint64(h.id))
		if err != nil {
			return nil, err
		}
		return open(n)
	}))
}

//export midplane_dial
func midplane_dial(socket *C.const_char, out *C.midplane_node) C.int {
	return result(0, issue(out, 0, func() (resource, error) {
		n, err := midplane.Dial(cmp.Or(goString(socket), getenv("MIDPLANE_SOCKET"), midplane.DefaultSocket))
		if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
			err = fmt.Errorf("%w: %w", errNoDaemon, err)
		}
		return &node{n, newLifetime()}, err
	}))
}

//export midplane_close
func midplane_close(h C.midplane_node) C.int { return result(0, release[*node](uint64(h.id))) }

//export midplane_get_status
func midplane_get_status(h C.midplane_node, out *C.midplane_status) C.int {
	return with(h.id, func(n *node) (int, error) {
		if out == nil {
			return 0, null("status")
		}
		status, err := n.Status()
		*out = C.midplane_status{role: C.midplane_role(status.Role), term: C.uint32_t(status.Term)}
		setText(out.addr[:], n.Addr().String())
		return 0, err
	})
}

//export midplane_switchover
func midplane_switchover(h C.midplane_node, timeoutMS C.int) C.int {
	return with(h.id, func(n *node) (int, error) {
		ctx, done := n.within(int(timeoutMS))
		defer done()
		return 0, n.Switchover(ctx)
	})
}

//export midplane_set_role
func midplane_set_role(h C.midplane_node, role C.midplane_role) C.int {
	return with(h.id, func(n *node) (int, error) {
		if role != C.MIDPLANE_ACTIVE && role != C.MIDPLANE_STANDBY {
			return 0, invalid("the role must be MIDPLANE_ACTIVE or MIDPLANE_STANDBY")
		}
		return 0, n.SetRole(midplane.Role(role))
	})
}
