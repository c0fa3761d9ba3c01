package slowpath

import (
	"errors"
	"fmt"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// lonelyTicks without a frame from anyone suspend an active that had company.
const lonelyTicks = 12

// lastTerm is beyond any that a chassis can reach. A higher one is a lie, which
// mates would try for ever to outbid.
const lastTerm wire.Term = 1 << 39

// The claims of processors that are not active, from the weakest. One that has
// held a term claims by that term, so the one last active comes first.
const (
	claimYielded uint64 = iota
	claimFresh
)

// An election holds this processor's role and term.
type election struct {
	*Path
	turnAt   time.Duration
	restores uint32 // names the latest restore
	// company is whether there were a live mate and a live witness when anyone
	// was last heard. If so, hearing nobody means that the mate has taken over.
	company bool
	lonely  int // ticks

	// A suspended active asks everyone for a higher term.
	question  uint64
	retry     control.Retry
	witnessed bool
	askUntil  time.Duration
}

// change publishes a new status.
func (e *election) change(status wire.Status, why string) {
	old := e.Self.Status
	if status.Version = old.Version; status == old {
		return
	}
	status.Version++
	e.routes.observe(e.Self, status, true)
	e.renewLease()
	e.Fast.StatusChanged()
	if status.Role != old.Role || status.Role.HoldsTerm() && status.Term != old.Term {
		e.event(inspect.RoleChanged, e.Self, why)
	}
}

// leaseTime is shorter than the hang timeout, so an active stops acting as one
// before its mate can start to.
func (e *election) leaseTime() time.Duration { return e.HangTimeout * 3 / 4 }

func (e *election) renewLease() {
	e.Lease = 0
	if e.Self.Status.Role == wire.Active {
		e.Lease = e.Now + e.leaseTime()
	}
}

func (e *election) beginTurn() {
	if pause := e.Now - e.turnAt; pause >= e.leaseTime() && e.Self.Status.Role.HoldsTerm() {
		e.suspend(fmt.Sprintf("paused for %v", pause.Round(time.Millisecond)))
	}
	e.turnAt = e.Now
	e.renewLease()
}

func (e *election) tick(heardAnyone bool) {
	if e.lonely++; heardAnyone {
		mate := e.mate()
		e.lonely, e.company = 0, mate != nil && mate.Up && e.hasWitness()
	}
	if e.Self.Status.Role == wire.Active && e.company && e.lonely >= lonelyTicks && !e.ExternalArbiter {
		e.suspend("hears nobody")
	}
	e.vouch()
}

// vouch keeps the status's word on tails true. A standby reports its own. An
// active repeats its mate's, for as long as it can order its streams behind them.
func (e *election) vouch() {
	status := e.Self.Status
	if mate := e.mate(); !status.Role.HoldsTerm() {
		status.Tails = e.Fast.OldestTail()
	} else if mate == nil || !mate.Linked || mate.Status.Tails == 0 {
		status.Tails = 0
	}
	e.change(status, "")
}

func (e *election) run() {
	switch mate := e.mate(); {
	case e.Self.Status.Role == wire.Suspended:
		e.reconfirm()
	case e.Self.Status.Role != wire.Starting || e.discovery.listening():
	case e.ExternalArbiter:
		e.standBy("waiting for the arbiter")
	case mate == nil || !mate.Up: // the watch on the mate decides
	case mate.Status.Role != wire.Starting:
		e.standBy("the mate is running")
	case e.Addr.Side() == 1:
		e.takeOver("both mates are starting, and this is side 1")
	}
}

func (e *election) deadline() time.Duration {
	if e.Self.Status.Role == wire.Suspended {
		return e.retry.At
	}
	return control.Never
}

// takeOver becomes active, under a term higher than any known.
func (e *election) takeOver(why string) {
	e.switchover.abandon(why)
	e.activate(0, why)
}

func (e *election) activate(tails uint32, why string) {
	term := wire.NewTerm(e.Self.Status.Term.Counter()+1, e.Addr)
	e.lonely = 0
	e.change(wire.Status{Role: wire.Active, Term: term, Tails: tails, Claim: uint64(term)}, why)
	e.announce()
}

// announce has peers send to this processor as active.
func (e *election) announce() {
	e.restores++
	e.links.restore()
	e.discovery.announce()
}

func (e *election) standBy(why string) {
	status := e.Self.Status
	if status.Role == wire.Starting {
		status.Claim = claimFresh
	}
	status.Role, status.Tails = wire.Standby, e.Fast.OldestTail()
	e.change(status, why)
	e.signal(e.mate(), wire.SignalRoleUpdate, 0)
}

// learn takes word of a term of this logical node.
func (e *election) learn(term wire.Term, holderLive bool) {
	status := e.Self.Status
	if term.HeldBy(e.Addr.Mate()) && term <= lastTerm {
		e.MateTerm = max(e.MateTerm, term.Counter())
	}
	if term <= status.Term || term > lastTerm {
		return
	}
	wasActive, own := status.Role == wire.Active, status.Term
	if status.Role.HoldsTerm() && (term.HeldBy(e.Addr) || e.ExternalArbiter && !holderLive) {
		// Its holder is an earlier incarnation of this processor, or is not there.
		e.Self.Status.Term = term
		e.activate(status.Tails, "moved above a term with no live holder")
		return
	}
	status.Term = term
	if !status.Role.HoldsTerm() {
		e.change(status, "")
		e.switchover.overtaken()
		return
	}
	// If the holder turns out to be dead, the watch on the mate takes the role back.
	why := fmt.Sprintf("the mate holds term %d", term.Counter())
	e.switchover.abandon(why)
	status.Role, status.Tails, status.Switching = wire.Standby, 0, false
	e.change(status, why)
	if wasActive {
		e.event(inspect.RolesOverlapped, e.Self, fmt.Sprintf("was still active in term %d when %s", own.Counter(), why))
	}
}

// mateSpoke takes a fresh status from the mate.
func (e *election) mateSpoke(mate *control.Peer) {
	theirs := mate.Status
	e.learn(theirs.Term, theirs.Role.HoldsTerm())
	ours := e.Self.Status
	if ours.Role.HoldsTerm() && ours.Tails != 0 {
		e.vouch()
	}
	// A mate that has not heard of the latest term may have changed since.
	if e.ExternalArbiter || ours.Role != wire.Standby || theirs.Role.HoldsTerm() || theirs.Term < ours.Term || ours.Switching || theirs.Switching {
		return
	}
	if theirs.Role == wire.Starting || ours.Claim > theirs.Claim || ours.Claim == theirs.Claim && e.Addr.Side() == 1 {
		e.takeOver("neither mate is active")
	}
}

func (e *election) suspend(why string) {
	e.switchover.abandon("the active " + why)
	status := e.Self.Status
	status.Role = wire.Suspended
	e.change(status, why)
	e.question, e.retry, e.witnessed = e.nonce(), control.Retry{}, false
	e.askUntil = e.Now + listenRounds*listenInterval
}

// reconfirm resumes once the others have had time to name a higher term.
func (e *election) reconfirm() {
	if e.Now >= e.askUntil && (e.witnessed || !e.company) {
		e.resume()
	} else if e.retry.Due(e.Now, firstRetry, listenInterval*4) {
		e.signalAll(wire.SignalPing, e.question, func(*control.Peer) bool { return true })
		e.discovery.announce()
	}
}

func (e *election) ponged(from *control.Peer, id uint64) {
	switch {
	case e.Self.Status.Role != wire.Suspended || id != e.question:
	case from.Addr == e.Addr.Mate():
		e.resume()
	case !e.witnessed:
		e.witnessed, e.askUntil = true, e.Now+listenRounds*listenInterval
	}
}

func (e *election) resume() {
	status := e.Self.Status
	status.Role, e.lonely = wire.Active, 0
	e.change(status, "nobody holds a higher term")
	e.announce()
}

// SetRole takes the word of an arbiter, such as a hardware mastership signal.
// Made standby, a processor leaves the role to its mate if the mate can take it.
func (p *Path) SetRole(role wire.Role) error {
	const why = "set from outside"
	e := &p.election
	switch current := p.Self.Status.Role; {
	case role != wire.Active && role != wire.Standby:
		return fmt.Errorf("midplane: a role can be set to active or standby, not %v", role)
	case p.discovery.listening():
		return errors.New("midplane: the processor is still starting: check its carrier")
	case role == wire.Active && current != wire.Active:
		if current == wire.Suspended { // the mate may have had the role meanwhile, so its streams end
			e.standBy(why)
		}
		e.takeOver(why)
	case role == wire.Standby && current != wire.Standby:
		p.switchover.abandon("the role was " + why)
		status := p.Self.Status
		status.Role, status.Claim, status.Tails = wire.Standby, claimYielded, 0
		e.change(status, why)
		p.signal(p.mate(), wire.SignalRoleUpdate, 0)
	}
	return nil
}
