package midplane

import (
	"context"
	"errors"
	"iter"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/ipc"
)

// A RoleState is a processor's role, and the counter of the highest term known
// for its logical node. Each takeover and switchover begins a higher term.
type RoleState struct {
	Role Role
	Term uint32
}

// WatchRole yields the current role, and then the new one after each change. A
// watcher that is slow sees only the latest. An error is the last item.
func (n *Node) WatchRole(ctx context.Context) iter.Seq2[RoleState, error] {
	return watch(ctx, n, func() (map[Addr]RoleState, error) {
		status, err := n.Status()
		if errors.Is(err, ErrDaemonRestarted) {
			return map[Addr]RoleState{n.addr: {Role: Starting}}, nil
		}
		return map[Addr]RoleState{n.addr: {status.Role, status.Term}}, err
	})
}

// Switchover swaps the roles of this processor and its mate, whichever is
// active. Each message to the logical node is consumed exactly once, the old
// active's before the new one's. Senders opened as active fail with
// [ErrNotActive] afterwards, but what they had taken still arrives.
//
// If ctx ends first, the switchover goes on.
func (n *Node) Switchover(ctx context.Context) error { return n.backend.Switchover(ctx) }

// SwitchoverHooks are an application's own tasks in a planned switchover. Either
// may be nil. An error, or taking longer than [Config.SwitchoverTimeout], fails
// the switchover. A takeover runs neither.
type SwitchoverHooks struct {
	// Leaving runs on the active, once it has consumed its last message as
	// active. It may still send as active.
	Leaving func(ctx context.Context) error
	// Arriving runs on the standby after that, just before it takes the role.
	Arriving func(ctx context.Context) error
}

// OnSwitchover has hooks run in each planned switchover, whoever starts it,
// until remove is called.
func (n *Node) OnSwitchover(hooks SwitchoverHooks) (remove func(), err error) {
	return n.backend.AddHook(func(ctx context.Context, stage control.HookStage) error {
		switch {
		case stage == control.Leaving && hooks.Leaving != nil:
			return hooks.Leaving(ctx)
		case stage == control.Arriving && hooks.Arriving != nil:
			return hooks.Arriving(ctx)
		}
		return nil
	})
}

// NotReady has this processor, as standby, refuse a planned switchover with that
// reason until ready is called. It still takes over from an active that fails.
func (n *Node) NotReady(reason string) (ready func(), err error) {
	return n.backend.AddHook(func(_ context.Context, stage control.HookStage) error {
		if stage == control.Consenting {
			return errors.New(reason)
		}
		return nil
	})
}

// Critical says that this processor cannot do its job without this process,
// which is the application of that name, until release or Close is called.
//
// If the process dies or is evicted first, and no other has declared the name,
// the daemon hands the role over by a planned switchover. Until the name is
// declared again, the processor is not ready as standby, and as active it keeps
// trying to hand over. So if both mates lack an application the role stays put,
// and goes to the first to have it back. The next daemon on the socket counts
// the application as dead until it is back: see [Node.Serve].
//
// Since it moves roles, it is only for root and the daemon's user. On a node from
// [Open] it has nothing to do: the process's death is the node's.
func (n *Node) Critical(name string) (release func(), err error) {
	if err := ipc.CheckApplication(name); err != nil {
		return nil, err
	}
	if client, ok := n.backend.(*ipc.Client); ok {
		return client.Critical(name)
	}
	_, err = n.Status()
	return func() {}, err
}

// SetRole makes this processor [Active] or [Standby] on the word of an arbiter,
// such as a hardware mastership signal. Making it active is a takeover: nothing
// is lost, but messages may be repeated.
func (n *Node) SetRole(role Role) error { return n.backend.SetRole(role) }
