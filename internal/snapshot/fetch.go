package snapshot

import (
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

const (
	// A request is made again and again while it is wanted. A source ignores those
	// for a transfer that it has, so however slow that is, it is not restarted.
	askEvery, firstRetry = 5 * time.Second, 25 * time.Millisecond
	// After so many requests in vain, the group is no longer held up.
	mostFailures = 3
)

// A Fetch is one attempt to get a snapshot. It is over once [Mirror.State]
// returns another, or none.
type Fetch struct {
	Request *Request

	mirror   *Mirror
	token    uint64
	void     atomic.Bool
	failures int // under mirror.mu

	// These are under mirror.loading.
	stream, parts, covered uint64
}

// Service returns the name to listen under, before the request is made.
func (f *Fetch) Service() string { return Service(f.token) }

// Wanted reports whether a request may be of any use.
func (f *Fetch) Wanted() bool {
	m := f.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fetch == f && m.state != Draining && m.followed.presence == live
}

// Asked says whether the publisher has consumed the request, and returns how long
// to wait before the next.
func (f *Fetch) Asked(consumed bool) time.Duration {
	m := f.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	wait := askEvery
	if !consumed {
		wait = control.Backoff(firstRetry, f.failures, askEvery)
		f.failures++
	}
	if m.fetch == f && m.state == Asking && (consumed || f.failures >= mostFailures) {
		m.state = Loading
	}
	return wait
}

// Retry has the mirror begin another fetch in place of one that is broken.
func (f *Fetch) Retry() {
	m := f.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	f.retry()
}

func (f *Fetch) retry() {
	switch m := f.mirror; {
	case m.fetch != f:
	case m.followed.presence == live:
		m.ask()
	default:
		m.become(Stale, nil)
	}
}

// A Step is what a part has done to its fetch.
type Step uint8

// The steps.
const (
	Void  Step = iota // the fetch is over, and the part must stay unconsumed
	More              // the next is due
	Whole             // the fetch is over, and consuming the part says so to the publisher
)

// Receive takes what came to the service, which for a gap is nothing. It takes as
// long as the table does.
func (f *Fetch) Receive(stream, id uint64, part []byte) (Step, error) {
	m := f.mirror
	m.loading.Lock()
	defer m.loading.Unlock()
	if f.parts++; f.parts == 1 {
		f.stream = stream
	}
	switch covered, isHeader := parseHeader(part); {
	case f.void.Load():
	case stream != f.stream || id != f.parts || len(part) == 0 || isHeader != (id == 1):
		f.Retry()
	case part[0] == partItem:
		if err := m.Table.Apply(part[1:]); err != nil {
			return Void, err
		}
		return More, nil
	case isHeader:
		f.covered = covered
		m.Table.Reset()
		return More, nil
	case part[0] == partEnd:
		return f.drain()
	default:
		return Void, fmt.Errorf("midplane: %v cannot send a snapshot: %s", f.Request.Connection.Target, part[1:])
	}
	return Void, nil
}

// drain applies what was set aside, before Synced and again after it, and then
// hands the table back to the live stream.
func (f *Fetch) drain() (_ Step, err error) {
	m, next, synced := f.mirror, f.covered+1, false
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.fetch == f && err == nil {
		m.state = Draining
		switch b := &m.followed.backlog; {
		case b.first > next && b.overflowed:
			err = ErrCannotCatchUp
		case b.first > next:
			f.retry()
		case len(b.bytes) > 0:
			messages := b.take(next)
			next = max(next, b.end)
			m.mu.Unlock()
			err = f.apply(messages)
			m.mu.Lock()
		case !synced:
			m.mu.Unlock()
			m.Table.Synced(next - 1)
			m.mu.Lock()
			synced = true
		default:
			m.next = next
			m.become(InStep, nil)
			return Whole, nil
		}
	}
	return Void, err
}

func (f *Fetch) apply(messages iter.Seq[[]byte]) error {
	for message := range messages {
		if err := f.mirror.Table.Apply(message); err != nil || f.void.Load() {
			return err
		}
	}
	return nil
}
