// Package backend is what the public API stands on: an engine in this process,
// or the card's daemon. Both share rings with each handle, and differ only in
// these calls.
package backend

import (
	"context"
	"sync/atomic"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Node is safe for concurrent use, and so are its handles.
type Node interface {
	// These wait for a daemon that is away.
	OpenSender(ctx context.Context, spec control.SenderSpec, writer Writer) (Sender, error)
	OpenReceiver(ctx context.Context, spec control.ReceiverSpec) (Receiver, error)

	Status() (inspect.Status, error)
	Peers() ([]inspect.Peer, error)
	Streams() ([]inspect.Stream, error)
	// Names returns the directory's names that begin with prefix, once its revision is
	// not that one. It is never below 2, and only with zero does a daemon's absence fail it.
	Names(ctx context.Context, prefix string, not uint64) (inspect.Directory, error)
	// Events returns the remembered events after the one with that number. With
	// wait set, it waits until there is any.
	Events(ctx context.Context, after uint64, wait bool) ([]inspect.Event, error)
	Capture() (Capture, error)

	Switchover(ctx context.Context) error
	AddHook(hook Hook) (remove func(), err error)
	SetRole(role wire.Role) error
	SetKeys(keys []wire.Key) error

	// Close is called once, after that of every Sender. Receivers may be closed later.
	Close() error
}

// A Capture collects the frames that a node sends and receives.
type Capture interface {
	// Next waits for frames, and returns those since the last call.
	Next(ctx context.Context) ([]inspect.Frame, error)
	Close()
}

// A Hook is an application's task in a planned switchover.
type Hook func(ctx context.Context, stage control.HookStage) error

// A Waiter connects a handle to the engine.
type Waiter interface {
	// Kick has the engine look at the handle's rings.
	Kick()
	// Wait returns nil once ready does, which it calls whenever the engine has
	// changed the handle's rings. It first sends what a burst has held back.
	Wait(ctx context.Context, ready func() bool) error
	// Wake has every Wait call ready again.
	Wake()
}

// A Writer is the application's end of a sending handle.
type Writer interface {
	// Begin gives it its outbox. Only if it is to keep its messages may the others be called.
	Begin(outbox ring.Outbox, keep bool)
	// Backlog returns how many bytes it has written from message first on, and the id of the next.
	Backlog(first uint64) (bytes int, end uint64)
	// Move has it go on in another outbox, unless that is shut. It also reports whether
	// the application may yet write to an earlier one.
	Move(outbox ring.Outbox, first uint64) (moved, claimed bool)
}

// A Sender is the engine's end of a sending handle.
type Sender interface {
	Waiter
	// Report describes the stream, and returns why it takes no more messages.
	Report() (inspect.Stream, error)
	ChangeMembers(add, remove []wire.Addr) error
	Forgive(addr wire.Addr, end uint64) error
	// Shut takes no more messages. The stream ends by itself, and until Close it
	// can still be waited for and reported on.
	Shut()
	Close()
}

// An Inbox is what a receiving handle reads.
type Inbox struct {
	Cursors *ring.Cursors
	Source  control.Source
	// Lapsed is set once a daemon no longer reads the cursors. An item taken after
	// that must not be shown to the application.
	Lapsed *atomic.Bool
	// Renew gives up a lapsed inbox if the Receiver has another, and reports
	// whether it has. The cursors must not be in use meanwhile. Taken is how far
	// the consumer has come.
	Renew func(taken uint32) bool
	// Poisons has consumed messages overwritten, to catch an application that keeps them.
	Poisons bool
}

// A Receiver is the engine's end of a receiving handle.
type Receiver interface {
	Waiter
	Inbox() Inbox
	// Close frees the deliveries, which must no longer be in use.
	Close()
}
