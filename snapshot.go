package midplane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
)

// A mirror asks for a snapshot by sending the publisher a token, which names the
// service that it listens on. It gets a header, with the id of the last message
// that the snapshot covers; then the items; and then an end, which it consumes
// only once it has caught up with the group. Each begins with its kind.
// A failure, with its text, may take the place of an item.
const (
	snapshotHeader = iota
	snapshotItem
	snapshotEnd
	snapshotFailure
)

const (
	// maxSnapshots are taken at a time, which bounds the memory of their copies.
	maxSnapshots = 4
	// snapshotStall is how long a mirror may go without taking any of its snapshot.
	snapshotStall = 10 * time.Second
	// snapshotGrace is short, since whoever closes a group may hold Lock.
	snapshotGrace = time.Second
)

func snapshotService(token uint64) string { return fmt.Sprintf("midplane/snapshot/%016x", token) }

// A SnapshotSource gives members the publisher's state: what it began with, and
// what the group's messages have made of that. See [Node.Mirror].
type SnapshotSource struct {
	// Lock is what the publisher holds while it changes its state and sends the
	// message that says so. One that resumes also holds it from before
	// [Group.Resumed] until its state is as of that ending. Flush waits for
	// snapshots, so it must not be called under Lock.
	Lock sync.Locker
	// Capture is called under Lock. It returns the state as of then, as messages
	// that would build it from nothing. Those are read after Lock is released.
	Capture func() iter.Seq[[]byte]
}

// WithSnapshots has a group bring each [Node.Mirror] up to date by unicast,
// without holding up the other members. A loss that a snapshot has made good is
// forgiven, and Flush waits for the snapshots under way.
func WithSnapshots(source SnapshotSource) Option {
	return func(o *options) { o.snapshots, o.Snapshots = source, rand.Uint64()|1 }
}

// A snapshotter serves one group's snapshots.
type snapshotter struct {
	SnapshotSource
	group    *Sender
	requests *Receiver
	slots    chan struct{}
	stop     context.CancelFunc

	mu        sync.Mutex
	transfers map[uint64]chan struct{} // by token; closed when done
}

func (s *Sender) serveSnapshots(source SnapshotSource, token uint64) error {
	requests, err := s.node.Listen(snapshotService(token))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.snapshots = &snapshotter{
		SnapshotSource: source, group: s, requests: requests, stop: stop,
		slots: make(chan struct{}, maxSnapshots), transfers: map[uint64]chan struct{}{},
	}
	s.node.spawn(func() { s.snapshots.serve(ctx) })
	return nil
}

// serve notes each request before it is consumed. A mirror waits for that before
// it sets any message aside, so a flush that sees the message consumed also
// sees the transfer.
func (p *snapshotter) serve(ctx context.Context) {
	for m, err := range p.requests.Messages(ctx) {
		if err != nil || len(m.Data) != 8 {
			continue
		}
		token, done := binary.BigEndian.Uint64(m.Data), make(chan struct{})
		p.mu.Lock()
		if p.transfers[token] == nil {
			p.transfers[token] = done
			// Close does not wait for this goroutine, since its caller may hold Lock.
			go func() {
				_ = p.transfer(ctx, m.From, token) // a mirror asks again
				p.mu.Lock()
				defer p.mu.Unlock()
				delete(p.transfers, token)
				close(done)
			}()
		}
		p.mu.Unlock()
	}
}

// transfer brings one mirror up to date, and forgives what it had lost.
func (p *snapshotter) transfer(ctx context.Context, to Addr, token uint64) error {
	// Until a group is open, it is not known where its ids begin.
	if err := p.group.awaitMembers(ctx, control.StateOpen); !p.group.is(control.StateOpen) {
		return err
	}
	conn, err := p.group.node.connectQuietly(to, snapshotService(token))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	last, err := p.deliver(ctx, conn)
	if errors.Is(err, ErrTooLarge) {
		return conn.TrySend(append([]byte{snapshotFailure}, err.Error()...))
	} else if err != nil {
		return err
	}
	// Only what the other members have settled too can be forgiven.
	settled := func() bool { return p.group.words.Settled.Load() > last || p.group.is(control.StateEnded) }
	if err := p.group.backend.Wait(ctx, settled); err != nil {
		return err
	}
	return p.group.backend.Forgive(to, last+1)
}

// deliver returns the last message that the snapshot covers, once the mirror
// has caught up.
func (p *snapshotter) deliver(ctx context.Context, conn *Sender) (last uint64, err error) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	p.Lock.Lock()
	items, last := p.Capture(), p.group.lastID()
	p.Lock.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go conn.cancelOnStall(ctx, cancel)
	err = conn.sendSnapshot(ctx, last, items)
	<-p.slots
	return last, errors.Join(err, conn.Flush(ctx))
}

func (s *Sender) sendSnapshot(ctx context.Context, last uint64, items iter.Seq[[]byte]) error {
	if err := s.Send(ctx, binary.BigEndian.AppendUint64([]byte{snapshotHeader}, last)); err != nil {
		return err
	}
	message := []byte{snapshotItem}
	for item := range items {
		message = append(message[:1], item...)
		if err := s.Send(ctx, message); err != nil {
			return err
		}
	}
	return s.Send(ctx, []byte{snapshotEnd})
}

// cancelOnStall gives up on a receiver that has gone, or consumes nothing.
func (s *Sender) cancelOnStall(ctx context.Context, cancel context.CancelFunc) {
	const looks = 10
	ticker := time.NewTicker(snapshotStall / looks)
	defer ticker.Stop()
	for settled, idle := uint64(0), 0; idle < looks && !s.is(control.StateEnded); idle++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if now := s.words.Settled.Load(); now != settled {
			settled, idle = now, -1
		} else if members := s.Stream().Members; len(members) == 0 || !members[0].Joined {
			idle += looks / 2
		}
	}
	cancel()
}

// await waits for the transfers that are under way.
func (p *snapshotter) await(ctx context.Context) error {
	p.mu.Lock()
	var pending []chan struct{}
	for _, done := range p.transfers {
		pending = append(pending, done)
	}
	p.mu.Unlock()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
			return fmt.Errorf("%w: a member is still taking a snapshot", ctx.Err())
		}
	}
	return nil
}

// close gives the transfers that are under way a moment to finish.
func (p *snapshotter) close() error {
	defer func() { _ = p.requests.Close() }()
	defer p.stop()
	ctx, cancel := context.WithTimeout(context.Background(), snapshotGrace)
	defer cancel()
	return p.await(ctx)
}
