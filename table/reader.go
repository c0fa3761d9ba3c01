package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table/internal/store"
)

// An Option changes how a table is read.
type Option func(*options)

type options struct {
	prefix  []byte
	holding iter.Seq2[[]byte, []byte]
	onSync  func(synced bool)
}

// Prefix has a reader keep only the keys that begin with it.
func Prefix(prefix string) Option { return func(o *options) { o.prefix = []byte(prefix) } }

// Holding says which entries the application has already, as in hardware after a restart.
// Its function then gets only what differs. Those that the table lacks are deleted once
// the writer has finished a listing, and until then the reader is not synced.
func Holding(entries iter.Seq2[[]byte, []byte]) Option {
	return func(o *options) { o.holding = entries }
}

// OnSync has notify called, never during the reader's function, with true when that has
// been given exactly the writer's table, and with false when what it has is stale: there
// is no writer, or something has been missed. It is stale at first.
func OnSync(notify func(synced bool)) Option { return func(o *options) { o.onSync = notify } }

// A Reader is a copy of a table. It is safe for concurrent use.
type Reader struct {
	view
	life  context.Context
	stop  context.CancelCauseFunc
	ended chan struct{}
}

// Follow calls apply with the changes to owner's table of that name, until ctx ends or the
// node fails. It is [Open] for an application that looks nothing up.
func Follow(ctx context.Context, node *midplane.Node, owner midplane.Addr, name string, apply func([]Change) error, opts ...Option) error {
	r, err := Open(ctx, node, owner, name, apply, opts...)
	if err != nil {
		return err
	}
	<-r.ended
	return context.Cause(r.life)
}

// Open begins to keep a copy of owner's table of that name, until ctx ends or Close. There
// need be no writer yet.
//
// Unless apply is nil it is called with what has changed since its last call, some thousand
// changes at most, in the order of their last write. A batch is never split, and a key that
// has changed often comes once. The changes are valid until it returns. It may take any time.
// If it fails or panics, that is logged, the writer can see it, and it gets them again.
func Open(ctx context.Context, node *midplane.Node, owner midplane.Addr, name string, apply func([]Change) error, opts ...Option) (*Reader, error) {
	var o options
	for _, option := range opts {
		option(&o)
	}
	c := newReplica(node, ID{name, owner})
	c.prefix = o.prefix
	if err := cmp.Or(c.id.check(), c.hold(o.holding)); err != nil {
		c.free()
		return nil, err
	}
	app := c.attach(apply, o.onSync)
	parts, calls, err := c.listen(ctx, fmt.Sprintf("%08x", rand.Uint32()))
	if err != nil {
		c.free()
		return nil, err
	}

	r := &Reader{view: view{c}, ended: make(chan struct{})}
	r.life, r.stop = context.WithCancelCause(ctx)
	tasks, ctx := errgroup.WithContext(r.life)
	tasks.Go(func() error { defer closeReceiver(parts); return c.follow(ctx, parts) })
	tasks.Go(func() error { defer closeReceiver(calls); return c.answerAll(ctx, calls) })
	tasks.Go(func() error { return app.run(ctx) })
	go func() {
		defer close(r.ended)
		defer c.free()
		r.stop(tasks.Wait())
	}()
	return r, nil
}

func (c *replica) hold(entries iter.Seq2[[]byte, []byte]) error {
	if entries == nil {
		return nil
	}
	for key, value := range entries {
		if err := (&Change{Key: key, Value: value}).check(); err != nil {
			return err
		}
		if c.wants(key) {
			c.store.Write(key, value, store.Doubted|store.Foreign)
		}
	}
	return nil
}

// listen subscribes first, so that a copy which is listed misses nothing more.
func (c *replica) listen(ctx context.Context, suffix string) (parts, calls *midplane.Receiver, err error) {
	if parts, err = c.node.SubscribeContext(ctx, c.id.service()); err != nil {
		return nil, nil, err
	}
	if calls, err = c.node.ListenContext(ctx, c.id.copies()+suffix); err != nil {
		closeReceiver(parts)
	}
	return parts, calls, err
}

func closeReceiver(r *midplane.Receiver) { _ = r.Close() } // it cannot fail

// Synced reports whether the reader has caught up with a writer that is there, as [OnSync] tells.
func (r *Reader) Synced() bool {
	r.copy.mu.Lock()
	defer r.copy.mu.Unlock()
	return r.copy.app.synced && r.life.Err() == nil
}

// Wait returns nil once the reader is synced.
func (r *Reader) Wait(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.life, func() { cancel(context.Cause(r.life)) })()
	err := r.copy.await(ctx, func() bool { return r.copy.app.synced && r.life.Err() == nil })
	if err == nil {
		r.copy.mu.Unlock()
	}
	return err
}

// Close waits for a call of the reader's function to return, and empties the copy. It
// returns why the reader had ended, if it had failed.
func (r *Reader) Close() error {
	r.stop(midplane.ErrClosed)
	<-r.ended
	if err := context.Cause(r.life); !errors.Is(err, midplane.ErrClosed) && !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// FollowAll follows the tables of that name of all logical nodes, as each is first served,
// until ctx ends or the node fails. Calls of apply are never at the same time. Options, if
// it is not nil, returns those for each owner's table.
func FollowAll(ctx context.Context, node *midplane.Node, name string, apply func(owner midplane.Addr, changes []Change) error, options func(owner midplane.Addr) []Option) error {
	if err := (ID{name, node.Addr().Node()}).check(); err != nil {
		return err
	}
	var turn sync.Mutex
	followed := map[ID]bool{}
	tasks, ctx := errgroup.WithContext(ctx)
	for change, err := range node.WatchNames(ctx, namePrefix+name+"/") {
		if err != nil {
			tasks.Go(func() error { return err })
		}
		for _, listed := range change.Added {
			id, part, ok := ParseService(listed.Name)
			if !ok || part != Serving || followed[id] {
				continue
			}
			var opts []Option
			if followed[id] = true; options != nil {
				opts = options(id.Owner)
			}
			tasks.Go(func() error {
				return Follow(ctx, node, id.Owner, name, func(changes []Change) error {
					turn.Lock()
					defer turn.Unlock()
					return apply(id.Owner, changes)
				}, opts...)
			})
		}
	}
	return tasks.Wait()
}
