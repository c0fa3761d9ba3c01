package ipc

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/wire"
)

// A call is something that a client can ask for. Its arguments are unchecked.
type call struct {
	run func(context.Context, *serverConn, *request) (result, error)
	// waits gives it a goroutine, and a context that the client can cancel. Other
	// calls run one at a time, in order.
	waits bool
	// privilege, if set, says what only root and the daemon's user may do.
	privilege string
}

type result struct {
	value  any
	handle uint64
	files  []*os.File // closed once sent
}

func valued[T any](value T, err error) (result, error) { return result{value: &value}, err }

// maxAwaitedEvents bounds what the waiting calls of a stalled client can hold.
const maxAwaitedEvents = 128

var calls = map[string]call{
	"status":  {run: func(_ context.Context, s *serverConn, _ *request) (result, error) { return valued(s.node.Status()) }},
	"peers":   {run: func(_ context.Context, s *serverConn, _ *request) (result, error) { return valued(s.node.Peers()) }},
	"streams": {run: func(_ context.Context, s *serverConn, _ *request) (result, error) { return valued(s.node.Streams()) }},
	"clients": {run: func(_ context.Context, s *serverConn, _ *request) (result, error) { return valued(s.server.Clients()) }},
	"events": {run: func(ctx context.Context, s *serverConn, r *request) (result, error) {
		return valued(s.node.Events(ctx, r.Number, false))
	}},
	"await-events": {waits: true, run: func(ctx context.Context, s *serverConn, r *request) (result, error) {
		events, err := s.node.Events(ctx, r.Number, true)
		return valued(slices.Clone(events[:min(len(events), maxAwaitedEvents)]), err)
	}},
	"names": {waits: true, run: func(ctx context.Context, s *serverConn, r *request) (result, error) {
		return valued(s.node.Names(ctx, string(r.Name), r.Number))
	}},
	"cancel": {run: cancelCall},

	"open-sender":   {run: openSender},
	"open-receiver": {run: openReceiver},
	"close":         {run: closeHandle},
	"report": onSender(func(stream *send.Sender, _ *request) (result, error) {
		return valued(senderReport{stream.Report(), newRemoteError(stream.Err())}, nil)
	}),
	"change-members": onSender(func(stream *send.Sender, r *request) (result, error) {
		if err := cmp.Or(control.CheckMembers(r.Add), control.CheckMembers(r.Remove)); err != nil {
			return result{}, err
		}
		return result{}, stream.ChangeMembers(r.Add, r.Remove)
	}),
	"forgive": onSender(func(stream *send.Sender, r *request) (result, error) {
		stream.Forgive(r.Addr, r.Number)
		return result{}, nil
	}),
	"shut": onSender(func(stream *send.Sender, _ *request) (result, error) {
		stream.Close()
		return result{}, nil
	}),

	"add-hook": {run: addHook},
	"finish-task": {run: func(_ context.Context, s *serverConn, r *request) (result, error) {
		s.tasks.answer(r.Number, r.Fault.err())
		return result{}, nil
	}},
	"critical": {privilege: "declare an application critical, which moves roles", run: declareCritical},
	"switchover": {waits: true, privilege: "change roles", run: func(ctx context.Context, s *serverConn, _ *request) (result, error) {
		return result{}, s.node.Switchover(ctx)
	}},
	"set-role": {privilege: "change roles", run: func(_ context.Context, s *serverConn, r *request) (result, error) {
		return result{}, s.node.SetRole(wire.Role(r.Number))
	}},
	"set-keys": {privilege: "set keys", run: setKeys},
	"evict": {waits: true, privilege: "evict a client", run: func(ctx context.Context, s *serverConn, r *request) (result, error) {
		return result{}, s.server.evict(ctx, int(r.Number))
	}},
	"open-capture": {privilege: "capture", run: openCapture},
	"await-frames": {waits: true, privilege: "capture", run: awaitFrames},
}

// onSender makes a call that runs in a turn, on the request's sender.
func onSender(f func(*send.Sender, *request) (result, error)) call {
	return call{run: func(_ context.Context, s *serverConn, r *request) (out result, err error) {
		res, err := s.find(r.Handle, senderQuota)
		if err != nil {
			return out, err
		}
		err = s.node.Try(func(*engine.Engine) (refusal error) {
			out, refusal = f(res.stream, r)
			return refusal
		})
		return out, err
	}}
}

func cancelCall(_ context.Context, s *serverConn, r *request) (result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.waiting[r.Number]; cancel != nil {
		cancel()
	}
	return result{}, nil
}

func closeHandle(_ context.Context, s *serverConn, r *request) (result, error) {
	res, err := s.find(r.Handle)
	if err == nil {
		s.release(res)
	}
	return result{}, err
}

func setKeys(_ context.Context, s *serverConn, r *request) (result, error) {
	if len(r.Keys) == 0 || len(r.Keys) > 2 || slices.Contains(r.Keys, wire.Key{}) {
		return result{}, errors.New("midplane: a node accepts one or two keys, and none of zeros")
	}
	return result{}, s.node.SetKeys(r.Keys)
}

func awaitFrames(ctx context.Context, s *serverConn, r *request) (result, error) {
	res, err := s.find(r.Handle, captureQuota)
	if err != nil {
		return result{}, err
	}
	return valued(res.capture.Next(ctx))
}
