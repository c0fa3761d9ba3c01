package midplane

import (
	"context"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// A Group is a [Sender] to a set of members that can change. Closing it deletes
// the group.
type Group struct{ *Sender }

// Add makes more members, and waits until each has a subscriber and has joined.
// They get every message sent after it returns, and are told of a gap before it.
//
// If ctx ends first, the error names who is missing. Those join by themselves
// when they can, unless they are removed.
func (g *Group) Add(ctx context.Context, members ...Addr) error {
	if err := g.change(members, nil); err != nil {
		return err
	}
	g.backend.Kick()
	return g.awaitMembers(ctx, control.StateComplete)
}

// Remove takes members out, named as they were added. The group no longer waits
// for them, and what they have not consumed does not count as lost.
func (g *Group) Remove(members ...Addr) error { return g.change(nil, members) }

func (g *Group) change(add, remove []Addr) error {
	for _, members := range [][]Addr{add, remove} {
		if err := control.CheckMembers(members); err != nil {
			return err
		}
	}
	return g.backend.ChangeMembers(add, remove)
}

// Resumed waits, as the first send does, for the members of a group opened
// [WithResume], and returns where its predecessor ended. When a publisher dies
// its surviving members agree on that: what any of them consumed, all consume.
// If no member has had a predecessor, the ending is zero.
func (g *Group) Resumed(ctx context.Context) (inspect.Ending, error) {
	if err := g.awaitOpen(ctx); err != nil {
		return inspect.Ending{}, err
	}
	return g.Stream().Resumed, nil
}
