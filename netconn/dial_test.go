package netconn

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
)

func TestADialThatCannotWorkSaysWhy(t *testing.T) {
	r := newRig(t)
	r.config = midplane.Config{}
	to, from := r.node("1.1.1"), r.node("1.2.1")
	r.listen(to)
	other, err := to.Listen("other")
	r.ok(err)
	go func() {
		for _, err := range other.Messages(r.ctx) {
			if err != nil {
				return
			}
		}
	}()
	for _, test := range []struct {
		address string
		target  error
		phrase  string
	}{
		{"1.1:nobody", syscall.ECONNREFUSED, "dial midplane 1.1:nobody"},
		{"1.1.1:other", syscall.ECONNREFUSED, "no listener of package netconn"},
		{"any:nobody", syscall.ECONNREFUSED, "no instance listens"},
		{"1.1", nil, "write the service after a colon"},
		{"localhost:80", nil, `bad address "localhost"`},
	} {
		_, err := Dialer{Node: from}.Dial(r.ctx, test.address)
		r.fails(err, test.target, test.phrase)
	}

	briefly, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	_, err = Dial(briefly, from, addr("1.9"), service)
	if r.fails(err, context.DeadlineExceeded, "1.9"); !os.IsTimeout(err) {
		t.Errorf("%v is no timeout", err)
	}

	_, err = Listen(r.ctx, to, service)
	r.fails(err, midplane.ErrNameInUse, "listen midplane 1.1.1:service")
	plain, err := from.Connect(to.Addr(), service)
	r.ok(err)
	_, err = plain.Call(r.ctx, []byte("GET /"))
	r.fails(err, nil, "only connections from a netconn.Dial")
}

func TestDialsToAnyReachEveryInstance(t *testing.T) {
	r := newRig(t)
	first, second := r.node("1.1.1"), r.node("1.2.1")
	accepted := make(chan net.Listener)
	for _, node := range []*midplane.Node{first, first, second} {
		l := r.listen(node, midplane.AsInstance())
		go func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				accepted <- l
				_ = c.Close()
			}
		}()
	}
	for reached := map[net.Listener]bool{}; len(reached) < 3; {
		c := r.dial(second, "any")
		l := <-accepted
		if reached[l] = true; c.RemoteAddr() != l.Addr() {
			t.Fatalf("the connection is to %v, and %v accepted it", c.RemoteAddr(), l.Addr())
		}
		r.ok(r.rest(c, nil))
	}
}

func TestAFullBacklogHasDialsWait(t *testing.T) {
	r := newRig(t)
	to, from := r.node("1.1.1"), r.node("1.2.1")
	l := r.listen(to)
	r.dial(from, "1.1")
	for range backlog - 1 { // each is abandoned
		_, err := greet(r.ctx, from, Addr{to.Addr(), service}, newPort())
		r.ok(err)
	}
	_, err := greet(r.ctx, from, Addr{to.Addr(), service}, newPort())
	r.fails(err, errBacklog, "")

	time.AfterFunc(2*redialPause, func() {
		if c, err := l.Accept(); err == nil {
			_ = c.Close()
		}
	})
	waiting := r.dial(from, "1.1")
	r.ok(l.Close())
	r.fails(r.rest(waiting, nil), syscall.ECONNRESET, "")
	_, err = l.Accept()
	r.fails(err, net.ErrClosed, "")
	r.listen(to) // the name is free
}
