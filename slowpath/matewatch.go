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

// A mateWatch probes the mate while this processor is not active itself. It
// takes over once the mate is silent, some witness has answered, and none hears
// the mate as active.
type mateWatch struct {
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

func (w *mateWatch) carrierChanged() {
	if w.carrier && w.started {
		w.doubtUntil = w.Now + w.LinkTolerance
	}
	w.prober = nil
}

func (w *mateWatch) needed() bool {
	role := w.Self.Status.Role
	return !w.ExternalArbiter && w.carrier && !role.HoldsTerm() && !w.discovery.listening()
}

func (w *mateWatch) run() {
	if !w.needed() {
		w.prober, w.noWitness = nil, false
		return
	}
	if w.prober == nil {
		w.prober = w.newProber(w.Addr.Mate())
		w.knewWitness, w.inquiry, w.hearer = w.knewWitness || w.hasWitness(), 0, nil
	}
	if w.prober.step() {
		w.alive()
	}
	if w.prober.misses >= inquiryMisses {
		w.inquire()
	}
	if w.prober.silent() && w.nobodyHears() && !w.switchover.arriving() {
		w.election.takeOver("no active answers")
	}
	w.reportWitnesses()
}

// reportWitnesses leaves one event when only the lack of a witness prevents a
// takeover, since nothing here ends that state: an operator may have to.
func (w *mateWatch) reportWitnesses() {
	if !w.prober.silent() {
		w.answeredAt = w.Now
	}
	lacking := w.needed() && w.knewWitness && w.Now >= w.answeredAt+w.LinkTolerance
	if lacking && !w.noWitness {
		w.event(inspect.NoWitness, w.Self, "neither the mate nor a witness answers, so this processor may be cut off, and does not take over")
	}
	w.noWitness = lacking
}

// NoWitness reports whether only the lack of a witness prevents a takeover.
func (p *Path) NoWitness() bool { return p.mateWatch.noWitness }

func (w *mateWatch) deadline() time.Duration {
	switch {
	case w.prober != nil:
		return w.prober.due
	case w.needed():
		return w.Now
	}
	return control.Never
}

func (w *mateWatch) inquire() {
	if w.inquiry == 0 && w.Now >= w.inquiryAt || w.inquiry != 0 && w.Now >= w.inquiryAt+w.Tick() {
		w.inquiry, w.inquiryAt, w.retry, w.unheard = w.nonce(), w.Now, control.Retry{}, false
	}
	if w.inquiry != 0 && w.retry.Due(w.Now, firstRetry, inquiryGap) {
		w.signalAll(wire.SignalInquire, w.inquiry, w.isWitness)
	}
}

func (w *mateWatch) nobodyHears() bool {
	if !w.knewWitness && !w.hasWitness() {
		return w.Now >= w.doubtUntil
	}
	return w.inquiry != 0 && w.unheard && (w.hearer == nil || w.Now >= w.heardAt+w.LinkTolerance)
}

func (w *mateWatch) testified(witness *control.Peer, inquiry uint64, hears bool) {
	if inquiry != w.inquiry || inquiry == 0 {
		return
	}
	w.knewWitness, w.answeredAt = true, w.Now
	if !hears {
		if w.unheard = true; witness == w.hearer {
			w.hearer = nil
		}
		return
	}
	w.hearer, w.heardAt = witness, w.Now
	w.inquiry, w.inquiryAt = 0, w.Now+inquiryGap
	if w.Self.Status.Role == wire.Starting {
		w.election.standBy("a witness hears the active")
	}
}

// alive notes a sign of life from the mate itself.
func (w *mateWatch) alive() {
	w.knewWitness, w.doubtUntil = w.hasWitness(), 0
	w.inquiry, w.inquiryAt, w.hearer = 0, 0, nil
}

func (w *mateWatch) echoed(target wire.Addr, seq wire.Seq) {
	if w.prober != nil && target == w.prober.target && w.prober.echoed(seq) {
		w.alive()
	}
}

func (w *mateWatch) ponged(from *control.Peer, id uint64) {
	if w.prober != nil && from.Addr == w.prober.target && w.prober.ponged(id) {
		w.alive()
	}
}

// pinged starts the watch afresh when a suspended mate asks whether it may
// resume: the answer says that there has been no takeover, and must stay true.
func (w *mateWatch) pinged(from *control.Peer) {
	if w.prober != nil && from.Addr == w.prober.target && from.Status.Role == wire.Suspended {
		w.prober.unanswered = 0
		w.prober.reset()
		w.alive()
	}
}

// saidGoodbye takes over at once from a mate that has shut down.
func (w *mateWatch) saidGoodbye(from *control.Peer) {
	if from.Addr == w.Addr.Mate() && w.needed() {
		w.election.takeOver("the mate shut down")
	}
}
