package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/midplane-net/midplane/inspect"
)

type watcher struct{ *feed[inspect.Event] }

func newWatcher(follow func(context.Context) iter.Seq2[inspect.Event, error]) *watcher {
	items := make(chan sighting[inspect.Event])
	w := &watcher{newFeed(func(ctx context.Context, batch []inspect.Event) (int, error) {
		next, err := await(ctx, items)
		return copy(batch, next.items), cmp.Or(err, next.err)
	})}
	offer := func(next sighting[inspect.Event]) bool {
		select {
		case items <- next:
			return true
		case <-w.ctx.Done():
			return false
		}
	}
	go func() {
		for event, err := range follow(w.ctx) {
			// An error is the last item, and so answers every later call.
			for offer(sighting[inspect.Event]{[]inspect.Event{event}, err}) && err != nil {
				continue
			}
		}
	}()
	return w
}

func (w *watcher) close() error { return w.stop() }

func (n *node) roleEvents(ctx context.Context) iter.Seq2[inspect.Event, error] {
	return func(yield func(inspect.Event, error) bool) {
		for state, err := range n.WatchRole(ctx) {
			if !yield(inspect.Event{Time: time.Now(), Kind: inspect.RoleChanged, Addr: n.Addr(), Role: state.Role, Term: state.Term}, err) {
				return
			}
		}
	}
}

func (n *node) allEvents(ctx context.Context) iter.Seq2[inspect.Event, error] {
	return n.Events(ctx, true)
}

//export midplane_watch_role
func midplane_watch_role(h C.midplane_node, out *C.midplane_watcher) C.int {
	return openOn(h, out, func(n *node) (resource, error) { return newWatcher(n.roleEvents), nil })
}

//export midplane_watch_events
func midplane_watch_events(h C.midplane_node, out *C.midplane_watcher) C.int {
	return openOn(h, out, func(n *node) (resource, error) { return newWatcher(n.allEvents), nil })
}

//export midplane_next_event
func midplane_next_event(h C.midplane_watcher, out *C.midplane_event, timeoutMS C.int) C.int {
	return with(h.id, func(w *watcher) (int, error) {
		if out == nil {
			return 0, null("event")
		}
		var batch [1]inspect.Event
		if _, err := w.use(func() (int, error) { return w.next(batch[:], int(timeoutMS)) }); err != nil {
			return 0, err
		}
		e := batch[0]
		*out = C.midplane_event{time_ns: C.int64_t(e.Time.UnixNano()), role: C.midplane_role(e.Role), term: C.uint32_t(e.Term)}
		setText(out.kind[:], string(e.Kind))
		setText(out.stream[:], e.Stream)
		setText(out.reason[:], e.Reason)
		if e.Addr.Valid() {
			setText(out.addr[:], e.Addr.String())
		}
		return 0, nil
	})
}

//export midplane_watcher_fd
func midplane_watcher_fd(h C.midplane_watcher) C.int {
	return with(h.id, func(w *watcher) (int, error) { return w.use(w.descriptor) })
}

//export midplane_close_watcher
func midplane_close_watcher(h C.midplane_watcher) C.int {
	return result(0, release[*watcher](uint64(h.id)))
}
