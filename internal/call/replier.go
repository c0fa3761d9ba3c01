package call

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

const (
	// replyHold is as long as a caller might still wait. A route that has been of
	// no use for that long is closed.
	replyHold = 10 * time.Second
	// ReviewEvery is how often a replier with routes wants Review.
	ReviewEvery = Grace / 4
	// maxRoutes leaves most of a node's streams to its applications.
	maxRoutes = control.MaxStreams / 4
	// No reply is deferred once this many bytes are, on its route or in all. A
	// route's share must get through well within replyHold.
	routeBudget, totalBudget = 4 << 20, 64 << 20
	// deferralCost is what a deferred reply takes beside its bytes.
	deferralCost = 8 << 10
)

// A Conn is a connection for replies. Its methods must not wait.
type Conn interface {
	// Progress returns the id below which replies are settled, and whether the
	// connection takes no more.
	Progress() (settled uint64, shut bool)
	// Release closes it, which fails the replies that are still deferred.
	Release()
}

// A Route is the way to one caller.
type Route[C Conn] struct {
	Conn C

	to       Destination
	settled  uint64
	deferred int           // bytes
	activeAt time.Duration // when it last moved, or was used with nothing deferred
}

func (r *Route[C]) stalled(now time.Duration) bool { return r.deferred > 0 && now-r.activeAt >= Grace }

// A Replier keeps a route to each caller that is still there. A reply that its
// connection has no room for is deferred, so that the application can go on to
// other callers.
type Replier[C Conn] struct {
	// Connect opens a connection. It is called with a lock held.
	Connect func(control.SenderSpec) (C, error)

	mu     sync.Mutex
	routes []*Route[C]
}

// Route returns the route to a caller, and makes one if need be.
func (p *Replier[C]) Route(to Destination, now time.Duration) (*Route[C], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.routes {
		if r.to != to {
			continue
		}
		if _, shut := r.Conn.Progress(); !shut {
			if r.deferred == 0 {
				r.activeAt = now
			}
			return r, nil
		}
	}
	if p.review(now); len(p.routes) >= maxRoutes {
		oldest := slices.MinFunc(p.routes, func(a, b *Route[C]) int { return cmp.Compare(a.activeAt, b.activeAt) })
		p.release(func(r *Route[C]) bool { return r == oldest })
	}
	spec := control.NewSenderSpec(inspect.Connection, to.Service())
	spec.Target, spec.Transient, spec.Hold, spec.Stall = to.Addr, true, replyHold, Grace
	spec.QueueBytes, spec.Priority = control.MinQueue, 1
	spec.Expendable = true // a caller that has gone needs no reply, and any other finds the outcome unknown
	conn, err := p.Connect(spec)
	if err != nil {
		return nil, err
	}
	r := &Route[C]{Conn: conn, to: to, activeAt: now}
	p.routes = append(p.routes, r)
	return r, nil
}

// A Verdict says what to do with a reply that its connection has no room for.
type Verdict uint8

// The verdicts.
const (
	Deferred Verdict = iota // send it when there is room, and then call Undefer
	Later                   // callers are taking their replies: ask again after Undefer or Review
	Dropped                 // its caller has stalled, and finds the outcome unknown
)

// Defer decides on a reply of that size.
func (p *Replier[C]) Defer(r *Route[C], size int, now time.Duration) Verdict {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.deferred < routeBudget && p.deferred() >= totalBudget {
		p.release(func(other *Route[C]) bool { return other != r && other.stalled(now) })
	}
	switch {
	case r.deferred < routeBudget && p.deferred() < totalBudget:
		r.deferred += size + deferralCost
		return Deferred
	case r.stalled(now):
		return Dropped
	}
	return Later
}

// Undefer says that a deferred reply is sent, or has failed.
func (p *Replier[C]) Undefer(r *Route[C], size int, now time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.deferred, r.activeAt = r.deferred-size-deferralCost, now
}

func (p *Replier[C]) deferred() (bytes int) {
	for _, r := range p.routes {
		bytes += r.deferred
	}
	return bytes
}

// Busy reports whether any deferred reply is worth waiting for.
func (p *Replier[C]) Busy(now time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.routes, func(r *Route[C]) bool { return r.deferred > 0 && !r.stalled(now) })
}

// Review closes the routes that are of no more use, and reports whether any is left.
func (p *Replier[C]) Review(now time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.review(now)
	return len(p.routes) > 0
}

func (p *Replier[C]) review(now time.Duration) {
	p.release(func(r *Route[C]) bool {
		settled, shut := r.Conn.Progress()
		if settled != r.settled {
			r.settled, r.activeAt = settled, now
		}
		return shut || now-r.activeAt >= replyHold
	})
}

func (p *Replier[C]) release(chosen func(*Route[C]) bool) {
	p.routes = slices.DeleteFunc(p.routes, func(r *Route[C]) bool {
		useless := chosen(r)
		if useless {
			r.Conn.Release()
		}
		return useless
	})
}
