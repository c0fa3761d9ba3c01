package midplane

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// A Group is a [Sender] to a set of members that can change. Closing it deletes
// the group.
type Group struct {
	*Sender

	naming sync.Mutex
	named  map[Addr]*membership
}

// A membership lasts while anything holds it. An Add lets go only if it fails.
type membership struct{ holds int }

func newGroup(sender *Sender, members []Addr) *Group {
	g := &Group{Sender: sender, named: map[Addr]*membership{}}
	for _, addr := range members {
		g.named[addr] = &membership{holds: 1}
	}
	return g
}

// Add makes more members, and waits until each has a subscriber and has joined.
// They get every message sent after it returns, and are told of a gap before it.
//
// If ctx ends first, the error names who is missing, and the group has the
// members that it had before.
func (g *Group) Add(ctx context.Context, members ...Addr) error {
	added, err := g.beginAdd(members)
	if err != nil {
		return err
	}
	g.backend.Kick()
	if err = g.awaitJoined(ctx, members); err != nil {
		g.undoAdd(added)
	}
	return err
}

// awaitJoined waits for those members alone, whoever else is missing.
func (g *Group) awaitJoined(ctx context.Context, members []Addr) error {
	for {
		words := g.words.Load()
		state := words.State.Load()
		report, shut := g.backend.Report()
		missing := missingOf(members, report.Members)
		if shut != nil || len(missing) == 0 {
			return shut
		}
		if err := g.backend.Wait(ctx, func() bool { return g.words.Load() != words || g.state() != state }); err != nil {
			return notJoined(report.Name, missing, err)
		}
	}
}

// missingOf returns the processors that keep some members from having joined. Of
// a logical node, one that is down counts only while its mate has not joined.
func missingOf(members []Addr, all []inspect.Member) []inspect.Member {
	return slices.DeleteFunc(slices.Clone(all), func(m inspect.Member) bool {
		mateJoined := slices.ContainsFunc(all, func(mate inspect.Member) bool { return mate.Addr == m.Addr.Mate() && mate.Joined })
		wanted := slices.Contains(members, m.Addr) || slices.Contains(members, m.Addr.Node()) && (m.Awaited || !mateJoined)
		return m.Joined || !wanted
	})
}

func (g *Group) beginAdd(members []Addr) (map[Addr]*membership, error) {
	g.naming.Lock()
	defer g.naming.Unlock()
	if err := g.change(members, nil); err != nil {
		return nil, err
	}
	added := map[Addr]*membership{}
	for _, addr := range members {
		g.named[addr] = cmp.Or(g.named[addr], new(membership))
		added[addr] = g.named[addr]
	}
	for _, m := range added {
		m.holds++
	}
	return added, nil
}

func (g *Group) undoAdd(added map[Addr]*membership) {
	g.naming.Lock()
	defer g.naming.Unlock()
	var undone []Addr
	for addr, m := range added {
		if m.holds--; m.holds == 0 && g.named[addr] == m {
			undone = append(undone, addr)
		}
	}
	if undone != nil {
		_ = g.remove(undone) // it fails only for a group that has ended
	}
}

// Remove takes members out, named as they were added. The group no longer waits
// for them, and what they have not consumed does not count as lost.
func (g *Group) Remove(members ...Addr) error {
	g.naming.Lock()
	defer g.naming.Unlock()
	return g.remove(members)
}

func (g *Group) remove(members []Addr) error {
	if err := g.change(nil, members); err != nil {
		return err
	}
	for _, addr := range members {
		delete(g.named, addr)
	}
	return nil
}

func (g *Group) change(add, remove []Addr) error {
	if err := cmp.Or(control.CheckMembers(add), control.CheckMembers(remove)); err != nil {
		return err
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
