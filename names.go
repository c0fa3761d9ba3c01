package midplane

import (
	"context"
	"iter"
	"slices"

	"github.com/midplane-net/midplane/inspect"
)

// Names lists who listens to or subscribes to each name that begins with prefix, on
// the whole chassis. Every node keeps this directory, so no other is asked.
func (n *Node) Names(ctx context.Context, prefix string) (inspect.Directory, error) {
	return n.backend.Names(ctx, prefix, 0)
}

// A NameChange is how the directory differs from when a watcher last saw it.
type NameChange struct{ Added, Removed []inspect.Name }

// WatchNames first yields all the names that begin with prefix, even if there are none,
// and then each change. A watcher that is slow sees only the sum of them. An error is
// the last item.
func (n *Node) WatchNames(ctx context.Context, prefix string) iter.Seq2[NameChange, error] {
	return func(yield func(NameChange, error) bool) {
		var before inspect.Directory
		for before.Revision = 1; ; { // no daemon has that one, and unlike zero it is waited for
			now, err := n.backend.Names(ctx, prefix, before.Revision)
			if err != nil {
				yield(NameChange{}, err)
				return
			}
			change := NameChange{Added: without(now.Names, before.Names), Removed: without(before.Names, now.Names)}
			if (before.Names == nil || len(change.Added)+len(change.Removed) > 0) && !yield(change, nil) {
				return
			}
			before = now
		}
	}
}

func without(names, others []inspect.Name) []inspect.Name {
	excluded := make(map[inspect.Name]bool, len(others))
	for _, name := range others {
		excluded[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name inspect.Name) bool { return excluded[name] })
}
