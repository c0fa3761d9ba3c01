package midplane

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
)

// snapshotGrace is what Close gives snapshots that have not begun. It is short, since
// whoever closes a group may hold Lock.
const snapshotGrace = time.Second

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
// without holding up the other members. A snapshot makes good its processor's
// loss, whoever else subscribes there, and Flush waits for the snapshots under way. The group starts when it
// is opened, or if it resumes, at Resumed, Send or Flush.
func WithSnapshots(source SnapshotSource) Option {
	return func(o *options) { o.snapshots, o.Snapshots = source, rand.Uint64()|1 }
}

// A snapshotter serves one group's snapshots.
type snapshotter struct {
	SnapshotSource
	source   snapshot.Source
	group    *Sender
	stall    time.Duration
	requests *Receiver
	reviews  routine
	reviewed backend.Bell
	ctx      context.Context
	stop     context.CancelCauseFunc
}

func (s *Sender) serveSnapshots(ctx context.Context, source SnapshotSource, spec *control.SenderSpec) error {
	requests, err := s.node.ListenContext(ctx, snapshot.Service(spec.Snapshots))
	if err != nil {
		return err
	}
	p := &snapshotter{SnapshotSource: source, group: s, stall: spec.Stall, requests: requests}
	p.source.Group, p.reviews = p, routine{node: s.node, period: snapshot.ReviewEvery, task: p.review}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	s.snapshots = p
	s.node.spawn(p.serve)
	if !spec.Resume { // or the source's state is not yet right
		s.backend.Kick()
	}
	return nil
}

func (p *snapshotter) serve() {
	// Until a group is open, it is not known where its ids begin.
	if p.group.backend.Wait(p.ctx, func() bool { return p.group.is(control.StateOpen) }) != nil {
		return
	}
	for m, err := range p.requests.Messages(p.ctx) {
		if err == nil {
			p.source.Receive(m.From, m.Data)
			p.review()
			p.reviews.start()
		}
	}
}

func (p *snapshotter) review() bool {
	defer p.reviewed.Ring()
	return p.source.Review(clock.Now())
}

func (p *snapshotter) Settled(id uint64) bool { return p.group.passed(id) }

func (p *snapshotter) Forgive(member Addr, end uint64) {
	_ = p.group.backend.Forgive(member, end) // the loss then stays reported
}

func (p *snapshotter) Carry(t *snapshot.Transfer) snapshot.Carrier {
	c := &carrier{snapshotter: p, transfer: t}
	carrying, release := context.WithCancel(p.ctx)
	sending, interrupt := context.WithCancel(carrying)
	c.release, c.interrupt = release, interrupt
	go c.run(carrying, sending) // Close does not wait for it, since its caller may hold Lock
	return c
}

// await waits for the transfers that are under way, and names those that have stalled.
func (p *snapshotter) await(ctx context.Context) error {
	var stalled []Addr
	done := func() (waiting bool) {
		waiting, stalled = p.source.Pending(clock.Now())
		return !waiting
	}
	if err := p.reviewed.Wait(ctx, p.ctx, done); err != nil {
		behind, _ := p.source.Unfinished()
		return cmp.Or(p.blame(behind, "its mirror is still taking a snapshot", err), err)
	}
	return p.blame(stalled, "its mirror has stalled in a snapshot", ErrLost)
}

func (p *snapshotter) blame(members []Addr, reason string, cause error) error {
	if members == nil {
		return nil
	}
	report := p.group.Stream()
	lost := &DeliveryError{Name: report.Name, Err: cause}
	for _, m := range report.Members {
		if slices.Contains(members, m.Addr) {
			lost.Receivers = append(lost.Receivers, Shortfall{Addr: m.Addr, First: 1, Last: max(report.Sent, 1), Reason: reason})
		}
	}
	if lost.Receivers == nil { // they have been removed
		return nil
	}
	return lost
}

// close waits for the transfers that are under way, until none has moved for the stall time.
func (p *snapshotter) close() error {
	defer func() { _ = p.requests.Close() }()
	defer p.source.Close()
	defer p.stop(ErrClosed)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), snapshotGrace)
		err := p.await(ctx)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		p.review()
		behind, tookAt := p.source.Unfinished()
		if tookAt == 0 || clock.Now()-tookAt >= min(p.stall, control.DefaultStall) || p.group.is(control.StateRetired) {
			return p.blame(behind, "its mirror has not finished a snapshot", ErrLost)
		}
	}
}

// A carrier sends one snapshot, in a goroutine of its own.
type carrier struct {
	*snapshotter
	transfer           *snapshot.Transfer
	conn               atomic.Pointer[Sender]
	failed             atomic.Bool
	interrupt, release context.CancelFunc
}

func (c *carrier) Interrupt() { c.interrupt() }

func (c *carrier) Release() { c.release() }

func (c *carrier) Progress() (sent, settled uint64, state uint32) {
	if conn := c.conn.Load(); conn != nil {
		sent, settled = conn.lastID(), conn.unsettled()
		state = conn.state()
	}
	if c.failed.Load() {
		state |= control.StateEnded
	}
	return sent, settled, state
}

// run has the source review whatever it waits for, as soon as that happens.
func (c *carrier) run(carrying, sending context.Context) {
	conn, err := c.group.node.openSender(carrying, c.transfer.Connection())
	if err != nil {
		c.failed.Store(true) // the mirror asks again
		return
	}
	defer func() { _ = conn.Close() }()
	c.conn.Store(conn)
	covered, err := c.send(sending, conn)
	if err != nil {
		_ = conn.Send(carrying, nil) // it fails too, unless the transfer was interrupted
	}
	c.review()
	_ = conn.Flush(carrying) // Progress tells the outcome
	c.review()
	_ = c.group.backend.Wait(carrying, func() bool { return c.group.passed(covered) })
	c.review()
	<-carrying.Done()
}

func (c *carrier) send(ctx context.Context, conn *Sender) (covered uint64, err error) {
	c.Lock.Lock()
	items, covered := c.Capture(), c.group.lastID()
	c.Lock.Unlock()
	for part := range c.transfer.Parts(covered, items) {
		if err = conn.Send(ctx, part); err != nil {
			break
		}
	}
	return covered, err
}
