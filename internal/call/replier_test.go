package call

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

type conn struct {
	settled        uint64
	shut, released bool
}

func (c *conn) Progress() (uint64, bool) { return c.settled, c.shut }

func (c *conn) Release() { c.released = true }

func newReplier() *Replier[*conn] {
	return &Replier[*conn]{Connect: func(spec control.SenderSpec) (*conn, error) { return new(conn), spec.Check() }}
}

func route(t *testing.T, p *Replier[*conn], token int, now time.Duration) *Route[*conn] {
	t.Helper()
	r, err := p.Route(Destination{first, uint64(token)}, now)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestARouteLastsWhileItIsOfUse(t *testing.T) {
	p := newReplier()
	used, moving, idle, gone := route(t, p, 1, 0), route(t, p, 2, 0), route(t, p, 3, 0), route(t, p, 4, 0)
	gone.Conn.shut = true
	if route(t, p, 4, 0) == gone || !gone.Conn.released {
		t.Error("a connection that has ended is used again, or left open")
	}
	if moving.Conn.settled++; route(t, p, 1, replyHold-1) != used || !p.Review(replyHold-1) || idle.Conn.released {
		t.Error("a route was given up early")
	}
	if p.Review(replyHold); used.Conn.released || moving.Conn.released || !idle.Conn.released {
		t.Error("the wrong routes were closed")
	}
	if p.Review(2 * replyHold) {
		t.Error("a route is left")
	}
}

func TestCallersThatVanishUnnoticedTakeBoundedRoutes(t *testing.T) {
	p := newReplier()
	steady, oldest := route(t, p, 0, 0), route(t, p, 1, 0)
	for i := 2; i < 3*maxRoutes; i++ {
		route(t, p, 0, time.Duration(i))
		route(t, p, i, time.Duration(i))
	}
	if len(p.routes) != maxRoutes || steady.Conn.released || !oldest.Conn.released {
		t.Errorf("%d routes are left, or the wrong ones", len(p.routes))
	}
}

func TestOnlyAStalledCallerLosesReplies(t *testing.T) {
	p := newReplier()
	r := route(t, p, 1, 0)
	expect := func(r *Route[*conn], now time.Duration, want Verdict) {
		t.Helper()
		if got := p.Defer(r, routeBudget, now); got != want {
			t.Fatalf("at %v the verdict is %d, want %d", now, got, want)
		}
	}
	expect(r, 0, Deferred)
	expect(r, Grace-1, Later)
	p.Undefer(r, routeBudget, Grace-1)
	expect(r, Grace, Deferred)
	expect(r, Grace, Later)
	if !p.Busy(Grace) || p.Busy(2*Grace) {
		t.Error("closing would wait for the wrong replies")
	}
	expect(route(t, p, 1, 2*Grace), 2*Grace, Dropped)

	now := 2 * Grace
	for i := 2; p.deferred() < totalBudget; i++ {
		expect(route(t, p, i, now), now, Deferred)
	}
	expect(route(t, p, 100, now), now, Deferred)
	if !r.Conn.released {
		t.Error("a stalled caller keeps memory that another needs")
	}
	expect(route(t, p, 101, now), now, Later)
}
