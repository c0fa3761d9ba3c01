// Package engine is one turn of a node's loop: frames come in from the NICs, go
// through the two paths, and go out again. It reads no clock and starts no
// goroutine, so a simulator can run it as well as a driver.
//
//	plane.go    is what it needs of a network
//	input.go    authenticates frames, and passes them to the paths
//	compose.go  makes the frames that belong to no stream
//	output.go   sends each frame on every plane
//	queue.go    follows the frames that one plane has been given
package engine

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/midplane-net/midplane/fastpath"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/slowpath"
	"github.com/midplane-net/midplane/wire"
)

// While the NIC has frames that streams wait for, it is looked at this often,
// since no event reports a completion.
const (
	completionPoll = 50 * time.Microsecond
	idleCompletion = 5 * time.Millisecond
)

// An Engine is the protocol state of one node. It is not safe for concurrent
// use. Commands go to Fast and Slow, between Begin and Finish.
type Engine struct {
	Fast *fastpath.Path
	Slow *slowpath.Path

	env control.Env
	in  input
	out output

	answerAt time.Duration // when next to renew the NICs' leave to answer probes
}

// New returns the engine of a node on those planes. It draws its
// incarnation and challenges from random, which must be fit for cryptography.
func New(settings control.Settings, planes []Plane, host control.Host, random *rand.Rand, now time.Duration) (*Engine, error) {
	e := &Engine{env: control.Env{Settings: settings, Now: now, Rand: random, Pool: planes[0].Pool(), Host: host}}
	self := &control.Peer{Addr: settings.Addr, Abilities: wire.AllAbilities, Release: control.Release, Keys: wire.Fingerprints(settings.Keys)}
	binary.BigEndian.PutUint64(self.Incarnation[:], random.Uint64())
	binary.BigEndian.PutUint64(self.Incarnation[8:], random.Uint64())
	self.Seals = wire.NewSeals(settings.Keys, self.Incarnation)
	e.env.Self = self

	for _, plane := range planes {
		if plane.MTU() < wire.MinMTU {
			return nil, fmt.Errorf("midplane: an MTU of %d is too small: raise it to at least %d", plane.MTU(), wire.MinMTU)
		}
		if err := plane.Join(control.Endpoint{}); err != nil {
			return nil, err
		}
		e.out.planes = append(e.out.planes, &queue{Plane: plane, pool: plane.Pool(), headroom: plane.Headroom(), up: plane.Carrier()})
	}
	e.out.Env = &e.env
	e.out.refresh()
	e.Fast, e.Slow = fastpath.New(&e.env), slowpath.New(&e.env)
	e.env.Wire, e.env.Fast, e.env.Slow = &e.out, e.Fast, e.Slow
	e.in = input{Engine: e}
	return e, nil
}

// A Report says what a turn did.
type Report struct {
	// Received counts all frames taken from the NICs, and Bulk the data frames
	// among them that were more than half full.
	Received, Bulk int
	// Queued counts the frames that now wait for a Kick.
	Queued int
	// Lossy is set if it has asked for a repair.
	Lossy bool
}

// Begin starts a turn.
func (e *Engine) Begin(now time.Duration) {
	e.env.Now = now
	e.Slow.BeginTurn(e.out.refresh())
	if now >= e.answerAt && !e.Slow.Claiming() {
		// A pause may begin up to a tick after the last turn, and must be allowed
		// the whole hang timeout.
		e.answerAt = now + e.env.Tick()/2
		e.answerProbes(now + e.env.HangTimeout + 2*e.env.Tick())
	}
}

func (e *Engine) answerProbes(until time.Duration) {
	for _, plane := range e.out.planes {
		plane.AnswerProbes(uint32(e.env.Addr), e.env.Self.Incarnation.Token(), until)
	}
}

// Submit hands the NICs what the turn's commands have sent, for a Kick before the
// turn goes on. It returns the number of frames.
func (e *Engine) Submit() int { return e.out.submit() }

// Deliver takes what has arrived. If that is one short frame that needs no prompt
// ACK, it hands its messages to the application and reports true: Finish may then
// wait until the application has had its say.
func (e *Engine) Deliver() (Report, bool) {
	report := e.in.receive()
	return report, report.Received == 1 && report.Bulk == 0 && e.Fast.DeliverEarly()
}

// Finish ends a turn: it takes what has arrived, and does all that is due.
func (e *Engine) Finish() Report {
	e.out.reap()
	report := e.in.receive()
	naks := e.env.Counters.NaksSent
	// What a node sends to itself gets its answer within the turn.
	for range 4 {
		e.Fast.Collect()
		e.Slow.Run()
		e.Fast.Run()
		e.out.sealDrafts()
		if !e.in.receiveOwn() {
			break
		}
	}
	e.out.sealDrafts()
	report.Queued, report.Lossy = e.out.submit(), e.env.Counters.NaksSent != naks
	return report
}

// Kick has the NICs send what is queued. Unlike the other methods it may be
// concurrent, so the kernel's work need not hold up the next turn.
func (e *Engine) Kick() {
	for _, plane := range e.out.planes {
		plane.Kick()
	}
}

// Readable reports whether frames have arrived. It may be concurrent.
func (e *Engine) Readable() bool { return e.out.Readable() }

// Deadline returns when the next turn is due, if no frame comes first.
func (e *Engine) Deadline() time.Duration {
	now := e.env.Now
	due := min(e.Fast.Deadline(), e.Slow.Deadline())
	switch sending := e.out.sending(); {
	case e.out.unread || e.out.own.Len() > 0 || e.Fast.Backlogged() && !sending:
		return now
	case e.Fast.Backlogged():
		return min(due, now+completionPoll)
	case sending:
		return min(due, now+idleCompletion)
	}
	return due
}

// SayGoodbye tells peers, and the kernel, that this node is shutting down.
func (e *Engine) SayGoodbye() {
	e.answerAt = control.Never
	e.answerProbes(0)
	e.Fast.RepeatLeaves()
	e.Slow.Goodbye()
}

// SetKeys replaces the chassis keys. The first seals, and all are accepted.
func (e *Engine) SetKeys(keys []wire.Key) {
	e.env.Keys, e.env.Self.Keys = keys, wire.Fingerprints(keys)
	for _, peer := range e.env.Roster {
		peer.Seals = wire.NewSeals(keys, peer.Incarnation)
	}
	e.Fast.Agreements.KeysChanged()
}

// SetCapture has capture shown every frame that is sent or received, as it is on the
// wire, or none if it is nil. It must not keep the frame.
func (e *Engine) SetCapture(capture func(plane int, outgoing bool, frame []byte)) {
	e.out.capture = capture
}

// Role returns this processor's role, and the highest term that it knows of.
func (e *Engine) Role() (wire.Role, wire.Term) { return e.env.Self.Status.Role, e.env.Self.Status.Term }

// Status describes the node, as far as the engine knows it.
func (e *Engine) Status() inspect.Status {
	role, term := e.Role()
	status := inspect.Status{
		Addr: e.env.Addr, Role: role, Term: term.Counter(), NoWitness: e.Slow.NoWitness(), Settings: e.env.Describe(),
		Frames: e.env.Pool.Size(), FreeFrames: e.env.Pool.Free() + e.env.Pool.FreeReceiving(), Counters: e.env.Counters.ByName(),
	}
	status.Release, status.Keys = e.env.Self.Describe()
	for _, plane := range e.out.planes {
		status.Planes = append(status.Planes, inspect.Plane{MAC: plane.Name(plane.Local()), MTU: plane.MTU(), Carrier: plane.Carrier()})
	}
	return status
}
