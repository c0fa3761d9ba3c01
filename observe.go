package midplane

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/midplane-net/midplane/inspect"
)

// Status describes the node.
func (n *Node) Status() (inspect.Status, error) { return n.backend.Status() }

// Peers lists the other processors that the node knows of, by address.
func (n *Node) Peers() ([]inspect.Peer, error) { return n.backend.Peers() }

// Streams describes every stream that the node sends or receives, and what
// holds it up.
func (n *Node) Streams() ([]inspect.Stream, error) { return n.backend.Streams() }

// Events yields the node's recent events, oldest first. With follow set it then
// waits for more. A node keeps its last 4,096, so a reader that falls further
// behind sees Seq jump. An error is the last item.
func (n *Node) Events(ctx context.Context, follow bool) iter.Seq2[inspect.Event, error] {
	return func(yield func(inspect.Event, error) bool) {
		for last, more := uint64(0), true; more; more = follow {
			events, err := n.backend.Events(ctx, last, follow)
			if err != nil {
				yield(inspect.Event{}, err)
				return
			}
			for _, event := range events {
				if last = event.Seq; !yield(event, nil) {
					return
				}
			}
		}
	}
}

// WatchPeers yields each peer as it is now, and again after each change. A
// watcher that is slow sees only the latest. An error is the last item.
func (n *Node) WatchPeers(ctx context.Context) iter.Seq2[inspect.Peer, error] {
	return watch(ctx, n, func() (map[Addr]inspect.Peer, error) {
		peers, err := n.Peers()
		byAddr := make(map[Addr]inspect.Peer, len(peers))
		for _, peer := range peers {
			byAddr[peer.Addr] = peer
		}
		return byAddr, err
	})
}

// watch yields what look finds, and after each event what has changed.
func watch[T comparable](ctx context.Context, n *Node, look func() (map[Addr]T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var before map[Addr]T
		var lastEvent uint64
		for {
			if status, err := n.Status(); err == nil { // otherwise look fails too
				lastEvent = status.LastEvent
			}
			now, err := look()
			if errors.Is(err, ErrDaemonRestarted) {
				now, err = nil, nil // all will be news from the next daemon
			}
			var events []inspect.Event
			if err == nil {
				for _, addr := range slices.Sorted(maps.Keys(now)) {
					if old, ok := before[addr]; (!ok || old != now[addr]) && !yield(now[addr], nil) {
						return
					}
				}
				events, err = n.backend.Events(ctx, lastEvent, true)
			}
			if err != nil {
				var zero T
				yield(zero, err)
				return
			}
			before, lastEvent = now, events[len(events)-1].Seq
		}
	}
}

// Capture yields every frame that the node sends or receives from now on, as it
// is on the wire. It never holds the node up: what a slow reader has no time for
// is left out, and counted. Probes that the kernel answers are not seen. An
// error is the last item.
func (n *Node) Capture(ctx context.Context) iter.Seq2[inspect.Frame, error] {
	return func(yield func(inspect.Frame, error) bool) {
		capture, err := n.backend.Capture()
		if err == nil {
			defer capture.Close()
		}
		for err == nil {
			var frames []inspect.Frame
			frames, err = capture.Next(ctx)
			for _, frame := range frames {
				if !yield(frame, nil) {
					return
				}
			}
			err = cmp.Or(err, ctx.Err())
		}
		yield(inspect.Frame{}, err)
	}
}
