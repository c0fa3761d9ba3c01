package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
)

// patience is how long one copy may hold up the others. One that is passed over only has
// to fetch what it has missed.
const patience = 250 * time.Millisecond

// Serve holds this logical node's table of that name, until ctx ends or something fails. Both
// mates call it. On the standby it keeps a copy. Whenever this processor becomes active, it
// first takes in whatever any other copy has beyond its own, and then calls write.
//
// The context of write ends with the role. If write returns nil sooner, the table is served
// as it stands; an error then ends Serve. A second Serve on a processor gets [ErrSecondWriter].
func Serve(ctx context.Context, node *midplane.Node, name string, write func(context.Context, *Writer) error) error {
	c := newReplica(node, ID{name, node.Addr().Node()})
	defer c.free()
	if err := c.id.check(); err != nil {
		return err
	}
	calls, err := node.ListenContext(ctx, c.id.copies()+servedCopy)
	if errors.Is(err, midplane.ErrNameInUse) {
		return fmt.Errorf("%w on %v: %w", ErrSecondWriter, node.Addr(), err)
	} else if err != nil {
		return err
	}
	defer closeReceiver(calls)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return c.answerAll(ctx, calls) })
	tasks.Go(func() error {
		for {
			group, term, err := c.standBy(ctx)
			if err == nil {
				err = c.lead(ctx, group, term, write)
			}
			if err != nil {
				return err
			}
		}
	})
	return tasks.Wait()
}

// standBy follows the table until this processor is active, and has had all that the last
// active sent. It returns the group to go on in.
func (c *replica) standBy(ctx context.Context) (group *midplane.Group, term uint32, err error) {
	parts, err := c.node.SubscribeContext(ctx, c.id.service())
	if err != nil {
		return nil, 0, err
	}
	defer closeReceiver(parts)
	ctx, stop := context.WithCancelCause(ctx)
	followed := make(chan struct{})
	go func() {
		defer close(followed)
		stop(c.follow(ctx, parts))
	}()
	defer func() { <-followed }()
	defer stop(nil)

	for group == nil {
		if err = awaitActive(ctx, c.node); err == nil {
			group, term, err = c.openGroup(ctx)
		}
		if err != nil {
			return nil, 0, cmp.Or(context.Cause(ctx), err)
		}
	}
	return group, term, nil
}

func awaitActive(ctx context.Context, node *midplane.Node) error {
	for state, err := range node.WatchRole(ctx) {
		if err != nil || state.Role == midplane.Active {
			return err
		}
	}
	return context.Cause(ctx)
}

// openGroup returns nil if the role has gone again.
func (c *replica) openGroup(ctx context.Context) (*midplane.Group, uint32, error) {
	group, err := c.node.Publish(ctx, c.id.service(), midplane.WithStallTime(patience), midplane.WithMaxLag(patience), midplane.Expendable())
	if err != nil {
		return nil, 0, err
	}
	// Whoever has consumed a message of this group has had all of the last one's.
	draining, cancel := context.WithTimeout(ctx, 4*patience)
	defer cancel()
	_ = cmp.Or(group.Send(draining, nil), group.Flush(draining)) // those who have not are asked, or not waited for
	if status, err := c.node.Status(); err == nil && status.Role.HoldsTerm() && ctx.Err() == nil {
		return group, status.Term, nil
	}
	closeLater(group.Sender)
	return nil, 0, ctx.Err()
}

// lead is one reign. It returns nil if that has ended with the role, or with the daemon.
func (c *replica) lead(ctx context.Context, group *midplane.Group, term uint32, write func(context.Context, *Writer) error) error {
	defer func() { _ = group.Close() }() // readers that have missed anything fetch it
	// The reign outlasts ctx for a moment, to send what has been written.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	writing, stopWriting := context.WithCancelCause(ctx)
	defer context.AfterFunc(life, func() { stopWriting(context.Cause(life)) })()
	defer stopWriting(nil)
	var tasks errgroup.Group
	defer func() { end(nil); _ = tasks.Wait() }()
	run := func(task func() error) { tasks.Go(func() error { end(task()); return nil }) }
	run(func() error { return group.Wait(life) })

	w := &Writer{view: view{c}, life: life, end: end}
	defer w.roster.close()
	next, reached := c.inherit(writing, term)
	if writing.Err() != nil {
		return outcome(ctx, life, nil)
	}
	w.base.Reached = reached
	w.begin(next)
	defer w.stop()
	calls, err := c.node.ListenContext(writing, c.id.service())
	if err != nil {
		return outcome(ctx, life, err)
	}
	run(func() error { defer closeReceiver(calls); return c.answerAll(life, calls) })
	run(func() error { return w.publish(life, group) })
	run(func() error { <-life.Done(); w.stop(); return nil })

	if err = write(writing, w); err == nil {
		<-writing.Done()
	}
	w.drain()
	return outcome(ctx, life, err)
}

// outcome tells a reign that has ended from a Serve that must.
func outcome(ctx, life context.Context, err error) error {
	why := context.Cause(life)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if errors.Is(why, midplane.ErrNotActive) || errors.Is(why, midplane.ErrDaemonRestarted) {
		return nil
	}
	return cmp.Or(why, err)
}

func (w *Writer) begin(next reign) {
	c := w.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.store.Foreign > 0 { // they are the new lineage's own
		for r := range c.store.Entries(0, c.store.Version) {
			c.store.Flag(r, 0)
		}
	}
	c.store.Version++ // so that no two reigns of a log share a version
	w.base.Version, w.base.Digest, w.sent.Version = c.store.Version, c.store.Digest, c.store.Version
	c.writer, c.reign, c.source, c.store.Kept = w, next, source{}, c.store.Version
}

func (w *Writer) stop() {
	w.copy.mu.Lock()
	defer w.copy.mu.Unlock()
	w.resign(cmp.Or(context.Cause(w.life), midplane.ErrClosed))
}

// drain waits until the group has been given all that has been written.
func (w *Writer) drain() {
	c := w.copy
	c.mu.Lock()
	end := c.store.Version
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(w.life, 8*patience)
	defer cancel()
	if c.await(ctx, func() bool { return w.queued >= end }) == nil {
		c.mu.Unlock()
	}
}
