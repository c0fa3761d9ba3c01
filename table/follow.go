package table

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

const (
	// maxAside is how much of the group's latest is kept during a resync, to go on from.
	maxAside              = 4 << 20
	firstRetry, lastRetry = 10 * time.Millisecond, time.Second
)

// A follower keeps a copy level with the writer's. It applies the group's parts for as long
// as each goes on from the last. On any doubt it stops, and a resync takes over.
type follower struct {
	*replica
	// The rest is under mu.
	doubts     int  // since it began
	written    bool // the directory lists a writer
	resyncing  bool
	interrupt  context.CancelFunc
	aside      [][]byte
	asideBytes int
	writes     []write
}

// follow runs until ctx ends, or the node.
func (c *replica) follow(ctx context.Context, parts *midplane.Receiver) error {
	f := &follower{replica: c, interrupt: func() {}}
	defer f.doubt()
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return f.receive(ctx, parts) })
	tasks.Go(func() error { return f.watchWriters(ctx) })
	tasks.Go(func() error { return f.resyncAll(ctx) })
	return tasks.Wait()
}

func (f *follower) doubt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.doubtLocked()
}

// doubtLocked also drops what was set aside, which may no longer be the group's latest.
func (f *follower) doubtLocked() {
	f.doubts++
	f.source.live, f.aside, f.asideBytes = false, nil, 0
	f.wake()
}

func (f *follower) watchWriters(ctx context.Context) error {
	name, writers := f.id.service(), 0
	count := func(names []inspect.Name) (n int) {
		for _, listed := range names {
			if listed.Name == name && listed.Kind == inspect.Service && listed.Addr.Node() == f.id.Owner {
				n++
			}
		}
		return n
	}
	for change, err := range f.node.WatchNames(ctx, name) {
		if err != nil {
			return err
		}
		if added, removed := count(change.Added), count(change.Removed); added+removed > 0 {
			writers += added - removed
			f.mu.Lock()
			if f.written = writers > 0; added > 0 || !f.written {
				f.interrupt()
			}
			f.doubtLocked()
			f.mu.Unlock()
		}
	}
	return nil
}

func (f *follower) receive(ctx context.Context, parts *midplane.Receiver) error {
	for m, err := range parts.Messages(ctx) {
		switch gap, missed := errors.AsType[*midplane.GapError](err); {
		case missed && gap.From.Node() == f.id.Owner:
			f.doubt()
		case midplane.IsNotice(err):
		case err != nil:
			return err
		case m.From.Node() == f.id.Owner && m.Role == midplane.Active:
			f.take(m.Data)
		}
	}
	return nil
}

func (f *follower) take(part []byte) {
	h, err := parseHeader(part)
	if err != nil {
		return // anyone can send under the name
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.resyncing && f.goOn(&h, part) {
		return
	}
	if f.source.live {
		f.doubtLocked()
	}
	f.aside, f.asideBytes = append(f.aside, bytes.Clone(part)), f.asideBytes+len(part)
	for f.asideBytes > maxAside && len(f.aside) > 1 {
		f.asideBytes -= len(f.aside[0])
		f.aside[0], f.aside = nil, f.aside[1:]
	}
}

// goOn applies a part if it leaves no hole, and reports whether it has.
func (f *follower) goOn(h *header, part []byte) bool {
	if f.fenced || h.Log != f.source.log || h.Reign.Lineage != f.reign.Lineage || h.From > f.source.cursor.Version {
		return false
	}
	writes, err := appendWrites(f.writes[:0], h, part)
	if err == nil {
		f.apply(h, writes)
	}
	clear(writes)
	f.writes = writes
	return err == nil
}

// join applies what was set aside, and reports whether that has brought the copy to the
// latest of it. What is from another log is passed over, unless nothing came after it.
func (f *follower) join() (joined bool) {
	for _, part := range f.aside {
		h, _ := parseHeader(part) // it has been parsed before
		joined = f.goOn(&h, part)
	}
	return joined
}

func (f *follower) resyncAll(ctx context.Context) error {
	var conn *midplane.Sender
	defer func() { closeLater(conn) }()
	for wait := firstRetry; ctx.Err() == nil; {
		if err := f.await(ctx, func() bool { return f.written && !f.source.live }); err != nil {
			return err
		}
		attempt, interrupt := context.WithCancel(ctx)
		f.interrupt, f.resyncing = interrupt, true
		doubts := f.doubts
		f.mu.Unlock()

		var err error
		if conn == nil {
			conn, err = dial(attempt, f.node, f.id.Owner, f.id.service())
		}
		if err == nil {
			err = (&resync{copy: f.replica, call: conn.AppendCall, join: f.join}).run(attempt)
		}
		if f.finish(err == nil, doubts); err == nil || attempt.Err() != nil {
			wait = firstRetry
		} else {
			closeLater(conn)
			sleep(attempt, wait)
			conn, wait = nil, min(2*wait, lastRetry)
		}
		interrupt()
	}
	return context.Cause(ctx)
}

// finish hands the copy back to the group. It is live unless something has been missed
// since the resync began, which the next then fetches.
func (f *follower) finish(succeeded bool, doubts int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	level := len(f.aside) == 0 || f.join()
	f.source.live, f.resyncing = succeeded && level && f.doubts == doubts, false
	if level || !succeeded || !f.isAhead() {
		f.aside, f.asideBytes = nil, 0
	}
	f.wake()
}

// isAhead reports whether what was set aside last is further on in the log that is followed.
func (f *follower) isAhead() bool {
	h, _ := parseHeader(f.aside[len(f.aside)-1])
	return h.Log == f.source.log && h.Reign.Lineage == f.reign.Lineage && h.From > f.source.cursor.Version
}

// dial returns a connection for questions, which are the same whatever this processor's role.
func dial(ctx context.Context, node *midplane.Node, to midplane.Addr, service string) (*midplane.Sender, error) {
	const queue = 64 << 10
	return node.ConnectContext(ctx, to, service, midplane.AsProcessor(), midplane.WithQueueSize(queue),
		midplane.WithHoldTime(lastRetry*5), midplane.WithStallTime(patience), midplane.Expendable())
}

// closeLater does not wait for a question to be consumed, since nobody waits for its answer.
func closeLater(conn *midplane.Sender) {
	if conn != nil {
		go func() { _ = conn.Close() }()
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
