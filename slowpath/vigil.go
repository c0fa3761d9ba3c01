package slowpath

import (
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// The witnesses are asked before silence is certain, so that their probes
	// run beside the standby's own.
	inquiryMisses = 3
	// inquiryGap spaces the inquiries while only the witnesses hear the active.
	inquiryGap = 10 * time.Millisecond
)

// A vigil is a processor's watch on its mate while it is not active itself. It
// takes over once the mate is silent, some witness has answered, and none hears
// the mate as active.
type vigil struct {
	*Path
	prober *prober // nil while there is nothing to watch
	// knewWitness is whether there was one when the mate was last heard. If so,
	// hearing nobody means that this processor is the one cut off.
	knewWitness bool
	// doubtUntil allows for a switch port that forwards later than the carrier
	// comes up, where there is no witness to show it.
	doubtUntil time.Duration

	inquiry   uint64 // the id of the open one, or zero
	inquiryAt time.Duration
	retry     control.Retry
	unheard   bool // some witness has said so
	// hearer last heard the active. Its word stands until it takes it back or
	// falls silent.
	hearer  *control.Peer
	heardAt time.Duration

	// answeredAt is when the mate was last not silent, or a witness answered.
	answeredAt time.Duration
	noWitness  bool // neither has happened for the link tolerance
}

func (v *vigil) carrierChanged() {
	if v.carrier && v.started {
		v.doubtUntil = v.Now + v.LinkTolerance
	}
	v.prober = nil
}

func (v *vigil) needed() bool {
	role := v.Self.Status.Role
	return !v.ExternalArbiter && v.carrier && !role.HoldsTerm() && !v.discovery.listening()
}

func (v *vigil) run() {
	if !v.needed() {
		v.prober, v.noWitness = nil, false
		return
	}
	if v.prober == nil {
		v.prober = v.newProber(v.Addr.Mate())
		v.knewWitness, v.inquiry, v.hearer = v.knewWitness || v.links.witnesses > 0, 0, nil
	}
	if v.prober.step() {
		v.alive()
	}
	if v.prober.misses >= inquiryMisses {
		v.inquire()
	}
	if v.prober.silent() && v.nobodyHears() && !v.switchover.arriving() {
		v.election.takeOver("no active answers")
	}
	v.reportWitnesses()
}

// reportWitnesses leaves one event when only the lack of a witness prevents a
// takeover, since nothing here ends that state: an operator may have to.
func (v *vigil) reportWitnesses() {
	if !v.prober.silent() {
		v.answeredAt = v.Now
	}
	lacking := v.needed() && v.knewWitness && v.Now >= v.answeredAt+v.LinkTolerance
	if lacking && !v.noWitness {
		v.event(inspect.NoWitness, v.Self, "neither the mate nor a witness answers, so this processor may be cut off, and does not take over")
	}
	v.noWitness = lacking
}

// NoWitness reports whether only the lack of a witness prevents a takeover.
func (p *Path) NoWitness() bool { return p.vigil.noWitness }

func (v *vigil) deadline() time.Duration {
	switch {
	case v.prober != nil:
		return v.prober.due
	case v.needed():
		return v.Now
	}
	return control.Never
}

func (v *vigil) inquire() {
	if v.inquiry == 0 && v.Now >= v.inquiryAt || v.inquiry != 0 && v.Now >= v.inquiryAt+v.Tick() {
		v.inquiry, v.inquiryAt, v.retry, v.unheard = v.nonce(), v.Now, control.Retry{}, false
	}
	if v.inquiry != 0 && v.retry.Due(v.Now, firstRetry, inquiryGap) {
		v.signalAll(wire.SignalInquire, v.inquiry, v.isWitness)
	}
}

func (v *vigil) nobodyHears() bool {
	if !v.knewWitness && v.links.witnesses == 0 {
		return v.Now >= v.doubtUntil
	}
	return v.inquiry != 0 && v.unheard && (v.hearer == nil || v.Now >= v.heardAt+v.LinkTolerance)
}

func (v *vigil) testified(witness *control.Peer, inquiry uint64, hears bool) {
	if inquiry != v.inquiry || inquiry == 0 {
		return
	}
	v.knewWitness, v.answeredAt = true, v.Now
	if !hears {
		if v.unheard = true; witness == v.hearer {
			v.hearer = nil
		}
		return
	}
	v.hearer, v.heardAt = witness, v.Now
	v.inquiry, v.inquiryAt = 0, v.Now+inquiryGap
	if v.Self.Status.Role == wire.Starting {
		v.election.standBy("a witness hears the active")
	}
}

// alive notes a sign of life from the mate itself.
func (v *vigil) alive() {
	v.knewWitness, v.doubtUntil = v.links.witnesses > 0, 0
	v.inquiry, v.inquiryAt, v.hearer = 0, 0, nil
}

func (v *vigil) echoed(target wire.Addr, seq wire.Seq) {
	if v.prober != nil && target == v.prober.target && v.prober.echoed(seq) {
		v.alive()
	}
}

func (v *vigil) ponged(from *control.Peer, id uint64) {
	if v.prober != nil && from.Addr == v.prober.target && v.prober.ponged(id) {
		v.alive()
	}
}

// pinged starts the watch afresh when a suspended mate asks whether it may
// resume: the answer says that there has been no takeover, and must stay true.
func (v *vigil) pinged(from *control.Peer) {
	if v.prober != nil && from.Addr == v.prober.target && from.Status.Role == wire.Suspended {
		v.prober.unanswered = 0
		v.prober.reset()
		v.alive()
	}
}

// saidGoodbye takes over at once from a mate that has shut down.
func (v *vigil) saidGoodbye(from *control.Peer) {
	if from.Addr == v.Addr.Mate() && v.needed() {
		v.election.takeOver("the mate shut down")
	}
}
